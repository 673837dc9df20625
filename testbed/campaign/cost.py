"""What a point will record and store, from the requests that its experiment makes."""

from dataclasses import dataclass
from pathlib import Path

from testbed.captures.capture import integer_type
from testbed.captures.errors import ConfigError
from testbed.captures.request import RawWaveform
from testbed.config.schema import Config
from testbed.experiments.bench import Inputs, PlannedRequest
from testbed.experiments.runner import EXPERIMENTS
from testbed.radio.station import MAX_CAPTURE_SAMPLES, capture_length

# Complex64 in base64.
_BYTES_A_RAW_SAMPLE = 11
# Small files, rounded up to whole disk blocks.
_BYTES_A_CAPTURE, _BYTES_A_POINT, _BYTES_A_SETUP, _BYTES_OF_PLOTS = 8_000, 25_000, 150_000, 120_000


@dataclass(frozen=True)
class Cost:
    airtime_s: float
    disk_bytes: int


def estimate(experiment: str, config: Config, inputs: dict[str, Path]) -> Cost:
    """Airtime counts all samples recorded, as in a run's results."""
    planned: list[PlannedRequest] = EXPERIMENTS[experiment].module.planned_requests(config, Inputs(**inputs))
    radio, samples, stored = config.radio, 0, 0
    width = 2 * radio.receive_channels * integer_type(config.sim.converter_bits if radio.is_simulated else 16).itemsize
    for each in planned:
        if (length := capture_length(each.request)) * max(
            radio.receive_channels, radio.transmit_channels
        ) > MAX_CAPTURE_SAMPLES:
            raise ConfigError(f"A capture would exceed {MAX_CAPTURE_SAMPLES} samples. Ask for fewer frames at a time.")
        is_raw = each.is_rendered or isinstance(each.request, RawWaveform)
        samples += each.count * length
        stored += (each.count - each.dropped) * (length * (width + is_raw * _BYTES_A_RAW_SAMPLE) + _BYTES_A_CAPTURE)
    others = {"check": _BYTES_OF_PLOTS, "train": _BYTES_A_SETUP, "compare": _BYTES_A_SETUP * len(config.compare.setups)}
    return Cost(samples / radio.sample_rate_hz, stored + others.get(experiment, 0) + _BYTES_A_POINT)
