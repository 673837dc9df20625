"""Samples between headers: WAV, and GNU Radio's File Meta Sink."""

import struct
import wave
from pathlib import Path

import numpy as np
import pytest
import scipy.io.wavfile

import testbed
from testbed.captures.recordings.reader import open_recording, read_recording

PARTS = np.c_[np.arange(4096), -np.arange(4096)].astype("<i2")
VALUES = (np.arange(4096) * (1 - 1j) / 32768)[None]
FORMAT = struct.pack("<HHIIHH", 1, 2, 12000, 48000, 4, 16)


def chunk(name, content, size=None):
    return name + struct.pack("<I", len(content) if size is None else size) + content + bytes(len(content) % 2)


def saved(*chunks, size=None, kind=b"RIFF", header=FORMAT):
    Path("iq.wav").write_bytes(chunk(kind, b"WAVE" + chunk(b"fmt ", header) + b"".join(chunks), size))
    return "iq.wav"


@pytest.mark.parametrize("width", [1, 2, 3, 4])
@pytest.mark.parametrize("tracks", [1, 2, 4])
def test_wav_of_any_width_reads_as_in_scipy(width, tracks, rng):
    with wave.open("iq.WAV", "wb") as file:
        file.setparams((tracks, width, 250_000, 0, "NONE", ""))
        file.writeframes(rng.bytes(10 * width * tracks))
    recording, theirs = read_recording("iq.WAV"), scipy.io.wavfile.read("iq.WAV")[1].reshape(10, -1)
    theirs = (theirs - 128.0 * (width == 1)) / 2 ** (8 * theirs.itemsize - 1)
    assert np.array_equal(recording.samples, np.complex64(theirs if tracks == 1 else theirs.view(complex)).T)
    assert recording.sample_rate_hz == 250e3
    for missing in (1, tracks * width):
        Path("cut.wav").write_bytes(Path("iq.WAV").read_bytes()[:-missing])
        with pytest.raises(testbed.DataError, match="was cut"):
            read_recording("cut.wav")


@pytest.mark.filterwarnings("error")
def test_every_data_chunk_is_read_and_no_other():
    blocks = [chunk(b"kiwi", bytes(10)) + chunk(b"data", bytes(block)) for block in np.split(PARTS, 8)]
    assert np.array_equal(read_recording(saved(*blocks)).samples, VALUES)
    assert np.array_equal(read_recording(saved(chunk(b"data", bytes(PARTS)), chunk(b"LIST", b"odd"))).samples, VALUES)
    assert np.array_equal(read_recording(saved(chunk(b"data", bytes(PARTS)), b"TAG" + bytes(125))).samples, VALUES)
    with pytest.raises(testbed.DataError, match="20 bytes that belong to no chunk"):
        read_recording(saved(*blocks, bytes(20)))


@pytest.mark.parametrize(("size", "data_size"), [(1060, 1024), (36, 0), (0, 0), (None, 0), (2**32 - 1, 2**32 - 1)])
@pytest.mark.parametrize("verify", [True, False])
def test_sizes_that_were_not_kept_up_lose_no_samples(size, data_size, verify):
    with pytest.warns(UserWarning, match="but 16384 are read"):
        recording = read_recording(saved(chunk(b"data", bytes(PARTS), data_size), size=size), verify=verify)
    assert np.array_equal(recording.samples, VALUES)


@pytest.mark.parametrize("kind", [b"RIFF", b"RF64"])
def test_a_wav_file_past_4_gib_is_whole(kind):
    size, last = 2**32 + PARTS.nbytes, chunk(b"LIST", b"INFO")
    if kind == b"RIFF":
        saved(chunk(b"data", b"", size % 2**32), size=(36 + size + len(last)) % 2**32)
    else:
        long_sizes = chunk(b"ds64", struct.pack("<QQQI", 0, size, size // 4, 0))
        saved(long_sizes, chunk(b"data", b"", 2**32 - 1), size=2**32 - 1, kind=kind)
    with Path("iq.wav").open("r+b") as sparse:
        sparse.seek(2**32, 2)
        sparse.write(bytes(PARTS) + last)
    recording = open_recording("iq.wav")
    assert recording.stored.shape == (1, size // 4) and not recording.warnings
    assert np.array_equal(recording.stored[:, -4096:], VALUES)


def test_extensible_float_and_a_datatype_that_the_caller_states():
    extensible = struct.pack("<HHIIHHHHIH14x", 0xFFFE, 2, 12000, 96000, 8, 32, 22, 32, 3, 3)
    floats = chunk(b"data", VALUES.astype("<c8").tobytes())
    assert np.array_equal(read_recording(saved(floats, header=extensible)).samples, VALUES)
    assert np.array_equal(read_recording(saved(floats), datatype="cf32").samples, VALUES)


@pytest.mark.parametrize("name", ["inline.dat", "detached.dat"])
def test_files_of_gnu_radios_meta_sink(name):
    """Written by GNU Radio 3.10.12, in segments of four samples, with a new rx_time at sample 7."""
    with pytest.warns(UserWarning, match="missing before sample 7,"):
        recording = read_recording(Path(__file__).parent / "gnuradio" / name)
    assert np.array_equal(recording.samples, [np.arange(10) / 16 * (1 - 0.5j)]) and recording.sample_rate_hz == 2e6


def with_segments(*segments):
    """GNU Radio's own header, with each segment's rx_time in samples of 2 MHz, and its rate. Each has four samples."""
    header = bytearray((Path(__file__).parent / "gnuradio/inline.dat").read_bytes())
    header = header[: struct.unpack_from(">Q", header, header.index(b"strt") + 5)[0]]
    with Path("sink.dat").open("wb") as file:
        for index, (time, rate_hz) in enumerate(segments):
            struct.pack_into(">d", header, header.index(b"rx_time") + 22, 0.25 + time / 2e6)
            struct.pack_into(">d", header, header.index(b"rx_rate") + 8, rate_hz)
            file.write(header + VALUES[0, 4 * index :][:4].astype("<c8").tobytes())
    return open_recording("sink.dat")


@pytest.mark.parametrize(
    ("times", "gaps"), [([0, 0, 4, 4, 8], []), ([0, 0, 4, 12, 16], []), ([0, 0, 4, 13, 17], [12]), ([0, 8], [4])]
)
def test_a_stream_tag_is_no_gap(times, gaps):
    """The sink adds a segment's length to rx_time when the segment is full, but not when a tag ends it."""
    recording = with_segments(*((time, 2e6) for time in times))
    assert recording.gaps == gaps and np.array_equal(recording.samples, VALUES[:, : 4 * len(times)])


def test_a_new_rx_rate_is_named():
    assert with_segments((0, 2e6), (0, 1e6)).warnings == ["The sample rate changes at sample 4, to 1000000 Hz."]
