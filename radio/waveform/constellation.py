"""Constellations. A point's index is its label, first bit most significant."""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from testbed.captures.errors import ConfigError, DataError
from testbed.captures.schema import Array


def normalise(points: ArrayLike) -> Array:
    """Shift and scale [label] points to mean 0 and power 1."""
    centred = np.asarray(points, np.complex128) - np.mean(np.asarray(points))
    power = np.mean(np.abs(centred) ** 2)
    if not 0 < power < np.inf:
        raise DataError("A constellation needs finite points that are not all the same.")
    return np.asarray(centred / np.sqrt(power), np.complex64)


def qam(bits_per_symbol: int) -> Array:
    """Gray QAM. Odd sizes are rectangular, which keeps every pair of neighbours one bit apart."""
    if bits_per_symbol not in range(1, 9):
        raise ConfigError(f"bits_per_symbol must be 1 to 8, not {bits_per_symbol!r}.")
    in_phase, quadrature = _gray_levels((bits_per_symbol + 1) // 2), _gray_levels(bits_per_symbol // 2)
    return normalise((in_phase[:, None] + 1j * quadrature).ravel())


def _gray_levels(bits: int) -> Array:
    position = np.arange(2**bits)
    return np.asarray(2 * np.argsort(position ^ (position >> 1)) - (2**bits - 1))


@cache
def label_bits(bits_per_symbol: int) -> Array:
    """[label, bit], float32."""
    shifts = np.arange(bits_per_symbol - 1, -1, -1)
    return np.asarray((np.arange(2**bits_per_symbol)[:, None] >> shifts) & 1, np.float32)
