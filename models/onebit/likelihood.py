"""The exact likelihood of a converter's output, for I and Q alike.

    P(lower < z + noise < upper) = Phi((upper - z) / deviation) - Phi((lower - z) / deviation)

A sign is the interval between zero and infinity.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from testbed.captures.schema import Array
from testbed.radio.waveform.compiled import compiled

_LOWEST, _HIGHEST, _STEPS_PER_UNIT = -32, 8, 128


def mills_ratio(margins: Array) -> Array:
    """phi / Phi: the slope of log Phi."""
    return np.asarray(np.sqrt(2 / np.pi) / special.erfcx(-margins / np.sqrt(2)))


_RATIOS = mills_ratio(_LOWEST + np.arange((_HIGHEST - _LOWEST) * _STEPS_PER_UNIT + 2) / _STEPS_PER_UNIT).astype("f4")


def intervals_of(samples: Array, thresholds: Array | None = None) -> Array:
    """[(lower, upper), antenna, symbol, 2 * sample]: where I and Q of [antenna, symbol, sample] lay, in turn.

    `thresholds` is [antenna, threshold], or None for signs. A sign of 0 says nothing.
    """
    parts, infinity = np.ascontiguousarray(samples, np.complex64).view(np.float32), np.float32(np.inf)
    if thresholds is None:
        return np.stack([np.where(parts > 0, 0, -infinity), np.where(parts < 0, 0, infinity)])
    edges = np.pad(thresholds.astype(np.float32), [(0, 0), (1, 1)], constant_values=(-infinity, infinity))
    above = [np.searchsorted(each, part, "right") for each, part in zip(edges, parts, strict=True)]
    return np.array([[each[index - side] for each, index in zip(edges, above, strict=True)] for side in (1, 0)])


@dataclass(frozen=True)
class Evidence:
    """Derivatives of the log-likelihood of intervals whose samples were expected to be Gaussian.

    A sample expected with variance v has the posterior mean `mean + v slope`, and the variance `v - v^2 curvature`.
    """

    slopes: Array
    """[antenna, symbol, sample], by the conjugate of the expected value."""
    curvatures: Array
    """[antenna, symbol], negated and averaged over the samples."""
    scale_slopes: Array
    """[antenna], by the logarithm of a factor on the signal, on its uncertainty and on the thresholds."""
    scale_curvatures: Array
    """[antenna], negated."""


def evidence(intervals: Array, means: Array, variances: Array, scales: Array | float = 1.0) -> Evidence:
    """`means` is [antenna, symbol, sample] and `variances` [antenna, symbol], in units of the noise.

    `intervals` are from `intervals_of`, and `scales` [antenna] bring them to that unit.
    """
    totals = np.broadcast_to(1 + variances, means.shape[:2])
    slopes, sums = _derivatives(
        intervals.reshape(2, totals.size, -1),
        np.broadcast_to(np.reshape(scales, (-1, 1)), totals.shape).astype(np.float32).ravel(),
        np.ascontiguousarray(means, np.complex64).view(np.float32).reshape(totals.size, -1),
        np.sqrt(2 / totals).astype(np.float32).ravel(),
        _RATIOS,
    )
    curvatures, scale_slopes, scale_curvatures = sums.reshape(3, *totals.shape)
    return Evidence(
        slopes.view(np.complex64).reshape(means.shape),
        curvatures / totals,
        (scale_slopes / totals).sum(axis=1),
        (scale_curvatures / totals**2).sum(axis=1),
    )


@compiled
def _tabulated(ratios: Array, margin: np.float32) -> np.float32:
    place = (max(margin, np.float32(_LOWEST)) - np.float32(_LOWEST)) * np.float32(_STEPS_PER_UNIT)
    whole = np.uint32(place)
    below, above = ratios[whole], ratios[whole + np.uint32(1)]
    return np.float32(below + (place - np.float32(whole)) * (above - below))


@compiled
def _derivatives(intervals: Array, scales: Array, means: Array, steepness: Array, ratios: Array) -> tuple[Array, Array]:
    slopes, sums, zero = np.empty_like(means), np.empty((3, len(means))), np.float32(0)
    for row in range(len(means)):
        curvature = scale_slope = scale_curvature = zero
        for index in range(means.shape[1]):
            over = (means[row, index] - intervals[0, row, index] * scales[row]) * steepness[row]
            under = (intervals[1, row, index] * scales[row] - means[row, index]) * steepness[row]
            # Mirrored so that P = Phi(near) - Phi(far) has far < -|near|, where nothing cancels.
            sign = np.float32(over < under) - np.float32(over > under)
            near = min(max(min(over, under), np.float32(_LOWEST)), np.float32(_HIGHEST))
            # The density at each end, over P.
            at_near, at_far, far = _tabulated(ratios, near), zero, zero
            if max(over, under) < np.inf and near < _HIGHEST:
                far = near - max(over + under, np.float32(1e-3))
                densities = np.exp(np.float32(0.5) * (near - far) * (near + far))
                shares = densities * at_near / (_tabulated(ratios, far) + max(np.float32(_LOWEST) - far, zero))
                at_near /= np.float32(1) - shares
                at_far = at_near * densities
            slope, by_scale = at_near - at_far, near * at_near - far * at_far
            slopes[row, index] = sign * slope * steepness[row] * np.float32(0.5)
            curvature += slope * slope + by_scale
            scale_slope += by_scale
            scale_curvature += by_scale * by_scale + near * near * near * at_near - far * far * far * at_far
        sums[0, row], sums[1, row], sums[2, row] = curvature / means.shape[1], scale_slope, scale_curvature
    return slopes, sums
