"""Compare an uplink receiver of your own with the built-in linear one."""

import numpy as np

import testbed

POINTS = testbed.qam(4)
IS_ONE = (np.arange(16)[:, None] >> np.arange(3, -1, -1)) & 1


def maximum_ratio(grid):
    """Each user's matched filter, with the other users taken for noise."""
    weights = grid.channel.conj() / grid.noise[:, None, :, None]
    gains = np.einsum("fkmtn,fjmtn->fkjtn", weights, grid.channel)
    own = np.einsum("fkktn->fktn", gains).real
    symbols = (weights * grid.values[:, None]).sum(axis=2) / own
    errors = ((np.abs(gains) ** 2).sum(axis=2) - own**2 + own) / own**2
    likelihoods = np.exp(-(np.abs(symbols[..., None] - POINTS) ** 2) / errors[..., None]) + 1e-30
    return np.log(likelihoods @ (1 - IS_ONE)) - np.log(likelihoods @ IS_ONE)


testbed.register_detector("mrc", maximum_ratio)

settings = {"sim.preset": "epa", "uplink.receivers": ["mrc", "lmmse"], "compare.snr_db": [6], "compare.blocks": 128}
for name, receiver in testbed.run("uplink", settings)["receivers"].items():
    print(f"{name} loses {receiver['curve'][0]['block_error_rate']:.0%} of its blocks")
