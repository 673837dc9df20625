"""What SigMF metadata says of the samples. Only a breach that leaves them in doubt stops a read."""

import hashlib
import math
from itertools import pairwise
from typing import Any

from testbed.captures.recordings.contents import BLOCK_BYTES, release
from testbed.captures.recordings.numbers import Datatype
from testbed.captures.recordings.recording import MAX_CHANNELS, MAX_SEGMENTS, Reading, Recording, changes_of
from testbed.captures.recordings.samples import Piece
from testbed.captures.schema import Array

Fields = dict[str, Any]


def number(value: Any) -> float | None:
    """Some writers put numbers in quotes."""
    try:
        return float(value) if math.isfinite(float(value)) and not isinstance(value, bool) else None
    except (TypeError, ValueError, OverflowError):
        return None


def entries(metadata: Fields, section: str) -> list[Fields]:
    listed = metadata.get(section)
    return [each for each in (listed if isinstance(listed, list) else [listed]) if isinstance(each, dict)]


def _index(fields: Fields, key: str) -> int:
    value = fields.get(key)
    return value if isinstance(value, int) else int(number(value) or 0)


def _count(fields: Fields, key: str, default: int) -> int:
    """A field that the samples' places depend on, so it must be right."""
    value = default if fields.get(key) is None else number(fields[key])
    if value is None or value < default or value % 1:
        raise ValueError(f"{key} = {fields[key]!r} is not a whole number from {default} up")
    return int(value)


def _checksum_matches(reading: Reading, stated: Any, contents: Array) -> bool:
    if not isinstance(stated, str) or not stated.strip():
        reading.notes.append("It has no checksum.")
        return False
    if contents.size > reading.max_checksum_bytes:
        reading.notes.append("Its checksum was not verified, because of its size.")
        return False
    digest = hashlib.sha512()
    for start in range(0, contents.size, BLOCK_BYTES):
        digest.update(contents[start : start + BLOCK_BYTES].data)
        release(contents)
    if matches := digest.hexdigest() == stated.strip().lower():
        reading.notes.append("Its SHA-512 checksum matches.")
    else:
        reading.damage("fails its SHA-512 checksum, so its samples were cut or changed")
    return matches


def _datatype(reading: Reading, fields: Fields) -> Datatype:
    stated = fields.get("core:datatype")
    datatype = Datatype.named(str(stated))
    if reading.datatype and stated and reading.datatype != datatype:
        reading.notes.append(f"The given datatype replaces the file's {stated}.")
    elif datatype:
        if datatype.part.itemsize > 1 and "_" not in str(stated):
            reading.notes.append(f"The datatype {stated} names no byte order, so it is read as little-endian.")
        return datatype
    elif stated:
        raise ValueError(f"core:datatype = {stated!r} is not one of SigMF's (--datatype would replace it)")
    return reading.required_datatype()


def _converter_bits(reading: Reading, fields: Fields, datatype: Datatype) -> int | None:
    settings = fields.get("testbed:settings")
    bits = _index(settings, "converter_bits") if isinstance(settings, dict) else 0
    if datatype.part.kind != "i" or not 2 <= bits < 8 * datatype.part.itemsize:
        return None
    reading.notes.append(f"Full scale is that of its {bits}-bit converter.")
    return bits


def lay_out(reading: Reading, format: str, metadata: Fields, contents: Array) -> Recording:
    fields, annotations = metadata["global"], entries(metadata, "annotations")
    datatype = _datatype(reading, fields)
    channels = reading.channels or _count(fields, "core:num_channels", 1)
    segments = sorted(entries(metadata, "captures"), key=lambda each: _index(each, "core:sample_start"))
    if channels > MAX_CHANNELS or len(segments) > MAX_SEGMENTS:
        raise ValueError(f"it has over {MAX_CHANNELS} channels or {MAX_SEGMENTS} capture segments")
    # Writers differ on whether indices include core:offset. They cannot if one of them lies below it.
    offset = max(0, _index(fields, "core:offset"))
    offset *= all(_index(each, "core:sample_start") >= offset for each in (*segments, *annotations))
    starts = [max(0, _index(each, "core:sample_start") - offset) for each in segments]

    sample_bytes, bits = datatype.size * channels, _converter_bits(reading, fields, datatype)
    data = contents[: max(0, contents.size - _count(fields, "core:trailing_bytes", 0))]
    headers = [(start, _count(each, "core:header_bytes", 0)) for start, each in zip(starts, segments, strict=True)]
    pieces, position, length = [], 0, 0
    for stop, header_bytes in [*(each for each in headers if each[1]), (data.size, 0)]:
        stretch = data[position : position + max(0, stop - length) * sample_bytes]
        if stretch.size >= sample_bytes:
            pieces.append(Piece(datatype.interleaved(stretch, channels), length, bits=bits))
        position, length = position + stretch.size + header_bytes, length + stretch.size // sample_bytes
        reading.require_whole_samples(stretch.size, sample_bytes)

    if pieces:
        is_as_written = _checksum_matches(reading, fields.get("core:sha512"), contents)
        ends = [_index(each, "core:sample_start") - offset + _index(each, "core:sample_count") for each in annotations]
        if (described := max([0, *starts, *ends])) > length and is_as_written:
            reading.notes.append(f"Its metadata describes {described} samples, but only {length} were written.")
        elif described > length:
            reading.damage(f"holds {length} samples, but its metadata describes {described}, so it was cut")

    counted = [
        (start, _index(each, "core:global_index"))
        for start, each in zip(starts, segments, strict=True)
        if "core:global_index" in each or not start
    ]
    gaps = [start for (before, then), (start, now) in pairwise(counted) if now - then > start - before]
    frequencies = [hz for each in segments if (hz := number(each.get("core:frequency"))) is not None]
    if len(set(frequencies)) > 1:
        reading.notes.append(f"It was tuned to {len(set(frequencies))} frequencies; the first is given.")
    # The standard has one rate for a recording, so recorders that can change it add a field of their own.
    rate_hz = number(fields.get("core:sample_rate"))
    rates = ({0: rate_hz} if rate_hz else {}) | {
        start: hz
        for start, each in zip(starts, segments, strict=True)
        for key in each
        if key.endswith(":sample_rate") and (hz := number(each[key]))
    }
    return reading.recording(
        format,
        pieces,
        sample_rate_hz=rate_hz or rates.get(0),
        rate_changes=changes_of(rates),
        center_frequency_hz=next(iter(frequencies), None),
        metadata=metadata,
        gaps=gaps,
    )
