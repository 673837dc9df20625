import hashlib
import json
import re
import runpy
import shutil
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import jsonschema
import numpy as np
import pytest
import scipy.io
import sigmf
import tomli_w
import torch
from helpers import ROOT, TINY, frames, measure
from typer.testing import CliRunner

import testbed
from testbed.captures.recordings.constellations import read_constellation
from testbed.commands.main import app
from testbed.export.data_set import export_run
from testbed.models.autoencoder.setups import SETUPS
from testbed.run_files.weights import load_autoencoder, save_setup

STORED = ROOT / "tests/stored/v1"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A folder of runs at several depths, as a campaign leaves it, and its export."""
    runs, out = tmp_path_factory.mktemp("runs"), tmp_path_factory.mktemp("export") / "set"
    shutil.copytree(STORED, runs / "points/00000")
    small = TINY | {"capture.count": 5, "capture.frames": 3, "sim.preset": "awgn", "autoencoder.bits_per_symbol": 5}
    testbed.run("capture", small, out=runs / "points/00001")
    testbed.run("train", TINY | {"training.setup": "nn-rx"}, out=runs / "trained")
    testbed.write_capture(measure(testbed.Sounding(users=1, pilot_symbols=2)), runs / "loose/sounding")
    testbed.write_capture(measure(testbed.RawWaveform(samples=0.1 * np.exp(1j * np.arange(99)))), runs / "loose/raw")
    options = ["--out", str(out), "--licence", "CC-BY-4.0", "--author", "A lab"]
    CliRunner().invoke(app, ["export", str(runs), *options], catch_exceptions=False)
    return runs, out


@pytest.mark.long
def test_captures_validate_and_every_file_has_its_checksum(exported, data):
    runs, out = exported
    schema = json.loads((data / "sigmf/schema/sigmf-schema.json").read_text())
    for source in runs.rglob("*.sigmf-meta"):
        path = out / source.relative_to(runs)
        (recording := sigmf.fromfile(path)).validate()
        jsonschema.validate(json.loads(path.read_text()), schema)
        assert "CC-BY-4.0" in recording.get_global_field("core:license")
        assert np.array_equal(testbed.read_capture(path).integers, testbed.read_capture(source).integers)
    sums = dict(line.split("  ")[::-1] for line in (out / "SHA256SUMS").read_text().splitlines())
    files = [path for path in out.rglob("*") if path.is_file() and path.name != "SHA256SUMS"]
    assert sums == {str(path.relative_to(out)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
    assert "by A lab is licensed under CC-BY-4.0" in (out / "LICENCE.txt").read_text()


def test_splits_keep_what_was_held_out_apart(exported):
    splits = json.loads((exported[1] / "dataset.json").read_text())["splits"]
    assert [name for name in splits["test"] if name.startswith("points")] == ["points/00001/captures/00004.sigmf-meta"]
    assert {"held-out" in name for name in splits["test"] if name.startswith("trained")} == {True}
    assert {"held-out" in name for name in splits["train"] if name.startswith("trained")} == {False}


def test_the_readmes_code_works_without_ours(exported):
    out = exported[1]
    code = "import sys; sys.modules['testbed'] = None\n"
    code += "".join(re.findall(r"```python\n(.*?)```", (out / "README.md").read_text(), re.DOTALL))
    code += f"""
np.save("frames.npy", list(frames("{out}/points/00001/captures/00000")))
symbols = torch.polar(torch.linspace(0, 2, 50), torch.arange(50.0))
scores = log_likelihoods("{out}/trained/weights/nn-rx.pt", symbols, torch.full([50], 0.1))
np.savez("scores.npz", symbols=symbols, scores=scores.log_softmax(-1))
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    sent, received = np.load("frames.npy").swapaxes(0, 1)
    match = np.abs(np.vecdot(sent, received)) / np.linalg.norm(sent, axis=1) / np.linalg.norm(received, axis=1)
    assert match.shape == (3,) and match.min() > 0.99
    theirs, (model, _) = np.load("scores.npz"), load_autoencoder(out / "trained/weights/nn-rx.safetensors")
    grid = SimpleNamespace(equalised=torch.tensor(theirs["symbols"])[None], equalised_noise=torch.full([1, 50], 0.1))
    ours = model.receiver.label_log_likelihoods(grid)
    np.testing.assert_allclose(theirs["scores"], ours[0].log_softmax(-1).detach(), atol=1e-4)


def test_what_was_sent_follows_from_the_bits_as_the_readme_says(exported):
    sent = np.load(exported[1] / "points/00001/captures/00000.sent.npz")
    bodies = sent["waveform"].reshape(3, -1)[:, sent["symbol_starts"][:, None] + np.arange(64)]
    grid = np.fft.fft(bodies, norm="ortho") / sent["amplitude"]
    np.testing.assert_allclose(grid[..., sent["data_subcarriers"]].reshape(3, -1), sent["symbols"], atol=1e-5)
    np.testing.assert_allclose(grid[..., sent["pilot_subcarriers"]], sent["pilots"], atol=1e-5)
    assert np.array_equal(sent["constellation"][sent["labels"]], sent["symbols"])
    label_bits = np.unpackbits(sent["labels"][:, : 4 * 260, None], axis=-1)[..., -5:]
    assert np.array_equal(label_bits.reshape(3, 4, -1)[..., sent["interleaver"]], sent["codewords"])
    assert np.array_equal(sent["codewords"], testbed.LdpcCode(1296, "1/2").encode(sent["bits"]))


def test_users_who_sound_in_turn_keep_their_rows_and_share_a_split():
    settings = {"capture.kind": "sounding", "capture.count": 2, "sim.user_clocks_ppm": [0, 9], "radio.rx.channels": [0]}
    testbed.run("capture", settings | {"sim.preset": "awgn"}, out="run")
    assert [row["split"] for row in export_run("run", "out")["captures"]] == ["train"] * 2 + ["test"] * 2
    arrays = np.load((name := "out/captures/soundings/00000-user01") + ".sent.npz")
    assert arrays["waveform"].any(axis=1).tolist() == arrays["grid"].any(axis=(1, 2)).tolist() == [False, True]
    exec(re.findall(r"```python\n(.*?)```", Path("out/README.md").read_text(), re.DOTALL)[0], readme := {})
    sent, received = next(readme["frames"](name))
    assert abs(np.vdot(sent, received)) > 0.6 * np.linalg.norm(sent) * np.linalg.norm(received)


@pytest.mark.long
def test_a_users_own_waveform_leaves_with_its_bits_and_frames(monkeypatch):
    def single_carrier(symbols):
        return np.pad(symbols, [(0, 0), (0, 2160 - 1296)])

    waveform = testbed.OwnWaveform(single_carrier, lambda y, *_: (y[:, :1296], np.ones((len(y), 1296))))
    monkeypatch.setitem(SETUPS, "own", None)
    testbed.register_setup("own", np.exp(2j * np.pi * np.arange(16) / 16), waveform=waveform)
    settings = {"compare.setups": ["qam", "own"], "compare.snr_db": [9.0], "code.rate": "3/4"}
    testbed.run("compare", TINY | settings, out="run")
    (row,) = [row for row in export_run("run", "out")["captures"] if row["path"].endswith("-own.sigmf-meta")]
    assert row["frames_found"] == row["frames_sent"] == 4
    sent = np.load(Path("out", row["path"]).with_suffix(".sent.npz"))
    payloads = sent["waveform"].reshape(4, -1)[:, 480:][:, :1296]
    np.testing.assert_allclose(payloads / np.abs(payloads), sent["symbols"], atol=1e-5)
    assert np.array_equal(sent["codewords"], testbed.LdpcCode(1296, "3/4").encode(sent["bits"]))
    assert "a shaper changes the samples after OFDM" in Path("out/README.md").read_text()


def test_constellations_come_back_from_every_form(exported):
    stem = exported[1] / "points/00000/constellations/twin"
    points = np.array(json.loads((STORED / "results.json").read_text())["constellation"]) @ [1, 1j]
    for suffix in (".csv", ".mat"):
        assert np.array_equal(read_constellation(stem.with_suffix(suffix)), points)
    assert scipy.io.loadmat(stem.with_suffix(".mat"))["bits"][8].tolist() == [1, 0, 0, 0]
    module = runpy.run_path(f"{stem}_gnuradio.py")
    assert np.array_equal(np.complex64(module["points"]), points) and module["symbol_map"] == list(range(16))


def test_nothing_private_leaves(tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "labpc7.example.org")
    key, run = "rq:rM>}U?@Lns47E1%kR.o@n%FcmmsL/@{H8]yf7", Path(shutil.copytree(STORED, "run"))
    home, windows = "/home/secretuser/my secretfolder/room.npz", r"C:\Users\secretuser\model.safetensors"
    radio = {"tx": [{"backend": "usrp", "address": "type=b200,serial=31AB2C3"}], "rx": {"address": "ip:secretpluto"}}
    link = {"connect": "tcp://secrethost:5555", "peers": [key], "key_file": "/home/secretuser/link.key"}
    notes = f"Antenna 2 m up. labpc7 ran {home}, from 10.1.2.3 and fe80::1c2d:3e4f, with secrethost and key {key}."
    campaign = {"notes": notes, "scheduler": "tcp://secretcluster:8786", "sweep": {"radio.rx.address": ["usb:1.2.5"]}}
    config = {"radio": radio, "link": link, "campaign": campaign, "sim": {"response_file": home, "model_file": windows}}
    config["compare"] = {"constellation_files": ["secretidea/ring.csv"]}
    (run / "config.toml").write_text(tomli_w.dumps(config))
    error = "No answer from ip:secretpluto or 31AB2C3; see '/srv/secretdisk/log.txt'"
    for name in ("run.json", "results.json"):
        added = {"inputs": {"captures": "secretfolder/day1"}, "failed": [{"error": error}], "folder": str(tmp_path)}
        (run / name).write_text(json.dumps(json.loads((run / name).read_text()) | added))
    (run / "points.csv").write_text(f"index,radio.rx.address,snr_db,error\n0,usb:1.2.5,-3.5,{error}\n1,,2,=1+1\n")
    (run / "link.key").write_text(key), (run / "report.html").write_text(notes)
    capture = measure(frames(count=1))
    device = {"backend": "usrp", "model": "B210", "driver": "UHD 4.6.0.0", "serial": "31AB2C3", "address": "10.1.2.3"}
    receiver = {"backend": "sim", "sim": {"response_file": home}}
    described = {"transmitters": [device], "receiver": receiver, "time_utc": "2026-01-02T03:04:05.000000Z"}
    testbed.write_capture(replace(capture, settings=capture.settings.model_copy(update=described)), run / "captures/b")
    model, summary = load_autoencoder(run / "weights/twin.safetensors")
    save_setup(run / "weights/twin.safetensors", model, summary | {"source": home})

    manifest = export_run(run.absolute(), "out")
    everything = b"".join(bytes(path) + path.read_bytes() for path in Path("out").rglob("*") if path.is_file())
    for private in ("secret", "labpc7", "31AB2C3", "10.1.2.3", "1c2d", "usb:", key[:12], str(tmp_path.parent)):
        assert private.encode() not in everything, private
    assert b"Antenna 2 m up" in everything and b"room.npz" in everything
    assert Path("out/points.csv").read_text().splitlines()[::2] == ["index,snr_db,error", "1,2,'=1+1"]
    first = manifest["captures"][0]
    assert (first["transmitter"], first["time_utc"]) == ("usrp, B210, UHD 4.6.0.0", described["time_utc"])


def test_an_export_is_whole_or_absent_and_replaces_nothing():
    run = Path(shutil.copytree(STORED, "runs/one"))
    shutil.copytree(STORED, run / "failed/00001")
    assert [export_run("runs")["folder"] for _ in range(2)] == ["runs/runs-export", "runs/runs-export-2"]
    assert len(list(Path("runs/runs-export-2").rglob("*.sigmf-meta"))) == 1
    assert "not licensed" in Path("runs/runs-export/LICENCE.txt").read_text()
    with pytest.raises(testbed.ConfigError, match="not empty"):
        export_run(run, run)
    with pytest.raises(testbed.DataError, match="holds no run"):
        export_run("absent")
    (run / "captures/frames.sigmf-data").write_bytes(b"cut!")
    with pytest.raises(testbed.DataError, match="checksum"):
        export_run(run, "out")
    assert [path.name for path in Path().iterdir()] == ["runs"]
