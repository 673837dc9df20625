"""Opening a recording of any format."""

import math
import warnings
from collections.abc import Callable
from os import PathLike
from pathlib import Path

from testbed.captures.errors import ConfigError
from testbed.captures.recordings.arrays import ARRAY_FILES
from testbed.captures.recordings.contents import parsing
from testbed.captures.recordings.layouts import read_array_file, read_text_file
from testbed.captures.recordings.numbers import DATATYPE_HELP, Datatype
from testbed.captures.recordings.raw import read_raw
from testbed.captures.recordings.recording import MAX_CHANNELS, Reading, Recording
from testbed.captures.recordings.sigmf_files import DATA, META, read_archive, read_collection, read_sigmf
from testbed.captures.recordings.tables import TEXT_FILES
from testbed.captures.recordings.wav import read_wav

_RATES_HZ = 1e-6, 1e15
_READERS: dict[str, Callable[[Reading], Recording]] = {
    META: read_sigmf,
    DATA: read_sigmf,
    ".sigmf-collection": read_collection,
    **dict.fromkeys((".sigmf", ".tar", ".gz", ".tgz", ".xz", ".zip"), read_archive),
    **dict.fromkeys((".wav", ".rf64"), read_wav),
    **dict.fromkeys(ARRAY_FILES, read_array_file),
    **dict.fromkeys(TEXT_FILES, read_text_file),
}


def read_recording(
    path: str | PathLike[str],
    sample_rate_hz: float | None = None,
    datatype: str | None = None,
    *,
    channels: int | None = None,
    channel: int | None = None,
    name: str | None = None,
    verify: bool = True,
) -> Recording:
    """Open SigMF, raw samples, IQ WAV, .npy, .npz, .mat or CSV, as `.samples` [channel, sample] of complex64.

    A raw file needs its `datatype`, such as "cf32_le" or "ci16_le", and `channels` if it interleaves several.
    What is given here replaces what the file says.
    `.sample_rate_hz` is None unless the file or the caller gives it. `name` picks one array or recording of
    several, and `channel` keeps one channel. With `verify=False`, what there is of a damaged file is read.
    """
    recording = open_recording(
        path, sample_rate_hz, datatype, channels=channels, channel=channel, name=name, verify=verify
    )
    recording.samples  # noqa: B018 (Loaded now, so that faults show here.)
    for warning in recording.warnings:
        warnings.warn(f"{recording.path}: {warning}", stacklevel=2)
    return recording


def open_recording(
    path: str | PathLike[str],
    sample_rate_hz: float | None = None,
    datatype: str | None = None,
    *,
    channels: int | None = None,
    channel: int | None = None,
    name: str | None = None,
    verify: bool = True,
    max_checksum_bytes: float = math.inf,
) -> Recording:
    """As `read_recording`, but no sample is converted until `.stored` is indexed."""
    path, given_type = Path(path), None if datatype is None else Datatype.named(str(datatype))
    if datatype is not None and given_type is None:
        raise ConfigError(f"The datatype {datatype!r} is unknown. Give one of SigMF's: {DATATYPE_HELP}")
    if sample_rate_hz is not None and not _is_a_rate(sample_rate_hz):
        raise ConfigError(f"The sample rate must be a positive number of hertz, not {sample_rate_hz!r}.")
    if channels is not None and channels not in range(1, MAX_CHANNELS + 1):
        raise ConfigError(f"The number of channels must be 1 to {MAX_CHANNELS}, not {channels!r}.")
    if not path.is_file() and Path(f"{path}{META}").is_file():
        path = Path(f"{path}{META}")

    reading = Reading(path, given_type, channels, name, verify, max_checksum_bytes)
    read = _READERS.get(path.suffix.lower(), read_raw)
    if name and read in (read_raw, read_wav, read_sigmf):
        raise ConfigError(f"{path} holds one recording, so there is no {name!r} to choose. Leave the name out.")
    with parsing(path, "Check that it was not cut, and is of the format that its name says."):
        recording = read(reading)
    _settle_rate(recording, sample_rate_hz)
    if channels and channels != len(recording.stored):
        raise ConfigError(f"{path} has the shape {recording.stored.shape}, not {channels} channels. Leave them out.")
    for start, rate_hz in list(recording.rate_changes.items())[:5]:
        recording.warnings.append(f"The sample rate changes at sample {start}, to {rate_hz:.10g} Hz.")
    if gaps := recording.gaps:
        places = ", ".join(map(str, gaps[:5])) + (f" and {len(gaps) - 5} more" if len(gaps) > 5 else "")
        recording.warnings.append(f"Samples are missing before sample {places}, so time does not run evenly.")
    if channel is not None:
        if channel not in range(count := len(recording.stored)):
            raise ConfigError(f"{path} has no channel {channel}. Choose one from 0 to {count - 1}.")
        recording.stored = recording.stored.channel(channel)
    return recording


def is_raw(path: Path) -> bool:
    """Whether the file's name leaves its datatype open."""
    return path.is_file() and path.suffix.lower() not in _READERS and not Datatype.named(path.suffix[1:])


def _is_a_rate(value: object) -> bool:
    try:
        return _RATES_HZ[0] <= value <= _RATES_HZ[1]  # type: ignore[operator]
    except TypeError:
        return False


def _settle_rate(recording: Recording, given_hz: float | None) -> None:
    stated_hz = recording.sample_rate_hz if _is_a_rate(recording.sample_rate_hz) else None
    if given_hz and stated_hz and given_hz != stated_hz:
        recording.notes.append(f"The given sample rate replaces the file's {stated_hz:g} Hz.")
    recording.sample_rate_hz = float(given_hz) if given_hz else stated_hz
