"""Bare samples, as GNU Radio's File Sink and UHD's examples write them, and GNU Radio's File Meta Sink."""

import struct
from pathlib import Path

from testbed.captures.errors import DataError
from testbed.captures.recordings.contents import contents_of, release
from testbed.captures.recordings.numbers import Datatype
from testbed.captures.recordings.recording import Reading, Recording
from testbed.captures.recordings.samples import Piece
from testbed.captures.schema import Array

MAX_SEGMENTS = 100_000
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
    gaps, formats, header_at, data_at, start, due_s = [], set(), 0, 0, 0, None
    for _ in range(MAX_SEGMENTS):
        if header_at + _HEADER_BYTES > headers.size:
            break
        header = headers[header_at : header_at + _HEADER_BYTES].tobytes()
        release(headers)
        header_bytes, size = (int(_field(header, key, b"\x0b", ">Q")[0]) for key in ("strt", "bytes"))
        item_bytes, kind = (int(_field(header, key, b"\x03", ">i")[0]) for key in ("size", "type"))
        (rate_hz,) = _field(header, "rx_rate", b"\x04", ">d")
        seconds, fraction = _field(header, "rx_time", b"\x0c\0\0\0\x02\x0b", ">Qxd")
        datatype = Datatype.named(("c" if b"cplx\0" in header else "r") + _PART_TYPES.get(kind, ""))
        if not datatype or item_bytes < 1 or item_bytes % datatype.size or header_bytes < _HEADER_BYTES:
            raise ValueError("a GNU Radio header is damaged, or has a datatype that is not read")
        data_at += header_bytes if detached is None else 0
        # A flow graph that was killed has not written its last segment's size.
        if not size and not _is_header(headers[header_at + header_bytes :]):
            size = max(0, contents.size - data_at)
        if data_at + size > contents.size:
            reading.damage(f"was cut: {data_at + size - contents.size} bytes of its last segment are missing")
        numbers = datatype.interleaved(contents[data_at : data_at + size], item_bytes // datatype.size)
        data_at += size
        header_at = data_at if detached is None else header_at + header_bytes
        if count := numbers.shape[1]:
            formats.add((datatype, item_bytes, rate_hz))
            if due_s and abs(seconds - due_s[0] + fraction - due_s[1]) * rate_hz > 0.5:
                gaps.append(start)
            pieces.append(Piece(numbers, start))
            start, due_s = start + count, (seconds, fraction + count / rate_hz)
    else:
        raise DataError(f"{reading.path} has over {MAX_SEGMENTS} segments. Record it with longer ones.")
    if data_at < contents.size or header_at < headers.size:
        reading.damage("was cut inside its headers")
    if len(formats) > 1:
        raise DataError(f"{reading.path} changes its rate or datatype on the way. Record each part by itself.")
    rate = formats.pop()[2] if formats else None
    return reading.recording("GNU Radio with headers", pieces, sample_rate_hz=rate, gaps=gaps)
