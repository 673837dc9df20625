"""Choosing the points of error curves and counting at each, whatever is sent and however it is decoded."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from scipy.special import logit

from testbed.experiments.counting.error_counting import Effort, Tally
from testbed.experiments.counting.turns import Turns
from testbed.models.statistics import TARGET_BLOCK_ERROR_RATE
from testbed.run_files.progress import say, track

Curves = dict[str, dict[float, Tally]]
"""By setup, and by the SNR that was asked for."""

# Falls in log odds from one point to the next: the most to aim for, and the most to interpolate a crossing over.
_STRIDE_FALL, _STEEPEST_FALL = 2.2, 3.0
# A curve starts at least this high, or where no frame is found any more.
_TOP_RATE, _LOWEST_DB = 0.1, -20.0
_FIRST_STRIDE = {"block": 2, "frame": 8, "capture": 8}


@dataclass
class Sweep:
    turns: Turns
    effort: Effort
    once: Callable[[str, Callable[[], Any]], Any]
    """Stores each count, so that a resumed sweep retraces its steps without measuring."""
    curves: Curves = field(default_factory=dict)
    _counts: int = 0

    def at_points(self, names: Sequence[str], snrs_db: Sequence[float]) -> Curves:
        for snr_db in sorted(set(snrs_db)):
            self._count(names, snr_db, rough=False)
        return self.curves

    def to_crossings(self, names: Sequence[str], start_db: float, highest_db: float) -> Curves:
        """All setups search one lattice of SNRs, so that those with like curves are counted together."""
        search = _Search(self.effort, start_db, highest_db)
        while wishes := {name: wish for name in names if (wish := search.next_point(self.curves.get(name, {})))}:
            thorough, snr_db = first = min(wishes.values())
            self._count([name for name, wish in wishes.items() if wish == first], snr_db, rough=not thorough)
        return self.curves

    def _count(self, names: Sequence[str], snr_db: float, rough: bool) -> None:
        tallies = {name: self.curves.setdefault(name, {}).get(snr_db, Tally()) for name in names}

        def count() -> dict[str, Any]:
            first = min(tally.blocks.captures for tally in tallies.values())
            for _ in track(range(first, self.effort.captures), f"Errors at {snr_db:.2f} dB"):
                wanting = (name for name, each in tallies.items() if not self.effort.is_enough(each, rough))
                if not (next_turns := {name: tallies[name].blocks.captures for name in wanting}):
                    break
                for name, counted in self.turns.count(snr_db, next_turns, self.effort.captures).items():
                    tallies[name].count(counted.outcome, counted.levels)
                    tallies[name].conditions = counted.conditions
            return {name: asdict(tally) for name, tally in tallies.items()}

        self._counts += 1
        for name, stored in self.once(f"count {self._counts} at {snr_db!r}", count).items():
            self.curves[name][snr_db] = tallies[name] = Tally.restored(stored)
        rates = ", ".join(f"{name} {tally.blocks.rate:.2g}" for name, tally in tallies.items())
        say(f"Block error rates at {tallies[names[0]].snr_db:.2f} dB: {rates}")


@dataclass(frozen=True)
class _Search:
    effort: Effort
    start_db: float
    highest_db: float

    def next_point(self, curve: dict[float, Tally]) -> tuple[bool, float] | None:
        """Whether to count thoroughly, and where: up past the crossing, down to the waterfall's top, then between."""
        if not curve:
            return False, min(self.start_db, self.highest_db)
        snrs = sorted(curve)
        last = next((snr_db for snr_db in snrs if self._ends_the_climb(curve[snr_db])), None)
        if last is None and snrs[-1] < self.highest_db:
            return False, min(self._step(snrs[-1], self._stride(curve, snrs)), self.highest_db)
        if curve[snrs[0]].blocks.rate < _TOP_RATE and snrs[0] > _LOWEST_DB:
            gap_db = snrs[1] - snrs[0] if snrs[1:] else 0
            return False, self._step(snrs[0], -max(2, self._steps_within(2 * gap_db)))
        for left, right in itertools.pairwise(snr_db for snr_db in snrs if last is None or snr_db <= last):
            if not curve[left].blocks.rate > TARGET_BLOCK_ERROR_RATE >= curve[right].blocks.rate:
                continue
            if self._is_too_wide(right - left, self._fall(curve[left], curve[right])):
                return False, self._step(left, self._steps_within(right - left) / 2)
            if unsure := [snr_db for snr_db in (left, right) if not self.effort.is_enough(curve[snr_db])]:
                return True, unsure[0]
        return None

    def _is_too_wide(self, gap_db: float, fall: float) -> bool:
        """Under fading a curve is so flat that points one step apart would tell nothing more than distant ones."""
        steps = gap_db / self.effort.settings.step_db
        return (steps > 0.75 and fall > _STEEPEST_FALL) or (steps > 1.5 and self.effort.unit == "block")

    def _ends_the_climb(self, tally: Tally) -> bool:
        # With few blocks allowed, no point can ever be sure to lie below the target.
        return self.effort.is_below_target(tally) or (not tally.blocks.errors and self.effort.is_enough(tally))

    def _fall(self, left: Tally, right: Tally) -> float:
        odds = [logit((each.blocks.rate * (n := self.effort.trials(each)) + 0.5) / (n + 1)) for each in (left, right)]
        return float(odds[0] - odds[1])

    def _steps_within(self, span_db: float) -> int:
        """The largest power of two of steps that fits, and at least 1."""
        return 1 << max(0, int(span_db / self.effort.settings.step_db + 1e-6).bit_length() - 1)

    def _stride(self, curve: dict[float, Tally], snrs: list[float]) -> int:
        if len(snrs) < 2:
            return _FIRST_STRIDE[self.effort.unit]
        fall = max(self._fall(curve[snrs[-2]], curve[snrs[-1]]), _STRIDE_FALL / 2)
        return self._steps_within((snrs[-1] - snrs[-2]) * _STRIDE_FALL / fall)

    def _step(self, snr_db: float, stride: float) -> float:
        """The next multiple of so many steps from the start; a negative stride leads down."""
        stride_db = stride * self.effort.settings.step_db
        return round(self.start_db + stride_db * (math.floor((snr_db - self.start_db) / stride_db + 1e-3) + 1), 6)
