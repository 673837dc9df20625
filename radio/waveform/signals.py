"""Small operations on complex samples that transmitter, simulator and receiver all need."""

import numpy as np
from numpy.typing import ArrayLike

from testbed.captures.schema import Array


def power(values: Array) -> Array:
    return np.asarray(values.real**2 + values.imag**2)


def mean_power(values: Array) -> float:
    return float(power(values).mean())


def decibels(ratio: float) -> float:
    """Floored at -200 dB, so that every result is a finite number."""
    return float(10 * np.log10(max(ratio, 1e-20)))


def phasor(turns: ArrayLike) -> Array:
    """exp(2 pi j turns) in complex64, accurate for any number of whole turns."""
    turns = np.asarray(turns)
    angle = (turns - np.rint(turns)).astype(np.float32) * np.float32(2 * np.pi)
    values = np.empty(angle.shape, np.complex64)
    values.real, values.imag = np.cos(angle), np.sin(angle)
    return values


def complex_noise(shape: tuple[int, ...], noise_power: float, rng: np.random.Generator) -> Array:
    parts: Array = rng.standard_normal((*shape, 2), np.float32) * np.float32(np.sqrt(noise_power / 2))
    return parts.view(np.complex64)[..., 0]
