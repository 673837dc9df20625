"""What a release stored opens in every later one. These files are never made anew."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import ROOT, cli

import testbed
from testbed.radio.waveform.payload import payload_of

V1 = ROOT / "tests/stored/v1"
V1_ONEBIT = ROOT / "tests/stored/v1-onebit"
V2 = ROOT / "tests/stored/v2"
V3 = ROOT / "tests/stored/v3"


def test_version_1_weights_decode_a_version_1_capture():
    capture = testbed.read_capture(V1 / "captures/frames")
    decoded = testbed.Receiver(V1 / "weights/twin.safetensors").decode(capture)
    assert decoded.bits.shape == (1, 4, 648)
    assert (decoded.bits == payload_of(capture.request).information).all()


def test_a_version_1_channel_model_and_config_open():
    assert testbed.run("check", {"sim.model_file": V1 / "weights/twin-channel.safetensors"})["ok"]
    assert testbed.load_config(V1 / "config.toml").training.setup == "twin"


@pytest.mark.long
@pytest.mark.parametrize(("run", "word", "figure"), [(V1, "twin", "constellations"), (V1_ONEBIT, "two-stage", "nmse")])
def test_a_version_1_run_redraws(run, word, figure):
    shutil.copytree(run, "run")
    assert cli("report", "run").returncode == 0
    assert word in Path("run/report.html").read_text()
    assert Path(f"run/figures/{figure}.pdf").exists()


def test_a_version_1_run_is_exported_and_inspected():
    exported = testbed.export_run(V1, "set")
    assert [each["frames_found"] for each in exported["captures"]] == [1]
    assert len(exported["weights"]) == 2
    assert cli("inspect", V1 / "captures/frames.sigmf-meta", "--out", "seen").returncode == 0
    assert json.loads(Path("seen/results.json").read_text())["frames_found"] >= 1


@pytest.mark.long
def test_version_1_weights_are_compared():
    results = testbed.run("compare", {"compare.blocks": 32, "compare.snr_db": [12]}, weights=V1)
    assert results["setups"]["twin"]["curve"][0]["block_errors"] == 0
    assert results["setups"]["twin"]["constellation"] == json.loads((V1 / "results.json").read_text())["constellation"]


def test_a_version_1_sounding_gives_the_figure_that_it_gave_then():
    settings = {"onebit.methods": ["bussgang-ls"], "onebit.synchronisation": "full-resolution", "onebit.snr_db": []}
    then = json.loads((V1_ONEBIT / "results.json").read_text())["nmse_db"]["bussgang-ls"]
    assert testbed.run("onebit", settings, captures=V1_ONEBIT)["nmse_db"]["bussgang-ls"] == pytest.approx(then, abs=0.1)


def test_version_2_weights_return_the_bytes_in_a_version_2_capture():
    link, capture = (
        testbed.load_setup(V2 / "weights/waveform.safetensors"),
        testbed.read_capture(V2 / "captures/frames"),
    )
    assert link.decode(capture).data == b"Format version 2"
    assert link.request(data=b"Format version 2").samples == pytest.approx(capture.request.samples, abs=1e-3)


@pytest.mark.long
def test_a_version_2_run_redraws_and_is_exported():
    shutil.copytree(V2, "run")
    assert testbed.load_config("run/config.toml").training.setup == "waveform"
    assert cli("report", "run").returncode == 0
    assert "waveform" in Path("run/report.html").read_text()
    assert [each["frames_found"] for each in testbed.export_run("run", "set")["captures"]] == [1, 1]


def test_a_version_2_uplink_frame_decodes():
    settings = {"uplink.bits": "full", "uplink.receivers": ["lmmse"], "compare.snr_db": [25]}
    (row,) = testbed.run("uplink", settings, captures=V2)["receivers"]["lmmse"]["curve"]
    assert (row["blocks"], row["block_errors"]) == (4, 0)


def test_version_3_weights_return_the_bytes_in_a_version_3_capture_without_pilots():
    link = testbed.load_setup(V3 / "weights/deep-rx.safetensors")
    assert link.decode(testbed.read_capture(V3 / "captures/frames")).data == b"Format version 3"


def test_a_version_3_twin_keeps_its_doppler_and_its_run_redraws():
    assert testbed.load_channel_model(V3 / "weights/twin-channel.safetensors").doppler * 2e6 == pytest.approx(
        200, rel=0.3
    )
    assert testbed.load_channel_model(V1 / "weights/twin-channel.safetensors").doppler == 0
    shutil.copytree(V3, "run")
    assert cli("report", "run").returncode == 0
    assert "deep-rx" in Path("run/report.html").read_text()
    assert [each["frames_found"] for each in testbed.export_run("run", "set")["captures"]] == [3]
