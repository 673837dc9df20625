"""Links whose block error rates are known exactly, behind the sweep's own interface."""

from types import SimpleNamespace

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr
from scipy.stats import gamma

from testbed.config.compare import CompareSettings
from testbed.experiments.counting.error_counting import Effort, Outcome
from testbed.experiments.counting.error_curves import summarise
from testbed.experiments.counting.sweep import Sweep
from testbed.experiments.counting.turns import Counted
from testbed.radio.waveform.levels import Levels

BLOCKS_PER_FRAME = 4
_WATERFALL_DB = 0.3


class SyntheticLink:
    """A block fails if its SNR, plus Gaussian luck that all setups mostly share, is below the setup's threshold."""

    def __init__(self, thresholds_db, unit="block", floor=0.0, overdriven_from_db=np.inf):
        self.thresholds_db, self.unit, self.floor, self.overdriven_from_db = (
            thresholds_db,
            unit,
            floor,
            overdriven_from_db,
        )

    def required_snr_db(self, name):
        # Quantiles of the fading's power, which has two Rayleigh branches.
        gains = np.ones(1) if self.unit == "block" else gamma.ppf((np.arange(20_000) + 0.5) / 20_000, 2) / 2

        def excess(snr_db):
            rate = ndtr((self.thresholds_db[name] - snr_db - 10 * np.log10(gains)) / _WATERFALL_DB).mean()
            return rate + (1 - rate) * self.floor - 0.01

        return brentq(excess, -30, 60)

    def compare(self, seed, start_db=6.4, stored=False, **settings):
        effort = Effort(CompareSettings(**settings), self.unit, BLOCKS_PER_FRAME, reuses_captures=stored)
        rng = np.random.default_rng(seed)
        shape = (effort.frames, BLOCKS_PER_FRAME)

        def count(snr_db, next_turns, _):
            turn, counted = min(next_turns.values()), {}
            draws = {"block": 0, "frame": effort.frames, "capture": 1}[self.unit]
            fading = np.random.default_rng([seed, turn]) if stored else rng
            gains = fading.gamma(2, 0.5, (draws, 1)) if draws else np.ones((1, 1))
            rng_shared = np.random.default_rng([seed, turn, int(abs(snr_db) * 1e3)])
            shared, floor = rng_shared.standard_normal(shape), rng_shared.random(shape) < self.floor
            for name in (name for name, its in next_turns.items() if its == turn):
                luck_db = _WATERFALL_DB * (0.96 * shared + 0.28 * rng.standard_normal(shape))
                failed = snr_db + 10 * np.log10(gains) + luck_db < self.thresholds_db[name]
                failed |= floor | (snr_db >= self.overdriven_from_db)
                counted[name] = Counted(Outcome(40 * failed, 648, 0), Levels(gains.mean() * 10 ** (snr_db / 10), 1.0))
            return counted

        sweep, names = (
            Sweep(SimpleNamespace(count=count), effort, lambda _, compute: compute()),
            list(self.thresholds_db),
        )
        points = effort.settings.snr_db
        curves = sweep.at_points(names, points) if points else sweep.to_crossings(names, start_db, 40.0)
        return summarise(curves, effort, seed)
