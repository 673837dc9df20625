import json
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import sigmf
from helpers import frames, measure
from pydantic import ValidationError

import testbed
from testbed.captures.files import write_whole
from testbed.captures.storage import find_captures
from testbed.radio.waveform.receiver import receive

REQUESTS = [
    frames(count=2, exploration_std=0.1, seed=2**62),
    testbed.Sounding(users=1, pilot_symbols=2),
    testbed.RawWaveform(samples=0.1 * np.exp(1j * np.arange(100))),
]


@pytest.mark.parametrize("request_", REQUESTS, ids=lambda request: request.kind)
@pytest.mark.parametrize("bits", [8, 12, 16])
def test_a_capture_comes_back_whole_and_opens_in_sigmf(request_, bits):
    capture = measure(request_, settings={"radio.rx.channels": [0, 1]}, converter_bits=bits)
    path = testbed.write_capture(capture, "take.1")
    stored = testbed.read_capture(path)
    assert np.array_equal(stored.integers, capture.integers)
    assert stored.request.model_dump() == request_.model_dump()
    assert stored.settings == capture.settings

    width = 8 if bits == 8 else 16
    assert path.with_suffix(".sigmf-data").stat().st_size == capture.samples.size * 2 * width // 8
    recording = sigmf.fromfile(path)
    recording.validate()
    assert np.allclose(recording.read_samples().T * 2 ** (width - bits), capture.samples)


def test_metadata_meets_the_published_schema(data):
    path = testbed.write_capture(measure(frames(count=1)), "take")
    jsonschema.validate(json.loads(path.read_text()), json.loads((data / "sigmf/schema/sigmf-schema.json").read_text()))


def test_a_stored_capture_is_enough_to_find_its_frames():
    capture = testbed.read_capture(testbed.write_capture(measure(frames(count=5, seed=9), "office"), "take"))
    assert sorted(receive(capture.samples, capture.request).indices) == list(range(5))


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        (".sigmf-data", lambda content: content[:-4], "checksum"),
        (".sigmf-meta", lambda content: content[:200], "Cannot read"),
        (
            ".sigmf-meta",
            lambda content: content.replace(b"testbed:request", b"other"),
            "not a testbed capture",
        ),
        (
            ".sigmf-meta",
            lambda content: content.replace(b'format_version": 3', b'format_version": 99'),
            "newer",
        ),
    ],
)
def test_damage_is_named(suffix, damage, message):
    path = testbed.write_capture(measure(frames(count=1)), "take").with_suffix(suffix)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(testbed.DataError, match=message):
        testbed.read_capture(path)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    write_whole(tmp_path / "file", "old")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError):
        write_whole(tmp_path / "file", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: testbed.CodedFrames(constellation=2 * testbed.qam(4)), "power 1"),
        (lambda: testbed.CodedFrames(constellation=[1, -1, np.nan, 0]), "finite"),
        (lambda: frames(gain_backoff_db=-1.0), "greater than or equal to 0"),
        (lambda: testbed.RawWaveform(samples=[1.5]), "would clip"),
        (lambda: testbed.Sounding(users=3, pilot_symbols=20), "multiple"),
    ],
)
def test_an_unsafe_or_unfair_request_cannot_be_made(build, message):
    with pytest.raises(ValidationError, match=message):
        build()


def test_a_campaigns_failed_points_are_not_among_its_captures():
    capture = measure(frames(count=1))
    kept, _ = (testbed.write_capture(capture, f"run/{place}/00000/captures/a") for place in ("points", "failed"))
    Path("run/run.json").touch()
    assert find_captures(Path("run")) == [kept]
