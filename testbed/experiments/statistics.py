"""Intervals for error rates, and the SNR at which a curve crosses its target."""

import numpy as np
from scipy.special import betaincinv

from testbed.captures.schema import Array

TARGET_BLOCK_ERROR_RATE = 0.01
RESAMPLES = 1000
_TAILS = (0.025, 0.975)


def rate_interval(errors: Array, trials: int, independent_trials: int) -> list[float]:
    """A 95% interval for the rate behind errors [capture, frame], of `trials` in each frame.

    Errors come in bursts: a failed block has many wrong bits, and a fade takes many blocks. So the
    Clopper-Pearson interval uses the effective number of trials that the scatter between frames, or
    between captures, shows (Korn and Graubard). With no scatter to go by, it uses `independent_trials`.
    """
    rate = errors.mean() / trials
    variances = [
        (part / trials).var(ddof=1) / part.size for part in (errors.ravel(), errors.mean(axis=1)) if part.size > 1
    ]
    variance = max(variances, default=0)
    count = min(rate * (1 - rate) / variance, errors.size * trials) if variance > 1e-30 else independent_trials
    wrong = rate * count
    low = betaincinv(wrong, count - wrong + 1, _TAILS[0]) if rate > 0 else 0
    high = betaincinv(wrong + 1, count - wrong, _TAILS[1]) if rate < 1 else 1
    return [float(low), float(high)]


def crossing(snr_db: Array, errors: Array, blocks: Array) -> float:
    """Where the block error rate last falls through the target, between two measured points; else NaN."""
    # A point without errors counts as half of one, which it may well have been.
    rates = np.maximum(errors, 0.5) / blocks
    above = np.flatnonzero(rates > TARGET_BLOCK_ERROR_RATE)
    if not above.size or above[-1] == rates.size - 1:
        return np.nan
    pair = [above[-1] + 1, above[-1]]
    return float(np.interp(np.log(TARGET_BLOCK_ERROR_RATE), np.log(rates[pair]), snr_db[pair]))


def resampling_weights(count: int, rng: np.random.Generator) -> Array:
    """[resample, item]: how often each of `count` items is drawn."""
    return np.asarray(rng.multinomial(count, np.full(count, 1 / count), RESAMPLES))


def percentile_interval(resampled: Array) -> list[float] | None:
    """None if too many resamples have no value, such as a curve that no longer crosses."""
    if np.isnan(resampled).mean() > _TAILS[0]:
        return None
    return [float(bound) for bound in np.nanquantile(resampled, _TAILS)]
