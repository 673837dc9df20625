import json
from pathlib import Path

import numpy as np
import pytest
from helpers import frames, measure, noise
from typer.testing import CliRunner

import testbed
from testbed.commands.main import app
from testbed.radio.waveform.framing import waveform_of


def fit(*arguments):
    options = ["--set", 'channel_model.kinds=["polynomial"]', "--out", "out"]
    CliRunner().invoke(app, ["fit", *map(str, arguments), *options], catch_exceptions=False)
    results = json.loads(Path("out/results.json").read_text())
    Path("out").rename(f"out{len(list(Path().glob('out*')))}")
    return results["channel_models"]["polynomial"] | results


@pytest.fixture(autouse=True)
def _without_figures(monkeypatch):
    monkeypatch.setattr("testbed.report.page.write_report", lambda *_: None)


def test_two_files_of_different_kinds_fit_as_one_does(data):
    path = data / "io_pairs/fullduplex_20msps.npz"
    pair = np.load(path)
    pair["x"].tofile("sent.dat")
    np.savetxt("received.csv", pair["y"].view(np.float32).reshape(-1, 2), delimiter=",", header="I,Q")
    one, two = fit(path), fit("sent.dat", "received.csv", "--datatype", "fc32", "--sample-rate", "20e6")
    assert (two["lag"], two["sample_rate_hz"]) == (one["lag"], one["sample_rate_hz"]) == (11, 20e6)
    assert two["mean_error_db"] == pytest.approx(one["mean_error_db"], abs=0.01) and two["mean_error_db"] < -43


def test_a_recording_that_began_early_and_ran_on(data, rng):
    path = data / "io_pairs/opendpd_dpa_100mhz.npz"
    np.save("received.npy", np.concatenate([1e-3 * noise(rng, 70_000), np.load(path)["y"], 1e-3 * noise(rng, 500)]))
    results = fit(path, "received.npy", "--sent-name", "x")
    assert results["alignment"] == {"lag": 70_000, "cfo_cycles_per_sample": 0, "clock_offset_ppm": 0}
    assert results["mean_error_db"] < -36


def test_two_radios_with_their_own_clocks():
    request = frames(count=40)
    testbed.write_capture(measure(request, "office", {"radio.rx.channels": [0, 1]}), "received")
    np.save("sent.npy", waveform_of(request))
    with pytest.raises(testbed.DataError, match="--received-channel"):
        fit("sent.npy", "received.sigmf-meta")
    results = fit("sent.npy", "received.sigmf-meta", "--received-channel", 1)
    assert results["alignment"]["cfo_cycles_per_sample"] * 2e6 == pytest.approx(120e3, abs=50)
    assert results["alignment"]["clock_offset_ppm"] == pytest.approx(-50, abs=1)
    assert results["mean_error_db"] < -22


def test_arrays_of_frames(rng):
    sent = noise(rng, 100, 80)
    np.save("sent.npy", sent), np.save("received.npy", 0.5j * sent + 0.005 * noise(rng, 100, 80))
    assert fit("sent.npy", "received.npy")["mean_error_db"] == pytest.approx(-40, abs=1)


def test_what_is_no_pair_is_refused_before_any_folder_is_made(rng):
    sent = noise(rng, 5000)
    np.savez("sent.npz", samples=sent, fs=1e6), np.savez("fast.npz", samples=sent, fs=2e6)
    np.savez("both.npz", x=sent, y=0 * sent)
    others = {"noise": noise(rng, 5000), "swapped": sent.conj(), "zeros": 0 * sent, "nan": np.nan * sent}
    for name, samples in (others | {"short": sent[:100]}).items():
        np.save(name, samples)
    messages = {"noise.npy": "do not hold", "swapped.npy": "swapped", "zeros.npy": "silent", "nan.npy": "NaN"}
    for name, message in (messages | {"short.npy": "has 100 samples", "fast.npz": "Resample"}).items():
        with pytest.raises(testbed.DataError, match=message):
            fit("sent.npz", name)
    with pytest.raises(testbed.DataError, match="silent"):
        fit("both.npz")
    with pytest.raises(testbed.ConfigError, match="two files"):
        fit("both.npz", "--datatype", "fc32")
    assert not Path("out").exists()
