"""One file that holds both the sent and the received samples."""

from pathlib import Path

from testbed.captures.errors import DataError
from testbed.captures.recordings.arrays import ARRAY_FILES, NamedArrays, read_arrays
from testbed.captures.recordings.numbers import Numbers
from testbed.captures.schema import Array
from testbed.experiments.fitting.pairing import require_signal
from testbed.models.channels.fitting import as_frames
from testbed.models.channels.settings import ChannelModelSettings
from testbed.models.trainer import SamplePairs


def _frames(arrays: NamedArrays, name: str, side: str) -> Array:
    values = arrays.require(name, f"--{side}-name (channel_model.{side}_name)")
    numbers = Numbers(values.real, values.imag if values.dtype.kind == "c" else None, values.real.dtype)
    return as_frames(numbers.with_parts_joined().load(), name)


def read_pair(path: Path, settings: ChannelModelSettings) -> tuple[SamplePairs, float | None]:
    """The first `max_samples` as [frame, sample], and the sample rate if the file gives it."""
    if path.suffix.lower() not in ARRAY_FILES:
        raise DataError(f"Give two files, sent and received, or one .npz or .mat file with x and y; not only {path}.")
    arrays, x, y = read_arrays(path), settings.sent_name or "x", settings.received_name or "y"
    sent, received = _frames(arrays, x, "sent"), _frames(arrays, y, "received")
    if sent.shape != received.shape:
        raise DataError(
            f"{x} {sent.shape} and {y} {received.shape} in {path} differ in shape. Cut them to the same length, or "
            "give the file twice, as sent and as received."
        )
    kept = slice(max(1, settings.max_samples // sent.shape[1])), slice(settings.max_samples)
    for name, samples in ((x, sent), (y, received)):
        require_signal(samples[kept], f"{name} in {path}")
    return SamplePairs(sent[kept], received[kept]), arrays.sample_rate_hz()
