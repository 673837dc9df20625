"""What a release stored opens in every later one. These files are never made anew."""

import shutil
from pathlib import Path

from helpers import ROOT, cli

import testbed
from testbed.radio.waveform.payload import payload_of

V1 = ROOT / "tests/stored/v1"


def test_version_1_weights_decode_a_version_1_capture():
    capture = testbed.read_capture(V1 / "captures/frames")
    decoded = testbed.Receiver(V1 / "weights/twin.safetensors").decode(capture)
    assert decoded.bits.shape == (1, 4, 648)
    assert (decoded.bits == payload_of(capture.request).information).all()


def test_a_version_1_channel_model_and_config_open():
    assert testbed.run("check", {"sim.model_file": V1 / "weights/twin-channel.safetensors"})["ok"]
    assert testbed.load_config(V1 / "config.toml").training.setup == "twin"


def test_a_version_1_run_redraws():
    shutil.copytree(V1, "run")
    assert cli("report", "run").returncode == 0
    assert "twin" in Path("run/report.html").read_text()
