"""Bare samples, as GNU Radio's File Sink and UHD's examples write them, and GNU Radio's File Meta Sink."""

import struct
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from testbed.captures.errors import DataError
from testbed.captures.recordings.contents import contents_of, release
from testbed.captures.recordings.numbers import Datatype
from testbed.captures.recordings.recording import MAX_SEGMENTS, Reading, Recording, changes_of
from testbed.captures.recordings.samples import Piece
from testbed.captures.schema import Array

_HEADER_BYTES = 149
# By GNU Radio's gr_file_types. Its `long` has another size on each system.
_PART_TYPES = {0: "i8", 1: "i16", 2: "i32", 5: "f32", 6: "f64"}


def read_raw(reading: Reading) -> Recording:
    path, contents = reading.path, contents_of(reading.path)
    detached = path.with_name(f"{path.name}.hdr")
    if _is_header(contents):
        return _read_segments(reading, contents, None)
    if is_beside(detached, path) and _is_header(headers := contents_of(detached)):
        return _read_segments(reading, contents, headers)
    if not contents.size:
        return reading.recording("raw", [])
    reading.datatype = reading.datatype or Datatype.named(path.suffix[1:])
    datatype, channels = reading.required_datatype(), reading.channels or 1
    reading.require_whole_samples(contents.size, datatype.size * channels)
    return reading.recording("raw", [Piece(datatype.interleaved(contents, channels))])


def is_beside(companion: Path, path: Path) -> bool:
    """Whether it is a plain file in the same folder, and no link out of it."""
    return companion.is_file() and companion.resolve().parent in (path.parent.resolve(), path.resolve().parent)


def _is_header(contents: Array) -> bool:
    start = contents[:_HEADER_BYTES].tobytes()
    return start.startswith(b"\x09\x07\x02") and b"rx_rate" in start


def _field(header: bytes, key: str, tags: bytes, layout: str) -> tuple[float, ...]:
    """A value of a serialised PMT dictionary: it follows its key's symbol and its own type tags."""
    before = b"\x02" + struct.pack(">H", len(key)) + key.encode() + tags
    if (position := header.find(before)) < 0:
        raise ValueError(f"a GNU Radio header lacks {key}")
    return struct.unpack_from(layout, header, position + len(before))


def _read_segments(reading: Reading, contents: Array, detached: Array | None) -> Recording:
    headers = contents if detached is None else detached
    pieces: list[Piece] = []
    stamps: list[tuple[int, float, float, float]] = []
    formats, header_at, data_at, start = set(), 0, 0, 0
    for _ in range(MAX_SEGMENTS):
        if header_at + _HEADER_BYTES > headers.size:
            break
        header = headers[header_at : header_at + _HEADER_BYTES].tobytes()
        release(headers)
        header_bytes, size = (int(_field(header, key, b"\x0b", ">Q")[0]) for key in ("strt", "bytes"))
        item_bytes, kind = (int(_field(header, key, b"\x03", ">i")[0]) for key in ("size", "type"))
        (rate_hz,) = _field(header, "rx_rate", b"\x04", ">d")
        seconds, fraction = _field(header, "rx_time", b"\x0c\0\0\0\x02\x0b", ">Qxd")
        stated = ("c" if b"cplx\0" in header else "r") + _PART_TYPES.get(kind, "")
        datatype = reading.datatype or Datatype.named(stated)
        item_bytes = datatype.size * reading.channels if datatype and reading.channels else item_bytes
        if not datatype or item_bytes < 1 or item_bytes % datatype.size or header_bytes < _HEADER_BYTES:
            raise ValueError("a GNU Radio header is damaged, or its items do not fit the datatype and --channels")
        data_at += header_bytes if detached is None else 0
        # A flow graph that was killed has not written its last segment's size.
        if not size and not _is_header(headers[header_at + header_bytes :]):
            size = max(0, contents.size - data_at)
        if data_at + size > contents.size:
            reading.damage(f"was cut: {data_at + size - contents.size} bytes of its last segment are missing")
        reading.require_whole_samples((data := contents[data_at : data_at + size]).size, item_bytes)
        numbers = datatype.interleaved(data, item_bytes // datatype.size)
        data_at += size
        header_at = data_at if detached is None else header_at + header_bytes
        if count := numbers.shape[1]:
            formats.add((datatype, item_bytes))
            stamps.append((start, seconds, fraction, rate_hz))
            pieces.append(Piece(numbers, start))
            start += count
    else:
        raise DataError(f"{reading.path} has over {MAX_SEGMENTS} segments. Record it with longer ones.")
    if data_at < contents.size or header_at < headers.size:
        reading.damage("was cut inside its headers")
    if len(formats) > 1:
        raise DataError(f"{reading.path} changes its datatype on the way. Record each part by itself.")
    rates = {start: rate_hz for start, _, _, rate_hz in stamps}
    details = {"sample_rate_hz": rates.get(0), "rate_changes": changes_of(rates), "gaps": list(_gaps(stamps))}
    return reading.recording("GNU Radio with headers", pieces, **details)


def _gaps(stamps: list[tuple[int, float, float, float]]) -> Iterator[int]:
    """From each segment's start, rx_time in seconds and their fraction, and rate.

    A stream tag opens a segment without advancing rx_time, which then lags until the source stamps it anew.
    """
    lag_s = 0.0
    for (before, seconds, fraction, rate_hz), (start, next_seconds, next_fraction, _) in pairwise(stamps):
        step_s, length_s = next_seconds - seconds + next_fraction - fraction, (start - before) / rate_hz
        if step_s == 0:
            lag_s += length_s
        elif abs(step_s - length_s) * rate_hz > 0.5:
            if abs(step_s - length_s - lag_s) * rate_hz > 0.5:
                yield start
            lag_s = 0.0
