"""Counting the turns of a sweep on all cores, while this process measures the next ones.

A turn's result depends only on its SNR, its number and the setup. Results are taken in order, and those counted ahead
in vain are left out, so the curves do not depend on the number of workers.
"""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Protocol

from testbed.captures.capture import Capture
from testbed.experiments.counting.error_counting import Outcome
from testbed.experiments.workers import Submit, forked
from testbed.radio.waveform.levels import Levels

# This process counts for so long first. That compiles what the workers inherit, and spares a short run their start.
_ALONE_S = 0.5


@dataclass(frozen=True)
class Turn:
    """One capture, and the setups that decode it."""

    snr_db: float
    number: int
    names: Sequence[str]
    gain_backoff_db: float = 0.0


@dataclass(frozen=True)
class Counted:
    outcome: Outcome
    levels: Levels
    conditions: dict[str, float] = field(default_factory=dict)


class Trial(Protocol):
    """What is sent and how it is decoded. Equal numbers have equal seeds."""

    def turns(self, snr_db: float, number: int, names: Sequence[str]) -> list[Turn]: ...

    def needs_this_process(self, number: int) -> bool:
        """Whether the captures come from a radio, or are stored."""

    def captures(self, turns: Sequence[Turn]) -> Iterator[Capture]: ...

    def count(self, turn: Turn, capture: Capture) -> dict[str, Counted]: ...


class Turns(ExitStack):
    """Its workers end with its `with` block."""

    def __init__(self, trial: Trial, workers: int, looks_ahead: bool = True) -> None:
        super().__init__()
        self._trial, self._workers, self._looks_ahead, self._spent_s = trial, workers, looks_ahead, 0.0
        self._submit: Submit | None = None
        self._begun: dict[tuple[float, int, str], Future[dict[str, Counted]]] = {}

    def count(self, snr_db: float, next_numbers: dict[str, int], end: int) -> dict[str, Counted]:
        """Of the setups whose next turn is the earliest. No setup goes on to the number `end`."""
        number = min(next_numbers.values())
        due = [name for name, its in next_numbers.items() if its == number]
        if self._submit is None and (self._workers == 1 or self._spent_s < _ALONE_S):
            started, turns = time.monotonic(), self._trial.turns(snr_db, number, due)
            counted = list(map(self._trial.count, turns, self._trial.captures(turns)))
            self._spent_s += time.monotonic() - started
            return {name: each for by_name in counted for name, each in by_name.items()}
        # Enough to keep every worker busy, and one more each once the count has proved to be long.
        wanted, jobs = self._workers * (1 if number < 2 * self._workers else 2), 0
        for ahead in range(number, end if self._looks_ahead else number + 1):
            jobs += self._begin(snr_db, ahead, [name for name, its in next_numbers.items() if its <= ahead])
            if jobs > wanted:
                break
        return {name: self._begun.pop((snr_db, number, name)).result()[name] for name in due}

    def _begin(self, snr_db: float, number: int, names: list[str]) -> int:
        """Returns how many jobs count these setups."""
        if new := [name for name in names if (snr_db, number, name) not in self._begun]:
            self._submit = self._submit or self.enter_context(forked(self._job, self._workers, jobs_are_short=True))
            turns = self._trial.turns(snr_db, number, new)
            captures = self._trial.captures(turns) if self._trial.needs_this_process(number) else [None] * len(turns)
            for turn, capture in zip(turns, captures, strict=True):
                job = self._submit(turn, capture)
                self._begun |= {(snr_db, number, name): job for name in turn.names}
        return len({self._begun[snr_db, number, name] for name in names})

    def _job(self, turn: Turn, capture: Capture | None) -> dict[str, Counted]:
        return self._trial.count(turn, capture or next(self._trial.captures([turn])))
