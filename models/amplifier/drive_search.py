"""Choosing the next drive to probe, so that the emission limit is approached from below."""

from dataclasses import dataclass, field
from functools import cache
from typing import Literal

import numpy as np

from testbed.captures.request import MOST_BACKOFF_DB, CodeFormat, FrameFormat
from testbed.captures.schema import Array
from testbed.models.threshold import qam_bmi, threshold_snr_db
from testbed.radio.waveform.emissions import MIN_OCCUPIED_SHARE, Emissions
from testbed.radio.waveform.signals import decibels

MOST_PROBES, PROBE_FRAMES = 120, 16
# Where a search begins, unless frame.backoff_db is more.
_FIRST_BACKOFF_DB = 24.0

# A smooth amplifier's ACLR falls by 2 to 4 dB for each decibel of drive.
_STEEPEST_FALL = 7.0
# A step allows for the ACLR to fall this many times as fast as it last did.
_STEEPENING = 4.0
_FINE_DB = 0.1
# Of the I and Q values. Plain frames lose as many at the least back-off that can be set.
_CLIPPED_SHARE = 7e-5
# Changes in a probe's figures that are more than chance.
_CLEAR_DB = 0.3
_PLAINLY_BELOW_DB, _SCATTER_DB = 2.0, 6.0
# From the top of a waterfall to a block error rate of 0.01.
_WATERFALL_DB = 0.5

Bound = Literal["emissions", "distortion", "converter", "radio host"]


@dataclass(frozen=True)
class Stride:
    least_db: float
    longest_db: float
    fall: float
    """The fall of the ACLR that a step allows for, in decibels for each of drive."""


# A plain amplifier compresses gradually. Behind a predistorter it stays clean up to a wall, which gives little warning.
SMOOTH, SHAPED = Stride(0.25, 2.0, _STEEPEST_FALL), Stride(0.1, 0.25, 25.0)


@cache
def needed_bmi(bits_per_symbol: int, code: CodeFormat) -> float:
    """About the BMI at which the code loses one block in a hundred."""
    return qam_bmi(bits_per_symbol, threshold_snr_db(bits_per_symbol, code) + _WATERFALL_DB)


@dataclass(frozen=True)
class EmissionLimit:
    aclr_db: float
    frame: FrameFormat
    max_mean_dbfs: float = 0.0
    """The station's own cap."""
    plain_drive_db: float = -np.inf
    """Where plain frames have been measured to be within the limit."""

    @property
    def first_drive_db(self) -> float:
        return min(self.frame.backoff_db - _FIRST_BACKOFF_DB, 0.0, self.highest_drive_db)

    @property
    def highest_drive_db(self) -> float:
        """A little below the cap, since the power of a table's frames varies with their payload."""
        return self.max_mean_dbfs + self.frame.backoff_db - _FINE_DB

    def room_db(self, emissions: Emissions) -> float:
        """How far the emissions are surely within the ACLR. Negative too if the power spills out of its channel."""
        spill_db = decibels((1 - emissions.occupied_share) / (1 - MIN_OCCUPIED_SHARE)) + _FINE_DB
        return min(emissions.assured_aclr_db - self.aclr_db, -_STEEPEST_FALL * spill_db if spill_db > 0 else np.inf)


@dataclass(frozen=True)
class Probe:
    drive_db: float
    aclr_db: float
    room_db: float
    is_limited_by_noise: bool
    headroom_db: float
    """How much more it could be driven before the converter clips too many of its values."""
    margin_db: float | None = None
    """An estimate, where one was made and the link could carry the code."""

    @classmethod
    def of(
        cls, limit: EmissionLimit, drive_db: float, emissions: Emissions, sent: Array, margin_db: float | None = None
    ) -> "Probe":
        headroom_db = -decibels(float(np.quantile(np.abs(sent.view(np.float32)), 1 - _CLIPPED_SHARE)) ** 2)
        return cls(
            drive_db, emissions.aclr_db, limit.room_db(emissions), emissions.is_limited_by_noise, headroom_db, margin_db
        )


@dataclass
class DriveSearch:
    limit: EmissionLimit
    start_db: float
    room_db: tuple[float, float]
    """The least room that passes, and the most that ends the search."""
    ceiling_db: float = np.inf
    probes: list[Probe] = field(default_factory=list)
    stride: Stride = SMOOTH
    known_db: float = -np.inf
    """A drive at which training has just measured this transmitter. Up to there, the steps are long."""
    expected_db: float = -np.inf
    """A drive that should pass. Below it, little room alone is no sign of an edge."""
    earlier: list[Probe] = field(default_factory=list)
    """Those of another search with this transmitter. They only warn of a wall."""

    def _passes(self, probe: Probe) -> bool:
        return probe.room_db >= self.room_db[0]

    @property
    def best(self) -> Probe | None:
        """The highest that passed, unless distortion makes a lower one clearly better."""
        passed = sorted(filter(self._passes, self.probes), key=lambda each: -each.drive_db)
        strongest = max(passed, key=_margin_of, default=None)
        return strongest and (strongest if _margin_of(strongest) > _margin_of(passed[0]) + 0.1 else passed[0])

    @property
    def cleanest(self) -> Probe:
        return max(self.probes, key=lambda each: each.room_db)

    @property
    def bound(self) -> Bound:
        """What keeps `best` from being higher."""
        best = self.best
        if best and any(self._passes(each) and each.drive_db > best.drive_db for each in self.probes):
            return "distortion"
        if best and best.drive_db > self.limit.highest_drive_db - _FINE_DB:
            return "radio host"
        return "converter" if best and best.headroom_db < _FINE_DB else "emissions"

    def next_drive_db(self) -> float | None:
        """None once there is nothing more to try."""
        highest_db = min(self.ceiling_db, self.limit.highest_drive_db)
        if not self.probes:
            return round(min(self.start_db, highest_db), 3)
        probes = sorted(self.probes, key=lambda each: each.drive_db)
        wish = self._climb(probes) if any(map(self._passes, probes)) else self._look_for_room(probes)
        top, plain_db = probes[-1], self.limit.plain_drive_db
        if wish is None and top.drive_db < plain_db - _PLAINLY_BELOW_DB and top.room_db > -_SCATTER_DB:
            # What looks like an edge so far below that of plain frames is the scatter of a noisy measurement.
            wish = min(top.drive_db + SMOOTH.longest_db, plain_db)
        if wish is None or len(probes) >= MOST_PROBES:
            return None
        wish = max(min(wish, highest_db), self.limit.frame.backoff_db - MOST_BACKOFF_DB)
        return None if any(abs(wish - each.drive_db) < _FINE_DB / 10 for each in probes) else round(wish, 3)

    def _step_up(self, probe: Probe) -> float:
        if probe.drive_db < self.known_db - _FINE_DB:
            return min(probe.drive_db + SMOOTH.longest_db, self.known_db)
        room_db = abs(probe.room_db - self.room_db[0])
        step_db = np.clip(room_db / self.stride.fall, self.stride.least_db, self.stride.longest_db)
        below = [each for each in self.probes + self.earlier if each.drive_db < probe.drive_db - _FINE_DB]
        fall = _fall(max(below, key=lambda each: each.drive_db), probe) if below else 0
        if fall > 0 and probe.room_db > 0:
            step_db = min(step_db, max(probe.room_db / (_STEEPENING * fall), _FINE_DB / 5))
        return probe.drive_db + min(float(step_db), max(probe.headroom_db, 0))

    def _climb(self, probes: list[Probe]) -> float | None:
        *_, top = passed = list(filter(self._passes, probes))
        # Where the noise sets the ACLR, it rises with the drive, and little room is no sign of an edge.
        may_rise = top.room_db > probes[-2].room_db if probes[1:] else top.drive_db == self.limit.first_drive_db
        may_go_on = (may_rise or top.drive_db < self.expected_db) and top is probes[-1]
        is_at_edge = top.room_db <= self.room_db[1] and not may_go_on
        if is_at_edge or _margin_of(top) < max(map(_margin_of, passed)) - _CLEAR_DB:
            return None
        if (above := next((each for each in probes if each.drive_db > top.drive_db), None)) is None:
            return self._step_up(top)
        if above.drive_db - top.drive_db < _FINE_DB / 2:
            return None
        share = (top.room_db - np.mean(self.room_db)) / (top.room_db - above.room_db)
        return top.drive_db + float(share) * (above.drive_db - top.drive_db)

    def _look_for_room(self, probes: list[Probe]) -> float | None:
        """Down, as long as that helps. But a higher drive rises out of the noise, or suits a fixed predistorter."""
        lowest, top, cleanest = probes[0], probes[-1], self.cleanest
        if top.drive_db < self.known_db - _FINE_DB:
            return self._step_up(top)
        helps = len(probes) == 1 or _fall(lowest, probes[1]) > _CLEAR_DB
        if lowest is cleanest and helps and not lowest.is_limited_by_noise:
            return lowest.drive_db - float(np.clip((self.room_db[1] - lowest.room_db) / 2, _FINE_DB, 3))
        if top.room_db < cleanest.room_db - _CLEAR_DB:
            return None
        # Without a limit, a setup would send at a drive of 0. Beyond that it must be clearly on its way to passing.
        is_improving = top is cleanest and top.room_db > lowest.room_db + 1 and not top.is_limited_by_noise
        return self._step_up(top) if is_improving else min(self._step_up(top), 0.0)


def stride_for(shaper: object) -> Stride:
    return SMOOTH if shaper is None else SHAPED


def _margin_of(probe: Probe) -> float:
    return -np.inf if probe.margin_db is None else probe.margin_db


def _fall(lower: Probe, higher: Probe) -> float:
    """Of the room, for each decibel of drive."""
    return (lower.room_db - higher.room_db) / (higher.drive_db - lower.drive_db)
