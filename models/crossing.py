"""The SNR at which a block error rate falls through its target, and how well the counts pin it down."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import betaincinv, expit, logit, ndtr, ndtri

from testbed.captures.schema import Array
from testbed.models.statistics import TAILS, TARGET_BLOCK_ERROR_RATE, rate_interval

_SCORES = np.linspace(-4.5, 4.5, 37)
_TINY = 1e-12
# Across this fall in log odds, one deviation of bend moves a crossing by a quarter of the points' distance.
_BENDING_FALL = 4.5


@dataclass(frozen=True)
class Curve:
    """Each [point], in order of SNR."""

    snr_db: Array
    rates: Array
    trials: Array
    """Independent ones."""

    def falling_part(self) -> int:
        """How many points come before errors clearly rise again, as they do when an amplifier is overdriven."""
        low, high = np.transpose([rate_interval(*each) for each in zip(self.rates, self.trials, strict=True)])
        best = np.minimum.accumulate(np.where(self.rates < TARGET_BLOCK_ERROR_RATE, high, 1))
        return int(np.append(low > np.maximum(best, TARGET_BLOCK_ERROR_RATE), True).argmax())


@dataclass(frozen=True)
class Crossing:
    snr_db: float
    """NaN if no two points enclose it."""
    draws: Array
    """[draw]: where else the counts allow it. Infinite beyond the points."""

    def __sub__(self, other: "Crossing") -> "Crossing":
        with np.errstate(invalid="ignore"):
            return Crossing(self.snr_db - other.snr_db, self.draws - other.draws)

    def interval(self) -> list[float] | None:
        """95%. None if the points do not bound it on both sides."""
        low, high = (
            float(np.quantile(np.where(np.isnan(self.draws), unknown, self.draws), tail, method="nearest"))
            for unknown, tail in zip((-np.inf, np.inf), TAILS, strict=True)
        )
        return [min(low, self.snr_db), max(high, self.snr_db)] if np.isfinite(high - low) else None


def crossing(snr_db: Array, errors: Array, trials: Array) -> float:
    """Interpolated on the closest curve that never rises. NaN unless two points enclose it."""
    rates = _falling(errors[None] / trials, trials)
    # A point without errors counts as half of one, which it may well have been.
    rates = np.minimum.accumulate(np.clip(rates, 0.5 / trials, 1 - 0.5 / trials), axis=1)
    found = float(_interpolate(snr_db[None], rates, np.zeros(1))[0])
    return found if np.isfinite(found) else np.nan


def drawn_crossing(curve: Curve, scores: Array, snr_errors_db: Array, bends: Array) -> Crossing:
    """Draws whole curves. All but the errors of the measured SNRs [draw, point] are standard normal numbers.

    `scores` [draw, point] place each rate in Jeffreys' Beta(k + 1/2, n - k + 1/2), and `bends` [draw] shape the curve
    between the points.
    """
    kept = slice(curve.falling_part())
    snr_db, trials = curve.snr_db[kept], curve.trials[kept]
    errors = curve.rates[kept] * trials
    quantiles = betaincinv(errors[:, None] + 0.5, (trials - errors)[:, None] + 0.5, ndtr(_SCORES))
    rates = np.transpose([np.interp(scores[:, point], _SCORES, each) for point, each in enumerate(quantiles)])
    places = np.maximum.accumulate(snr_db + snr_errors_db[:, kept], axis=1)
    return Crossing(crossing(snr_db, errors, trials), _interpolate(places, _falling(rates, trials), bends))


def _falling(rates: Array, trials: Array) -> Array:
    """Each curve of [draw, point], with neighbours pooled wherever it rises."""
    rates = rates.copy()
    for draw in np.flatnonzero((np.diff(rates) > 0).any(axis=1)):
        rates[draw] = isotonic_regression(rates[draw], weights=trials, increasing=False).x
    return rates


def _interpolate(snr_db: Array, rates: Array, bends: Array) -> Array:
    """[draw], from falling curves [draw, point].

    Between two points, a waterfall runs between a straight line in log odds (as under fading) and one in probits
    (as on AWGN). The further the rate falls from one to the next, the less that holds, until any place will do.
    """
    after = np.count_nonzero(rates > TARGET_BLOCK_ERROR_RATE, axis=1)
    pair = np.clip(after[:, None] + [-1, 0], 0, rates.shape[1] - 1)
    left, right = np.take_along_axis(snr_db, pair, axis=1).T
    above, below = np.take_along_axis(rates, pair, axis=1).clip(_TINY, 1 - _TINY).T
    shares = [(to(above) - to(TARGET_BLOCK_ERROR_RATE)) / (to(above) - to(below) + _TINY) for to in (logit, ndtri)]
    bent = logit(np.mean(shares, axis=0).clip(_TINY, 1 - _TINY))
    bent += bends * ((logit(above) - logit(below)) / _BENDING_FALL) ** 3
    return np.select([after == 0, after == rates.shape[1]], [-np.inf, np.inf], left + (right - left) * expit(bent))
