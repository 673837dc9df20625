"""Two recordings, one sent and one received, as the pairs of samples that a channel model is fitted to."""

import hashlib
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from testbed.captures.errors import DataError
from testbed.captures.recordings.layouts import CSV_OF_CAPTURES
from testbed.captures.recordings.recording import Recording
from testbed.captures.schema import Array
from testbed.models.channels.fitting import MAX_LEVEL
from testbed.models.trainer import SamplePairs
from testbed.radio.waveform.alignment import align

# Up to this, the lag is left for the model to find and to reproduce.
_OWN_LAG = 64
_MIN_SAMPLES = 1024


@dataclass(frozen=True)
class Pair:
    samples: SamplePairs
    sample_rate_hz: float | None
    alignment: dict[str, Any]
    """What was removed before the fit."""
    summary: str

    def sha256(self) -> str:
        return hashlib.sha256(self.samples.sent.tobytes() + self.samples.received.tobytes()).hexdigest()


def require_signal(samples: Array, what: str) -> None:
    if (samples == samples.flat[0]).all():
        raise DataError(f"{what} is silent, so there is no channel to learn. Record it again.")
    if not 1 / MAX_LEVEL < (peak := np.abs(samples.view(np.float32)).max()) < MAX_LEVEL:
        raise DataError(f"{what} peaks at {peak:.3g}, which no radio gives. Check its datatype, or scale it.")


def _common_rate(sent: Recording, received: Recording) -> float | None:
    rates = [each.sample_rate_hz for each in (sent, received) if each.sample_rate_hz]
    # Devices round a rate a little, which the alignment takes for clock drift.
    if rates and not math.isclose(rates[0], rates[-1], rel_tol=1e-4):
        raise DataError(
            f"{sent.path} has {rates[0]:g} samples a second, but {received.path} has {rates[1]:g}. "
            "Resample one of them to the other's rate."
        )
    return rates[-1] if rates else None


def _holds_frames(sent: Recording, received: Recording) -> bool:
    are_arrays = all(each.format in ("MATLAB", "NumPy", CSV_OF_CAPTURES) for each in (sent, received))
    return are_arrays and sent.stored.shape == received.stored.shape and len(sent.stored) > 1


def _start_of(recording: Recording, side: str, rows: int, max_samples: int) -> Array:
    if rows == 1 and (channels := len(recording.stored)) > 1:
        raise DataError(f"{recording.path} has {channels} channels. Choose one with --{side}-channel (channel=).")
    breaks = [*recording.gaps, *recording.rate_changes]
    length = min([max_samples, *breaks])
    samples = recording.stored[: max(1, max_samples // recording.stored.shape[1]), :length]
    if samples.size < _MIN_SAMPLES:
        where = " before its first gap or change of rate" * bool(breaks)
        raise DataError(f"{recording.path} has {samples.size} samples{where}. A fit needs {_MIN_SAMPLES} or more.")
    require_signal(samples, str(recording.path))
    return samples


def pair_up(sent: Recording, received: Recording, max_samples: int) -> Pair:
    rate_hz, rows = _common_rate(sent, received), len(sent.stored) if _holds_frames(sent, received) else 1
    x, y = _start_of(sent, "sent", rows, max_samples), _start_of(received, "received", rows, max_samples)
    removed: dict[str, Any] = {"lag": 0, "cfo_cycles_per_sample": 0.0, "clock_offset_ppm": 0.0}
    if rows > 1:
        return Pair(SamplePairs(x, y), rate_hz, removed, f"{len(x)} frames of {x.shape[1]} samples")
    if (aligned := align(x[0], y[0])) is None or aligned.sent.size < _MIN_SAMPLES:
        raise DataError(
            f"The first {y.size} samples of {received.path} do not hold {_MIN_SAMPLES} of {sent.path}. Check that they "
            "belong together, their datatypes, and that I and Q are not swapped; or raise channel_model.max_samples."
        )
    if abs(aligned.lag) <= _OWN_LAG and not (aligned.offset or aligned.drift):
        length = min(x.size, y.size)
        return Pair(SamplePairs(x[:, :length], y[:, :length]), rate_hz, removed, f"{length} samples")

    removed = dict(zip(removed, (aligned.lag, aligned.offset, 1e6 * aligned.drift), strict=True))
    summary = f"{aligned.sent.size} samples, less a lag of {aligned.lag}"
    if aligned.offset or aligned.drift:
        offset = f"{aligned.offset * rate_hz:+.1f} Hz" if rate_hz else f"{aligned.offset:+.3g} cycles a sample"
        summary += f", a carrier offset of {offset}, slow phase noise and {1e6 * aligned.drift:+.1f} ppm of clock drift"
    return Pair(SamplePairs(aligned.sent[None], aligned.received[None]), rate_hz, removed, summary)
