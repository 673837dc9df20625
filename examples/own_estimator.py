"""Compare a one-bit estimator of your own with the built-in ones."""

import numpy as np

import testbed


def windowed(signs, pilots, carrier):
    """Least squares, keeping only the delays near the strongest."""
    taps = np.fft.ifft(testbed.estimate_channel(signs, pilots, method="bussgang-ls", carrier=carrier))
    profile = np.mean(np.abs(taps) ** 2, axis=(0, 1))
    return np.fft.fft(taps * (profile > 2 * np.median(profile)))


testbed.register_estimator("windowed", windowed)

settings = {"sim.preset": "epa", "sim.snr_db": 0, "onebit.methods": ["bussgang-ls", "windowed"]}
for method, nmse_db in testbed.run("onebit", settings)["nmse_db"].items():
    print(f"{method}: {nmse_db:.1f} dB")
