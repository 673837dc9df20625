"""Measure a demapper and a constellation of your own against Gray QAM."""

import numpy as np

import testbed

points = testbed.qam(4)


def laplacian(symbols, noise):
    """Symbols and their noise levels, [block, symbol], to log-likelihoods [block, symbol, label]."""
    return -2 * np.abs(symbols[..., None] - points) / np.sqrt(noise[..., None])


testbed.register_setup("laplacian", demapper=laplacian)
testbed.register_setup("rounded", constellation=points / np.abs(points) ** 0.1)

settings = {"compare.setups": ["qam-csi", "laplacian", "rounded"], "compare.blocks": 400, "compare.step_db": 0.5}
results = testbed.run("compare", settings)
for name, setup in results["setups"].items():
    required = setup["required_snr_db"]
    print(f"{name} never reaches a block error rate of 0.01" if required is None else f"{name}: {required:.1f} dB")
print(f"The curves are in {results['folder']}/report.html")
