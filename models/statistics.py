"""Error counts, and intervals for their rates."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

from testbed.captures.schema import Array

TARGET_BLOCK_ERROR_RATE = 0.01
RESAMPLES = 1000
TAILS = (0.025, 0.975)
_GROUPS = 128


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

    def _design_effect(self, capture_weight: float = 1.0) -> float | None:
        """The rate's variance over a binomial one's, from the scatter between frames or between captures."""
        rate = self.rate
        scatters = (self.frame_squares, self.frames, 1.0), (self.capture_squares, self.captures, capture_weight)
        variance = max([weight * (sum_ / n - rate**2) / (n - 1) for sum_, n, weight in scatters if n > 1] or [0])
        return max(1.0, variance * self.trials / (rate * (1 - rate))) if variance > 1e-12 * rate**2 else None

    def effective_trials(self, burst: int) -> float:
        """How many independent trials these are worth, where one unit of chance decides `burst` trials.

        A few errors cannot show how long their bursts get, so one whole burst counts as seen too.
        """
        seen = min(self.errors, self.trials - self.errors)
        return self.trials * (seen + burst) / ((self._design_effect() or burst) * seen + burst**2)

    def interval(self, independent_trials: float | None = None) -> list[float]:
        """A 95% interval for the rate.

        Errors come in bursts: a failed block has many wrong bits, and a fade takes many blocks. So the
        Clopper-Pearson interval uses the effective number of trials that the scatter between frames, or
        between captures, shows (Korn and Graubard). Few captures leave their scatter uncertain, which Student's
        quantile allows for. With no scatter to go by, it uses `independent_trials`.
        """
        effect = self._design_effect((stdtrit(max(self.captures - 1, 1), TAILS[1]) / ndtri(TAILS[1])) ** 2)
        return rate_interval(self.rate, self.trials / effect if effect else independent_trials or self.trials)


def rate_interval(rate: float, trials: float) -> list[float]:
    """Clopper and Pearson's 95% interval."""
    wrong = rate * trials
    low = betaincinv(wrong, trials - wrong + 1, TAILS[0]) if rate > 0 else 0
    high = betaincinv(wrong + 1, trials - wrong, TAILS[1]) if rate < 1 else 1
    return [float(low), float(high)]


def count_of(errors: Array, trials: int) -> ErrorCount:
    """From errors [capture, frame]."""
    count = ErrorCount()
    for capture in errors:
        count.add(capture, trials)
    return count


def resampling_weights(count: int, rng: np.random.Generator) -> Array:
    """[resample, item]: how often each of `count` items is drawn."""
    return np.asarray(rng.multinomial(count, np.full(count, 1 / count), RESAMPLES))


def percentile_interval(resampled: Array) -> list[float] | None:
    """None if too many resamples have no value."""
    if np.isnan(resampled).mean() > TAILS[0]:
        return None
    return [float(bound) for bound in np.nanquantile(resampled, TAILS)]
