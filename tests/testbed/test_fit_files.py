import json
from pathlib import Path

import numpy as np
import pytest
import scipy.io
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


def test_captures_on_the_lines_of_two_tables_are_frames(rng):
    sent = noise(rng, 10, 200)
    for name, samples in {"sent.csv": sent, "received.csv": 0.5j * sent + 0.005 * noise(rng, 10, 200)}.items():
        np.savetxt(name, samples, delimiter=",")
    assert fit("sent.csv", "received.csv")["mean_error_db"] == pytest.approx(-40, abs=1)


def test_one_file_with_arrays_of_any_name(rng):
    sent = noise(rng, 4000)
    received = 0.5j * sent + 0.005 * noise(rng, 4000)
    scipy.io.savemat("pa.mat", {"u": np.c_[sent.real, sent.imag], "v_i": received.real, "v_q": received.imag, "fs": 1})
    with pytest.raises(testbed.DataError, match=r"--sent-name.*u \[4000, 2\]"):
        fit("pa.mat")
    named = ["pa.mat", "--sent-name", "u", "--received-name", "v_i,v_q"]
    plain, with_rate = fit(*named), fit(*named, "--sample-rate", "2e6")
    settings = {"channel_model": {"kinds": ["polynomial"], "sent_name": "u", "received_name": "v_i,v_q"}}
    from_python = testbed.run("fit", settings, recording="pa.mat")["channel_models"]["polynomial"]
    assert [each["mean_error_db"] for each in (plain, with_rate, from_python)] == pytest.approx([-40] * 3, abs=1)
    assert (plain["sample_rate_hz"], with_rate["sample_rate_hz"]) == (1, 2e6)


def test_a_datatype_is_meant_for_the_raw_file_and_a_fit_ends_where_the_rate_changes(rng):
    sent = 0.1 * noise(rng, 6000)
    np.round(32768 * sent.view(np.float32)).astype("<i2").tofile("sent.dat")
    np.r_[sent[:4000] + 1e-3 * noise(rng, 4000), sent[:2000]].astype(np.complex64).tofile("take.sigmf-data")
    segments = [{"core:sample_start": 0}, {"core:sample_start": 4000, "any:sample_rate": 2e6}]
    described = {"core:datatype": "cf32_le", "core:sample_rate": 1e6}
    Path("take.sigmf-meta").write_text(json.dumps({"global": described, "captures": segments}))
    assert fit("sent.dat", "take.sigmf-meta", "--datatype", "sc16")["mean_error_db"] == pytest.approx(-40, abs=1)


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
    with pytest.raises(testbed.ConfigError, match="describe files"):
        fit("--datatype", "fc32")
    assert not Path("out").exists()
