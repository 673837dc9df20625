"""One setup's errors at one point of a curve, and how many of them are enough."""

import itertools
import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from testbed.captures.schema import Array
from testbed.config.compare import CompareSettings
from testbed.models.statistics import TARGET_BLOCK_ERROR_RATE, ErrorCount, rate_interval
from testbed.radio.waveform.levels import Levels
from testbed.radio.waveform.signals import decibels

Unit = Literal["block", "frame", "capture"]
"""The unit of chance: the least that a link lets fail independently."""

# Fewer would leave nothing to tell the scatter between captures from.
MIN_CAPTURES = 4
SHORT_CAPTURE_FRAMES = 4
_DEFAULT_UNITS = 2000
# Frames, or captures where those differ, that a point needs for its SNR.
_MIN_LOOKS = 32
_ROUGHER = 3


@dataclass(frozen=True)
class Outcome:
    """What became of one capture."""

    wrong_bits: Array
    """[frame, block]"""
    bits_per_block: int
    lost_frames: int

    @classmethod
    def of(cls, sent: Array, indices: Array, bits: Array, frames: int | None = None) -> "Outcome":
        """`sent` is [frame, block, bit], and `bits` the same of the frames found. Lost ones have half wrong.

        Where codewords run across a number of `frames`, both have one row for all of them.
        """
        wrong_bits, rows = np.full(sent.shape[:2], sent.shape[2] // 2), indices if len(sent) > 1 else slice(len(bits))
        wrong_bits[rows] = np.count_nonzero(bits != sent[rows], axis=-1)
        return cls(wrong_bits, sent.shape[2], (frames or len(sent)) - indices.size)


@dataclass
class Tally:
    """One setup's errors at one SNR."""

    blocks: ErrorCount = field(default_factory=ErrorCount)
    bits: ErrorCount = field(default_factory=ErrorCount)
    lost_frames: int = 0
    powers: list[list[float]] = field(default_factory=list)
    """Signal and noise, summed over each of `blocks.groups`."""
    conditions: dict[str, float] = field(default_factory=dict)
    """What else belongs in the point's row, such as the transmit gain."""

    @classmethod
    def restored(cls, stored: dict[str, Any]) -> "Tally":
        return replace(cls(**stored), blocks=ErrorCount(**stored["blocks"]), bits=ErrorCount(**stored["bits"]))

    def count(self, outcome: Outcome, levels: Levels | None = None) -> None:
        blocks = outcome.wrong_bits.shape[1]
        self.blocks.add(np.count_nonzero(outcome.wrong_bits, axis=1), blocks)
        self.bits.add(outcome.wrong_bits.sum(axis=1), blocks * outcome.bits_per_block)
        self.lost_frames += outcome.lost_frames
        if levels:
            signal, noise = self.powers.pop() if len(self.powers) == len(self.blocks.groups) else (0.0, 0.0)
            self.powers.append([signal + levels.signal, noise + levels.noise])

    @property
    def snr_db(self) -> float:
        """As measured on these very captures."""
        signal, noise = np.sum(self.powers, axis=0)
        return decibels(signal / noise)


@dataclass(frozen=True)
class Effort:
    """How errors are gathered on a link with this unit of chance."""

    settings: CompareSettings
    unit: Unit
    blocks_per_frame: float
    """With a fraction where codewords run across frames."""
    reuses_captures: bool = field(default=False, kw_only=True)
    """Whether all points are counted on the same captures, and so share their luck."""

    @property
    def frames(self) -> int:
        """In a capture."""
        most = math.ceil((self.settings.blocks or _DEFAULT_UNITS) / self.blocks_per_frame / MIN_CAPTURES)
        # A short capture must not end with much of a codeword's room unused.
        lengths = itertools.count(SHORT_CAPTURE_FRAMES)
        short = next(count for count in lengths if self._blocks_in(count) > 0.99 * count * self.blocks_per_frame)
        return min(self.settings.frames_per_capture, most, short if self.unit == "capture" else most)

    def _blocks_in(self, frames: int) -> int:
        return int(frames * self.blocks_per_frame + 1e-9)

    @property
    def burst(self) -> int:
        """The blocks in a unit of chance."""
        return {"block": 1, "frame": self._blocks_in(1), "capture": self._blocks_in(self.frames)}[self.unit]

    @property
    def captures(self) -> int:
        """The most for one setup and point."""
        return math.ceil((self.settings.blocks or _DEFAULT_UNITS * self.burst) / self._blocks_in(self.frames))

    def trials(self, tally: Tally) -> float:
        return tally.blocks.effective_trials(self.burst)

    def interval(self, tally: Tally) -> list[float]:
        """Of the block error rate."""
        return rate_interval(tally.blocks.rate, self.trials(tally))

    def is_below_target(self, tally: Tally) -> bool:
        """Beyond luck, and with room for the chance in the crossing's own draws."""
        return self.interval(tally)[1] < 0.85 * TARGET_BLOCK_ERROR_RATE

    def is_enough(self, tally: Tally, rough: bool = False) -> bool:
        """A `rough` count may end as soon as it is clear that the point lies away from the crossing."""
        count, settings = tally.blocks, self.settings
        if count.captures >= self.captures:
            return True
        fewest = min(MIN_CAPTURES, math.ceil(_MIN_LOOKS / self.frames)) if rough else MIN_CAPTURES
        if count.captures < (_MIN_LOOKS if self.unit == "capture" else fewest):
            return False
        if rough and self.is_below_target(tally):
            return True
        if settings.enough_errors:
            return count.errors >= settings.enough_errors
        low, high = self.interval(tally)
        slack = _ROUGHER if rough and low > TARGET_BLOCK_ERROR_RATE else 1
        return high - low <= 2 * slack * settings.precision * count.rate
