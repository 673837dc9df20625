"""Intervals for error rates, and the SNR at which a curve crosses its target."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import betaincinv

from testbed.captures.schema import Array

TARGET_BLOCK_ERROR_RATE = 0.01
RESAMPLES = 1000
_GROUPS = 128
_TAILS = (0.025, 0.975)


@dataclass
class ErrorCount:
    """Errors in a stream of captures of frames. It takes the same room however long the stream is."""

    errors: int = 0
    trials: int = 0
    frames: int = 0
    captures: int = 0
    frame_squares: float = 0.0
    capture_squares: float = 0.0
    groups: list[list[int]] = field(default_factory=list)
    """Errors and trials of consecutive captures, for resampling. The first hold one capture, and later ones more."""

    def add(self, errors: Array, trials: int) -> None:
        """One capture's errors [frame], among so many trials in each frame."""
        if self.captures % 2 ** max(0, (self.captures // _GROUPS).bit_length()) == 0:
            self.groups.append([0, 0])
        wrong, tried = int(errors.sum()), trials * errors.size
        self.groups[-1] = [self.groups[-1][0] + wrong, self.groups[-1][1] + tried]
        self.errors, self.trials = self.errors + wrong, self.trials + tried
        self.frames, self.captures = self.frames + errors.size, self.captures + 1
        self.frame_squares += float(np.square(errors / trials).sum())
        self.capture_squares += (wrong / tried) ** 2

    @property
    def rate(self) -> float:
        return self.errors / self.trials

    def interval(self, independent_trials: int | None = None) -> list[float]:
        """A 95% interval for the rate.

        Errors come in bursts: a failed block has many wrong bits, and a fade takes many blocks. So the
        Clopper-Pearson interval uses the effective number of trials that the scatter between frames, or
        between captures, shows (Korn and Graubard). With no scatter to go by, it uses `independent_trials`.
        """
        rate, scatters = self.rate, ((self.frame_squares, self.frames), (self.capture_squares, self.captures))
        variance = max([(squares / count - rate**2) / (count - 1) for squares, count in scatters if count > 1] or [0])
        has_scatter = variance > 1e-12 * rate**2
        count = min(rate * (1 - rate) / variance, self.trials) if has_scatter else independent_trials or self.trials
        wrong = rate * count
        low = betaincinv(wrong, count - wrong + 1, _TAILS[0]) if rate > 0 else 0
        high = betaincinv(wrong + 1, count - wrong, _TAILS[1]) if rate < 1 else 1
        return [float(low), float(high)]

    def resampled(self, weights: Array) -> Array:
        """[resample]: the errors, from `resampling_weights` of at least so many groups."""
        errors, trials = (weights[:, : len(self.groups)] + 1e-9).dot(self.groups).T
        return np.asarray(errors / trials * self.trials)


def count_of(errors: Array, trials: int) -> ErrorCount:
    """From errors [capture, frame]."""
    count = ErrorCount()
    for capture in errors:
        count.add(capture, trials)
    return count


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
