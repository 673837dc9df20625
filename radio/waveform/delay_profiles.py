"""The LTE multipath profiles of 3GPP TS 36.104, annex B.2."""

import numpy as np

from testbed.captures.schema import Array

# Delays in ns, powers in dB.
_PROFILES = {
    "epa": ([0, 30, 70, 90, 110, 190, 410], [0, -1, -2, -3, -8, -17.2, -20.8]),
    "eva": ([0, 30, 150, 310, 370, 710, 1090, 1730, 2510], [0, -1.5, -1.4, -3.6, -0.6, -9.1, -7, -12, -16.9]),
    "etu": ([0, 50, 120, 200, 230, 500, 1600, 2300, 5000], [-1, -1, -1, 0, 0, 0, -3, -5, -7]),
}


def delay_profile(name: str) -> tuple[Array, Array]:
    """Each path's delay in seconds and its share of the power."""
    delays_ns, powers_db = _PROFILES[name]
    powers = 10 ** (np.array(powers_db) / 10)
    return np.array(delays_ns) * 1e-9, powers / powers.sum()


def steering(subcarriers: Array, delays: Array, fft_size: int) -> Array:
    """[subcarrier, path]: the frequency response of a unit path at each delay, in samples."""
    return np.asarray(np.exp(-2j * np.pi * np.outer(subcarriers, delays) / fft_size))
