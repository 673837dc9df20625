"""What a point will record and store, from the requests that its experiment makes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from testbed.captures.capture import integer_type
from testbed.captures.errors import ConfigError
from testbed.captures.request import CodedFrames
from testbed.config import Config
from testbed.experiments import check, compare, error_counting, soundings, train
from testbed.models.autoencoder.setups import SETUPS, LearnedSetup
from testbed.radio.station import MAX_CAPTURE_SAMPLES, capture_length, short_sounding
from testbed.radio.waveform.constellation import qam
from testbed.radio.waveform.payload import block_layout

# Without compare.snr_db, an error curve takes as many points as it needs.
_TYPICAL_CURVE_POINTS = 12
_TRAINING_FRAMES = 50
# Small files, rounded up to whole disk blocks.
_BYTES_A_CAPTURE, _BYTES_A_POINT, _BYTES_A_SETUP, _BYTES_OF_PLOTS = 8_000, 25_000, 150_000, 120_000


@dataclass(frozen=True)
class Cost:
    airtime_s: float
    disk_bytes: int


@dataclass(frozen=True)
class _Captures:
    samples: int
    count: int = 1
    dropped: int = 0
    """How many of them are not stored."""


def _frames(config: Config, frames: int, count: int = 1, dropped: int = 0) -> _Captures:
    points = qam(config.autoencoder.bits_per_symbol)
    request = CodedFrames(constellation=points, count=frames, frame=config.frame, code=config.code)
    return _Captures(capture_length(request), count, dropped)


def _soundings(config: Config, count: int) -> _Captures:
    request = soundings.sounding_request(config, config.radio.transmit_channels, False, seed=0)
    return _Captures(capture_length(request), count)


def _antennas(config: Config) -> int:
    return sum(len(each.channel_list) for each in config.radio.receivers)


def _checking(config: Config) -> Iterator[_Captures]:
    yield _frames(config, max(2, min(check._FRAMES, check._MAX_SAMPLES // config.frame.length)))
    yield _Captures(check._IDLE_SAMPLES + config.frame.length)
    if max(users := config.radio.transmit_channels, _antennas(config)) > 1:
        yield _Captures(capture_length(short_sounding(min(users, 64), frame=config.frame)))


def _training(config: Config, name: str) -> Iterator[_Captures]:
    training = config.training
    yield _frames(config, train.SCORING_FRAMES, train.SCORING_CAPTURES)
    if isinstance(SETUPS[name], LearnedSetup):
        yield _frames(config, _TRAINING_FRAMES, training.tuning_captures)
        if name == "rl":
            usual = _TRAINING_FRAMES * (1 if config.autoencoder.bits_per_symbol <= 4 else 2)
            yield _frames(config, training.frames_per_update or usual, training.tx_updates)
        elif name not in ("nn-rx", "sim"):
            yield _frames(config, _TRAINING_FRAMES, training.rounds * config.channel_model.captures + 1)


def _comparing(config: Config, has_weights: bool) -> Iterator[_Captures]:
    settings, calibrations = config.compare, 2 * compare.CALIBRATION_CAPTURES
    yield _frames(config, compare.CALIBRATION_FRAMES, calibrations, dropped=calibrations)
    for name in settings.setups:
        if not (has_weights and isinstance(SETUPS[name], LearnedSetup)):
            yield from _training(config, name)
    layout = block_layout(config.code, config.autoencoder.bits_per_symbol)
    needed = settings.blocks / layout.blocks_per_frame(config.frame)
    frames = error_counting.frames_per_capture(settings, layout.blocks_per_frame(config.frame))
    # Setups that send the same points share their captures.
    senders = {"qam" if name in ("qam-csi", "nn-rx") else name for name in settings.setups}
    firsts = len(senders) * (len(settings.snr_db or ()) or _TYPICAL_CURVE_POINTS)
    count = firsts * math.ceil(needed / frames)
    yield _frames(config, frames, count, dropped=0 if config.output.keep_captures == "all" else count - firsts)


def _captures(experiment: str, config: Config, inputs: dict[str, Path]) -> Iterator[_Captures]:
    if "captures" in inputs or ("recording" in inputs and not config.sim.response_file):
        return
    if experiment == "check":
        yield from _checking(config)
    elif experiment == "train":
        yield from _training(config, config.training.setup)
    elif experiment == "compare":
        yield from _comparing(config, "weights" in inputs)
    elif experiment == "onebit":
        yield _soundings(config, config.onebit.draws)
    elif config.capture.kind == "sounding":
        yield _soundings(config, config.capture.count)
    else:
        yield _frames(config, config.capture.frames, config.capture.count)


def estimate(experiment: str, config: Config, inputs: dict[str, Path]) -> Cost:
    """Airtime counts all samples recorded, as in a run's results."""
    batches, antennas = list(_captures(experiment, config, inputs)), _antennas(config)
    if any(each.samples * max(antennas, config.radio.transmit_channels) > MAX_CAPTURE_SAMPLES for each in batches):
        raise ConfigError(f"A capture would exceed {MAX_CAPTURE_SAMPLES} samples. Ask for fewer frames at a time.")
    width = 2 * antennas * integer_type(config.sim.converter_bits if config.radio.is_simulated else 16).itemsize
    stored = sum((each.count - each.dropped) * (each.samples * width + _BYTES_A_CAPTURE) for each in batches)
    others = {
        # It stores the silence that it asked for too, as text.
        "check": _BYTES_OF_PLOTS + check._IDLE_SAMPLES * 8 * 4 // 3,
        "train": _BYTES_A_SETUP,
        "compare": _BYTES_A_SETUP * len(config.compare.setups),
    }
    return Cost(
        sum(each.count * each.samples for each in batches) / config.radio.sample_rate_hz,
        stored + others.get(experiment, 0) + _BYTES_A_POINT,
    )
