"""The exact likelihood of a sign: P(sign | z) = Phi(sign z / deviation), for I and Q alike."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from testbed.captures.schema import Array
from testbed.radio.waveform.compiled import compiled

_LOWEST, _HIGHEST, _STEPS_PER_UNIT = -32, 8, 128


def mills_ratio(margins: Array) -> Array:
    """phi / Phi: the slope of log Phi."""
    return np.asarray(np.sqrt(2 / np.pi) / special.erfcx(-margins / np.sqrt(2)))


_RATIOS = mills_ratio(_LOWEST + np.arange((_HIGHEST - _LOWEST) * _STEPS_PER_UNIT + 2) / _STEPS_PER_UNIT)


@dataclass(frozen=True)
class Evidence:
    """Derivatives of the log-likelihood of signs whose samples were expected to be Gaussian."""

    slopes: Array
    """[antenna, symbol, sample], by the conjugate of the expected value."""
    curvatures: Array
    """[antenna, symbol], negated and averaged over the samples."""
    scale_slopes: Array
    """[antenna], by the logarithm of a factor on the signal and on its uncertainty."""
    scale_curvatures: Array
    """[antenna], negated."""


def evidence(signs: Array, means: Array, variances: Array) -> Evidence:
    """`means` is [antenna, symbol, sample] and `variances` [antenna, symbol], in units of the noise.

    A sign of 0 says nothing.
    """
    totals = np.broadcast_to(1 + variances, means.shape[:2])
    slopes, sums = _derivatives(
        signs.view(np.float32).reshape(totals.size, -1),
        np.ascontiguousarray(means, np.complex64).view(np.float32).reshape(totals.size, -1),
        np.sqrt(2 / totals).astype(np.float32).ravel(),
        _RATIOS.astype(np.float32),
    )
    curvatures, scale_slopes, scale_curvatures = sums.reshape(3, *totals.shape)
    return Evidence(
        slopes.view(np.complex64).reshape(means.shape),
        curvatures / totals,
        (scale_slopes / totals).sum(axis=1),
        (scale_curvatures / totals**2).sum(axis=1),
    )


@compiled
def _derivatives(signs: Array, means: Array, steepness: Array, ratios: Array) -> tuple[Array, Array]:
    slopes, sums = np.empty_like(means), np.empty((3, len(means)))
    for row in range(len(means)):
        curvature = scale_slope = scale_curvature = np.float32(0)
        for index in range(means.shape[1]):
            sign = np.float32(signs[row, index] > 0) - np.float32(signs[row, index] < 0)
            margin = min(max(sign * means[row, index] * steepness[row], np.float32(_LOWEST)), np.float32(_HIGHEST))
            place = (margin - np.float32(_LOWEST)) * np.float32(_STEPS_PER_UNIT)
            whole = np.uint32(place)
            below, above = ratios[whole], ratios[whole + np.uint32(1)]
            ratio = (below + (place - np.float32(whole)) * (above - below)) * abs(sign)
            slopes[row, index] = sign * ratio * steepness[row] * np.float32(0.5)
            bend = ratio * (ratio + margin)
            curvature += bend
            scale_slope += ratio * margin
            scale_curvature += bend * margin * margin
        sums[0, row], sums[1, row], sums[2, row] = curvature / means.shape[1], scale_slope, scale_curvature
    return slopes, sums
