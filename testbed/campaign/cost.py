"""What a point will record and store, from the requests that its experiment makes."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from testbed.captures.capture import integer_type
from testbed.captures.errors import ConfigError
from testbed.captures.request import CodedFrames, RawWaveform, Request
from testbed.config.schema import Config
from testbed.experiments.checking import check
from testbed.experiments.comparison import compare
from testbed.experiments.estimation import soundings
from testbed.experiments.training import train
from testbed.models.autoencoder.setups import SETUPS, LearnedSetup
from testbed.models.trainer import FRAMES_PER_CAPTURE
from testbed.radio.station import MAX_CAPTURE_SAMPLES, capture_length, share_a_clock
from testbed.radio.waveform.constellation import qam

# Complex64 in base64.
_BYTES_A_RAW_SAMPLE = 11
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
    is_raw: bool = False
    """Then the samples that were asked for are stored too."""


def _frames(config: Config, frames: int, count: int = 1, dropped: int = 0) -> _Captures:
    points = qam(config.autoencoder.bits_per_symbol)
    request = CodedFrames(constellation=points, count=frames, frame=config.frame, code=config.code)
    return _Captures(capture_length(request), count, dropped)


def _soundings(config: Config, count: int) -> _Captures:
    users = config.radio.transmit_channels
    request = soundings.sounding_request(config, users, False, seed=0)
    if share_a_clock(config.radio, config.sim):
        return _Captures(capture_length(request), count)
    return _Captures(capture_length(soundings.turn_of(request, 0, seed=0)), count * users)


def _antennas(config: Config) -> int:
    return sum(len(each.channel_list) for each in config.radio.receivers)


def _planned(requests: list[tuple[Request, int, int]]) -> Iterator[_Captures]:
    for request, count, stored in requests:
        yield _Captures(capture_length(request), count, count - stored, isinstance(request, RawWaveform))


def _training(config: Config, name: str) -> Iterator[_Captures]:
    training, setup = config.training, SETUPS[name]
    if isinstance(setup, LearnedSetup) or not setup.build(config.autoencoder.bits_per_symbol).waveform:
        yield _frames(config, train.SCORING_FRAMES, train.SCORING_CAPTURES)
    if isinstance(setup, LearnedSetup):
        yield _frames(config, FRAMES_PER_CAPTURE, training.tuning_captures)
        if name == "rl":
            yield _frames(config, training.update_frames(config.autoencoder.bits_per_symbol), training.tx_updates)
        elif name not in ("nn-rx", "sim"):
            yield _frames(config, FRAMES_PER_CAPTURE, training.rounds * config.channel_model.captures + 1)


def _comparing(config: Config, has_weights: bool) -> Iterator[_Captures]:
    yield from _planned(compare.planned_requests(config))
    for name in config.compare.setups:
        if not (has_weights and isinstance(SETUPS[name], LearnedSetup)):
            yield from _training(config, name)


def _captures(experiment: str, config: Config, inputs: dict[str, Path]) -> Iterator[_Captures]:
    if "captures" in inputs or ("recording" in inputs and not config.sim.response_file):
        return
    if experiment == "check":
        yield from _planned(check.planned_requests(config))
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
    stored = sum(
        (each.count - each.dropped) * (each.samples * (width + each.is_raw * _BYTES_A_RAW_SAMPLE) + _BYTES_A_CAPTURE)
        for each in batches
    )
    others = {"check": _BYTES_OF_PLOTS, "train": _BYTES_A_SETUP, "compare": _BYTES_A_SETUP * len(config.compare.setups)}
    return Cost(
        sum(each.count * each.samples for each in batches) / config.radio.sample_rate_hz,
        stored + others.get(experiment, 0) + _BYTES_A_POINT,
    )
