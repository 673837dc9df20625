"""What a sweep must know of the link: its mean levels, its unit of chance, and the gain that gives an SNR."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy.special import fdtri

from testbed.captures.schema import Array
from testbed.config.schema import Config
from testbed.experiments.bench import Bench
from testbed.experiments.counting.error_counting import Effort, Unit
from testbed.experiments.frames import qam_frames
from testbed.radio.waveform.levels import Levels, levels_by_frame, levels_without_frames, pooled
from testbed.radio.waveform.payload import block_layout
from testbed.radio.waveform.receiver import receive
from testbed.radio.waveform.signals import decibels

LEVEL_CAPTURES = 32
LEVEL_FRAMES = 8
# Deviations of the level, relative to its mean, from which errors follow the link more than the noise: 0.25 and 1 dB.
_BETWEEN_CAPTURES, _BETWEEN_FRAMES = 0.06, 0.26
_MOST_ROUNDS = 8
_SNR_TOLERANCE_DB = 0.5
_RUNG_DB, _MOST_BACKOFF_DB = 3.0, 90.0
# Compression fades so quickly that what remains below such a rung is less than this again.
_LINEAR_DB = 0.05


@dataclass(frozen=True)
class LinkLevels:
    levels: Levels
    unit: Unit
    uncertainty_db: float
    """Two standard errors of the mean signal level."""

    @property
    def tolerance_db(self) -> float:
        """By so much, an SNR that rests on these levels may be off."""
        return _SNR_TOLERANCE_DB + 1.5 * self.uncertainty_db


def effort_for(config: Config, unit: Unit) -> Effort:
    layout = block_layout(config.code, config.autoencoder.bits_per_symbol)
    spanning = config.frame.data_points / layout.symbols
    return Effort(config.compare, unit, spanning if config.frame.pilots == "none" else layout.blocks_in(config.frame))


def level_rounds(config: Config, unit: Unit) -> int:
    """The mean of a fading link takes more captures, though never more than a share of one point's."""
    affordable = effort_for(config, unit).captures // (8 * LEVEL_CAPTURES)
    return max(1, min(affordable, _MOST_ROUNDS)) if unit == "capture" else 1


def measure_link(bench: Bench, occasion: str, gain_backoff_db: float = 0.0) -> LinkLevels | None:
    """From many short captures, so that a fading link's mean is what counts. None if they hold no frame."""

    def measured(round_: int) -> dict[str, Any]:
        name = f"link {occasion} {round_} at {gain_backoff_db!r}"
        return dict(bench.folder.once(name, lambda: _measure(bench, occasion, round_, gain_backoff_db)))

    if not (first := measured(0)):
        return None
    unit = _unit_of_chance(np.array(first["signals"]), Levels(**first["levels"]), bench.config.frame.fft_size * 3 // 4)
    rounds = [first, *filter(None, map(measured, range(1, level_rounds(bench.config, unit))))]
    means = np.concatenate([each["signals"] for each in rounds]).mean(axis=1)
    uncertainty_db = decibels(1 + 2 * means.std() / (means.mean() + 1e-30) / means.size**0.5)
    return LinkLevels(pooled([Levels(**each["levels"]) for each in rounds]), unit, uncertainty_db)


def _measure(bench: Bench, occasion: str, round_: int, gain_backoff_db: float) -> dict[str, Any]:
    seeds = (bench.seed("calibration", occasion, round_ * LEVEL_CAPTURES + index) for index in range(LEVEL_CAPTURES))
    requests, found, lost = [qam_frames(bench.config, LEVEL_FRAMES, seed, gain_backoff_db) for seed in seeds], [], []
    for request, capture in zip(requests, bench.measure_each((each, None) for each in requests), strict=True):
        if reception := receive(capture.samples, request):
            found.append(levels_by_frame(capture, reception))
        else:
            lost.append(capture)
    if not found:
        return {}
    levels, signals = [each for each, _ in found], [each.tolist() for _, each in found]
    faint = [levels_without_frames(capture, pooled(levels)) for capture in lost]
    return {
        "levels": asdict(pooled(levels + faint)),
        "signals": signals + [[each.signal] * LEVEL_FRAMES for each in faint],
    }


def _unit_of_chance(signals: Array, levels: Levels, subcarriers: int) -> Unit:
    """By an analysis of variance of the signal levels [capture, frame]."""
    (captures, frames), relative = signals.shape, signals / levels.signal
    within, between = relative.var(axis=1, ddof=1).mean(), relative.mean(axis=1).var(ddof=1)
    by_chance = within / frames * fdtri(captures - 1, captures * (frames - 1), 0.9999)
    if between > max(by_chance, within / frames + _BETWEEN_CAPTURES**2):
        return "capture"
    error = (levels.noise + levels.distortion + levels.interference) / levels.signal
    return "frame" if within > 1.5 * (error + error**2 / 2) / subcarriers + _BETWEEN_FRAMES**2 else "block"


def gain_backoff_for(bench: Bench, occasion: str, link: LinkLevels, snr_db: float) -> float:
    """How far to lower the transmit gain for this SNR.

    An amplifier's output need not follow its input, so the level is measured down a ladder of gains until two rungs
    enclose the SNR, or until it falls decibel for decibel.
    """
    backoffs_db, snrs_db = [0.0], [link.levels.snr_db]
    while snrs_db[-1] > snr_db and backoffs_db[-1] < _MOST_BACKOFF_DB:
        backoff_db = backoffs_db[-1] + _RUNG_DB
        if (lower := measure_link(bench, occasion, backoff_db)) is None:
            break
        backoffs_db.append(backoff_db)
        snrs_db.append(min(decibels(lower.levels.signal / link.levels.noise), snrs_db[-1] - 1e-6))
        if abs(snrs_db[-2] - snrs_db[-1] - _RUNG_DB) < _LINEAR_DB + link.uncertainty_db:
            break
    if snr_db <= snrs_db[-1]:
        return round(backoffs_db[-1] + snrs_db[-1] - snr_db, 3)
    return round(float(np.interp(snr_db, snrs_db[::-1], backoffs_db[::-1])), 3)
