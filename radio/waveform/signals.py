"""Small operations on complex samples that transmitter, simulator and receiver all need."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from testbed.captures.schema import Array


def power_of(values: Any) -> Any:
    """Of each element of an array or a tensor."""
    return values.real**2 + values.imag**2


def power(values: Array) -> Array:
    return np.asarray(power_of(values))


def mean_power(values: Array) -> float:
    return float(power(values).mean())


def decibels(ratio: float) -> float:
    """Floored at -200 dB, so that every result is a finite number."""
    return float(10 * np.log10(max(ratio, 1e-20)))


def phasor(turns: ArrayLike) -> Array:
    """exp(2 pi j turns) in complex64, accurate for any number of whole turns."""
    turns = np.asarray(turns)
    return _polar(np.float32(1), (turns - np.rint(turns)).astype(np.float32) * np.float32(2 * np.pi))


def complex_noise(shape: tuple[int, ...], noise_power: float, rng: np.random.Generator) -> Array:
    """By the Box-Muller transform, whose sines and logarithms vectorise. Its tail ends at odds of 1 in 8 billion."""
    words = rng.bit_generator.random_raw(math.prod(shape)).view(np.uint32).reshape(2, *shape)
    sizes, angles = uniform = np.multiply(words, 2.0**-32, dtype=np.float32)
    uniform[0] += 2.0**-33
    return _polar(np.sqrt(np.log(sizes) * np.float32(-noise_power)), angles * np.float32(2 * np.pi))


def _polar(sizes: Array | np.float32, angles: Array) -> Array:
    values = np.empty(angles.shape, np.complex64)
    np.multiply(np.cos(angles), sizes, out=values.real)
    np.multiply(np.sin(angles), sizes, out=values.imag)
    return values
