"""IQ WAV files, as SDR#, HDSDR, SDRuno, SDR++ and KiwiSDR write them: I on the left, Q on the right.

SciPy's reader keeps only the last data chunk, and believes sizes that overflowed or were never filled in.
"""

import re
import struct

import numpy as np

from testbed.captures.recordings.contents import contents_of, release
from testbed.captures.recordings.numbers import Datatype, Numbers
from testbed.captures.recordings.recording import Reading, Recording
from testbed.captures.recordings.samples import Piece
from testbed.captures.schema import Array

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_SIZE_RANGE = 2**32
_WRAPS = range(_SIZE_RANGE, 2**63, _SIZE_RANGE)

Chunk = tuple[bytes, int, int]


def _chunks(contents: Array) -> list[Chunk]:
    """Each one's name, start and end, for as long as one follows another."""
    chunks: list[Chunk] = []
    position, long_size = 12, 0
    # Past 4 GiB, many recorders let the sizes wrap around.
    has_wrapped = contents.size - 8 - struct.unpack_from("<I", contents.data, 4)[0] in _WRAPS
    while position + 8 <= contents.size:
        name, size = struct.unpack_from("<4sI", contents.data, position)
        if not re.fullmatch(rb"\w[\w ]{3}", name):
            break
        if name == b"ds64":
            (long_size,) = struct.unpack_from("<Q", contents.data, position + 16)
        if name == b"data" and size == _SIZE_RANGE - 1:
            size = long_size
        elif name == b"data" and has_wrapped and b"data" not in contents[position + 8 + size :][:64].tobytes():
            size += max(0, contents.size - position - 8 - size) // _SIZE_RANGE * _SIZE_RANGE
        chunks.append((name, position + 8, position + 8 + size))
        position += 8 + size + size % 2
        release(contents)
    return chunks


def _sample_spans(reading: Reading, contents: Array, chunks: list[Chunk]) -> list[tuple[int, int]]:
    """Every byte belongs to a chunk, or to the samples, or is reported."""
    spans, end = [(start, stop) for name, start, stop in chunks if name == b"data"], chunks[-1][2]
    is_tagged = contents[end + end % 2 :][:3].tobytes() in (b"ID3", b"TAG")
    if not spans or end <= contents.size <= end + end % 2 or is_tagged:
        return spans
    (start, stop), (stated,) = spans[-1], struct.unpack_from("<I", contents.data, 4)
    promises_more = stop + 1 < stated + 8 < _SIZE_RANGE and stop > start
    if stop > contents.size or (end > contents.size and (promises_more or len(spans) > 1)):
        reading.damage(f"was cut: {end - contents.size} bytes of its last chunk are missing")
    elif promises_more or len(spans) > 1:
        reading.damage(f"ends in {contents.size - end} bytes that belong to no chunk")
    else:
        reading.warnings.append(f"Its header counts {stop - start} bytes, but {contents.size - start} are read.")
        return [(start, contents.size)]
    return spans


def read_wav(reading: Reading) -> Recording:
    contents = contents_of(reading.path)
    if not re.match(rb"(RIFF|RF64|BW64)....WAVE", contents[:12].tobytes(), re.DOTALL):
        raise ValueError("it does not begin as a WAV file does")
    chunks = _chunks(contents)
    if (header := next((contents[start:stop].data for name, start, stop in chunks if name == b"fmt "), None)) is None:
        raise ValueError("it has no format chunk")
    coding, tracks, rate_hz, _, frame_bytes = struct.unpack_from("<HHIIH", header)
    coding = struct.unpack_from("<H", header, 24)[0] if coding == _EXTENSIBLE else coding
    width = frame_bytes // tracks
    if coding not in (_PCM, _FLOAT):
        raise ValueError("its samples are compressed, so save them as PCM or float")
    is_packed = width == 3 and not reading.datatype
    part = np.dtype(f"<{'f' if coding == _FLOAT else 'u' if width == 1 else 'i'}{4 if width == 3 else width}")
    datatype = reading.datatype or Datatype(part, tracks % 2 == 0)
    sample_bytes = 3 * (1 + datatype.is_complex) if is_packed else datatype.size
    channels = reading.channels or max(1, frame_bytes // sample_bytes)
    if tracks > 2:
        reading.notes.append(f"Its {tracks} tracks are {'pairs of I and Q' if datatype.is_complex else 'real'}.")

    pieces, length = [], 0
    for start, stop in _sample_spans(reading, contents, chunks):
        data = contents[start:stop]
        reading.require_whole_samples(data.size, sample_bytes * channels)
        if is_packed:
            # Each value is taken with the byte before it, which `Piece` shifts out again.
            shape = 1 + datatype.is_complex, channels, data.size // (sample_bytes * channels)
            parts = np.ndarray(shape, part, contents, start - 1, (3, sample_bytes, sample_bytes * channels))
            numbers = Numbers(parts[0], parts[1] if datatype.is_complex else None, part)
            pieces.append(Piece(numbers, length, bits=24, padding_bits=8))
        else:
            pieces.append(Piece(datatype.interleaved(data, channels), length))
        length += pieces[-1].numbers.shape[1]
    return reading.recording("WAV", pieces, sample_rate_hz=float(rate_hz))
