import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import frames, measure, noise
from typer.testing import CliRunner

import testbed
from testbed.captures.recordings.reader import open_recording
from testbed.commands.main import app
from testbed.inspection import survey


def inspect(*arguments):
    result = CliRunner().invoke(app, ["inspect", *map(str, arguments), "--out", "out"], catch_exceptions=False)
    return result.output, json.loads(Path("out/results.json").read_text())


def starts():
    return [int(row["start"]) for row in csv.DictReader(Path("out/frames.csv").read_text().splitlines())]


def test_wifi_packets_are_found_without_torch(data):
    path = data / "wifi_iq/conducted_dot11a_12mbps.dat"
    arguments = ["inspect", str(path), "--datatype", "sc16", "--sample-rate", "20e6", "--out", "out"]
    code = f"import sys, testbed.commands.main as c; c.app({arguments}, standalone_mode=False); "
    code += "assert 'torch' not in sys.modules"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    listed = csv.DictReader((data / "wifi_iq/packets.csv").read_text().splitlines())
    assert starts() == pytest.approx([int(row["start"]) for row in listed if row["file"] == path.name], abs=3)
    assert "all 32,000 samples" in output and "offset -3" in output
    assert Path("out/figures/spectrogram.png").read_bytes().startswith(b"\x89PNG")


def test_a_tone_has_its_level_and_its_place(rng):
    np.save("tone.npy", 0.1 * np.exp(-2j * np.pi * np.arange(5000) / 8) + 1e-4 * noise(rng, 5000))
    samples = open_recording("tone.npy").stored
    found = survey.survey(samples, survey.choose_stretches(samples, False))
    assert found.power == pytest.approx([0.01], rel=1e-3)
    assert set(found.spectrogram.argmax(axis=1) / found.spectrogram.shape[1]) == {0.5 - 1 / 8}
    assert found.spectrogram.max(axis=1) == pytest.approx(0.01, rel=0.01)


def test_a_breach_is_shown_and_a_missing_rate_asked_for(data):
    output, results = inspect(data / "sigmf/vita49_0x0.sigmf-meta")
    assert "Breaks the schema" in output and "--sample-rate" in output and "irgendwas" in output
    assert results["sample_rate_hz"] is None


def test_metadata_is_shown_where_the_samples_are_missing(data):
    result = CliRunner().invoke(app, ["inspect", str(data / "sigmf/metadata_only/srsran_gnb.sigmf-meta")])
    assert "PlutoSDR" in result.output and "srsran_gnb.sigmf-data is missing" in str(result.exception)


@pytest.mark.parametrize("whole", [False, True])
def test_a_long_recording_says_what_was_examined(monkeypatch, whole):
    monkeypatch.setattr(survey, "EXAMINED_SAMPLES", 2**15)
    monkeypatch.setattr("testbed.inspection.findings.QUICK_CHECKSUM_BYTES", 1000)
    capture = measure(frames(count=30, frame=testbed.FrameFormat(fft_size=128)))
    output, results = inspect(testbed.write_capture(capture, "take"), *["--whole"] * whole)
    everywhere = {frame.start for frame in testbed.find_frames(capture.samples, 2e6, capture.request.frame)}
    if whole:
        assert set(starts()) == everywhere and "checksum matches" in output
    else:
        assert set(starts()) < everywhere and results["samples_examined"] == 2**15
        assert "21% of it, in 8 even stretches of 4,096" in output and "checksum was not verified" in output


@pytest.mark.parametrize("samples", [np.zeros(1000, complex), np.full(1000, 0.5j), np.ones(1, complex)])
def test_silence_gives_words_and_no_numbers(samples):
    np.save("quiet.npy", samples)
    output, results = inspect("quiet.npy")
    assert "silent" in output and "dBFS" not in output
    assert (results["levels"], results["frames_found"]) == ([None], None)


@pytest.mark.parametrize("samples", [[1j, 1], [3e38, -3e38j] * 500, [1e-44, -1e-44j] * 500])
def test_extreme_values_and_text_that_is_no_text(samples):
    np.array(samples, np.complex64).tofile("$x_.sigmf-data")
    fields = {"core:datatype": "cf32_le", "core:author": "\x1b[2J\ud800", "core:sample_rate": 1e-3}
    Path("$x_.sigmf-meta").write_text(json.dumps({"global": fields}))
    output, results = inspect("$x_.sigmf-meta")
    assert "\x1b" not in output and results["frames_found"] == 0
    assert results["levels"][0]["peak_dbfs"] == pytest.approx(20 * np.log10(abs(samples[0])), abs=0.5)


def test_nan_is_an_error_and_leaves_no_folder():
    np.save("bad.npy", [1j, np.nan])
    for options in ([], ["--no-verify"]):
        with pytest.raises(testbed.DataError, match="NaN"):
            inspect("bad.npy", *options)
    assert not Path("out").exists()
