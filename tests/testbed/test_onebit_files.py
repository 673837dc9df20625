import json
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from helpers import noise
from typer.testing import CliRunner

import testbed
from testbed.commands.main import app
from testbed.experiments.estimation.recorded import prepare_recording, read_training_symbols
from testbed.radio.simulator.measured import read_response
from testbed.radio.simulator.settings import ArrayNames
from testbed.radio.waveform.numerology import numerology

QUICK = ['onebit.methods=["bussgang-ls"]', "onebit.snr_db=[0]", "onebit.draws=1"]


def test_measured_channels_under_any_names(rng, monkeypatch):
    monkeypatch.setattr("testbed.report.page.write_report", lambda *_: None)
    response, frequencies = np.fft.fft(noise(rng, 3, 2), 400), 5e9 + 1e5 * np.arange(400)
    scipy.io.savemat("usual.mat", {"H": response, "frequency_hz": frequencies})
    scipy.io.savemat("other.mat", {"data": response, "freq": frequencies, "rx": [0, 1, 2]})

    def nmse_db(out, *arguments):
        options = [word for each in QUICK for word in ("--set", each)]
        CliRunner().invoke(app, ["onebit", *arguments, *options, "--out", out], catch_exceptions=False)
        return json.loads(Path(out, "results.json").read_text())["nmse_db"]["bussgang-ls"]

    with pytest.raises(testbed.DataError, match=r"--frequency-name.*freq \[400\]"):
        nmse_db("none", "other.mat", "--response-name", "data")
    assert nmse_db("a", "other.mat", "--response-name", "data", "--frequency-name", "freq") == nmse_db("b", "usual.mat")


def test_a_matlab_response_keeps_its_axes_of_length_one(rng):
    response = noise(rng, 2, 1, 8)
    scipy.io.savemat("a.mat", {"a": response.real, "b": response.imag, "df": 1e3, "k": np.arange(0, 16, 2)})
    found, frequencies = read_response("a.mat", ArrayNames(response="a,b", spacing="df", subcarrier="k"))
    assert np.array_equal(found, response[:, None]) and np.array_equal(frequencies, np.arange(-7e3, 8e3, 2e3))


def test_raw_samples_under_any_names(rng):
    plan = numerology(testbed.FrameFormat())
    symbols = np.pad(np.tile(np.fft.ifft(plan.spread(plan.long_training), norm="ortho"), 3), (0, 64))
    samples = noise(rng, 4, 1) * symbols + 0.01 * noise(rng, 4, 256)
    np.savez("usual.npz", rx=samples, lts_start=[64]), np.savez("other.npz", iq=samples, first=[64])
    named = testbed.load_config({"sim.arrays": {"samples": "iq", "starts": "first"}})
    assert prepare_recording(named, Path("other.npz")).sim.response_file is None
    expected = read_training_symbols(Path("usual.npz"), testbed.load_config())
    assert np.array_equal(read_training_symbols(Path("other.npz"), named).reference, expected.reference)
