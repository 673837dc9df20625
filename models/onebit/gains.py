"""Each antenna's gain, which the signs show only through how often noise flips them.

Message passing moves along this one direction very slowly at high SNR, so it gets a Newton step of its own.
Log-gains are Gaussian around a common level, with a spread that is learned too: antennas that look alike
share their evidence, and those that differ keep their own.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from testbed.captures.schema import Array
from testbed.models.onebit.likelihood import Evidence
from testbed.models.onebit.profile import Denoised

_SPREADS = np.geomspace(1e-3, 10, 25)[:, None]
# An antenna this far below the median, in nepers of power, is broken and says nothing of the others.
_OUTLIER = 4.0
_LONGEST_STEP = 0.7
# In line of sight, antennas receive more alike than Gaussian paths allow: the odds of that, and the variance of
# their log-amplitudes.
_EVEN_ODDS, _EVEN_SPREAD = 0.2, 1e-3
# Links count as steady if they fade by less than this share of what Gaussian paths would.
_STEADY = 0.05


@dataclass(frozen=True)
class Rescaling:
    gains: Array
    """[antenna]: factors on the profile's powers."""
    factors: Array
    """[antenna]: by which to multiply the estimate."""
    variances: Array
    """[antenna]: the variance of the logarithm of the estimate's scale."""


def rescale(seen: Evidence, denoised: Denoised, gains: Array) -> Rescaling:
    determined, curvatures = denoised.determined.sum(axis=0) + 1e-9, seen.scale_curvatures + 1e-6
    logs = np.log(gains)
    # What each antenna would say alone, and how surely.
    alone = logs + np.clip(denoised.energies / determined - 1 + 2 * seen.scale_slopes / curvatures, -3, 3)
    errors = 1 / (denoised.information + 1e-9) + 4 / curvatures
    votes = alone > np.median(alone) - _OUTLIER

    fits, shrunk = _pool(alone, errors, _SPREADS, votes)
    belief = special.softmax(fits)
    pooled = np.where(votes, belief @ shrunk, alone)
    new = np.exp(np.maximum(logs + np.clip(pooled - logs, -2 * _LONGEST_STEP, 2 * _LONGEST_STEP), logs.max() - 12))

    energies = denoised.energies * gains / new
    steps = (seen.scale_slopes + 2 * (determined - energies)) / (curvatures + 4 * np.maximum(energies, determined))
    variances = 1 / (curvatures + 4 / (1 / determined + belief @ _SPREADS[:, 0]))
    return Rescaling(new, np.exp(np.clip(steps, -_LONGEST_STEP, _LONGEST_STEP)), np.minimum(variances, 1))


def even_out(seen: Evidence, denoised: Denoised, powers: Array, links: Array, distortion: float) -> tuple[Array, float]:
    """Factors [antenna] towards equal received `powers`, as far as the signs bear that out, and its probability.

    `links` [user, antenna] are the users' parts of those powers, and `distortion` is relative to the signal.
    """
    levels, errors = 0.5 * np.log(powers + 1e-30), 1 / (seen.scale_curvatures + 1e-6)
    alone = levels + np.clip(seen.scale_slopes * errors, -1, 1)
    votes = alone > np.median(alone) - _OUTLIER / 2
    fading = 0.25 / (np.median(denoised.information) + 1e-9)
    fits, shrunk = _pool(alone, errors, np.vstack([[_EVEN_SPREAD], fading + _SPREADS / 4]), votes)
    probability = float(special.expit(np.log(_EVEN_ODDS * len(_SPREADS)) + fits[0] - special.logsumexp(fits[1:])))
    # Without fading, Gaussian paths say nothing of an antenna's level, and only the spread of the gains remains.
    steady = 1 / (1 + (_fading_of(links[:, votes]) / (4 * fading * _STEADY)) ** 2)
    # An antenna that seems weak may as well be as strong as the others, and have more of their distortion.
    blurred = errors + (distortion * np.median(powers)) ** 2
    fits, pooled = _pool(alone, blurred, _SPREADS / 4, votes)
    # The common level stays, since signs without flips would always ask for a higher one.
    moves = special.softmax(fits) @ pooled - levels
    shifts = steady * (moves - np.median(moves[votes])) + (1 - steady) * probability * (shrunk[0] - levels)
    return np.exp(votes * shifts), probability


def _fading_of(links: Array) -> float:
    """The variance that fading gives an antenna's log-power, from the users' shares of it, which signs do show."""
    logs = np.log(links[links.mean(axis=1) > 1e-3 * links.mean()] + 1e-30)
    if min(logs.shape) < 2:
        return np.inf
    return float((logs - logs.mean(axis=0)).var(axis=1, ddof=1).sum()) / (len(logs) - 1) / len(logs)


def _pool(values: Array, errors: Array, spreads: Array, votes: Array) -> tuple[Array, Array]:
    """For each of `spreads` [choice, 1] around an unknown centre: its log-likelihood, and the shrunken values."""
    weights = 1 / (spreads + errors)
    totals = (weights @ votes)[:, None]
    centres = (weights @ (votes * values))[:, None] / totals
    fits = 0.5 * ((np.log(weights) - weights * (values - centres) ** 2) @ votes - np.log(totals[:, 0]))
    return fits, centres + spreads * weights * (values - centres)
