"""A resumed run has the inputs that it began with, and outlives damage to its own files."""

import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, noise, outcome
from interruptions import interrupt

import testbed
from testbed.report import page
from testbed.run_files.fingerprints import file_fingerprint
from testbed.run_files.folder import RunFolder

CAPTURE = {"capture.count": 3, "capture.frames": 2, "radio.retune": False}
COMPARE = TINY | {"sim.preset": "awgn", "compare.setups": ["qam"], "compare.snr_db": [7.0, 9.0], "compare.blocks": 16}
ONEBIT = TINY | {"onebit.methods": ["bussgang-ls"], "onebit.snr_db": []}
FIT = TINY | {"channel_model.kinds": ["polynomial"]}
AT_THE_THIRD_CAPTURE = (RunFolder, "keep", 3)


@pytest.fixture(autouse=True)
def _no_report(monkeypatch):
    monkeypatch.setattr(page, "write_report", lambda *_: None)


def write_response(path, gain=1.0):
    np.savez(path, H=gain ** np.linspace(0, 1, 64) + 0j, subcarrier_spacing_hz=31250.0)


@pytest.mark.long
def test_a_changed_constellation_is_refused_by_name_and_the_same_one_resumes_from_anywhere():
    settings = COMPARE | {"compare.constellation_files": ["mine.npy"]}
    np.save("mine.npy", testbed.qam(4))
    expected = testbed.run("compare", settings)
    interrupt("compare", settings)
    interrupt("compare", settings)
    interrupt("compare", "run/config.toml")
    Path("moved").mkdir()
    shutil.copy("mine.npy", "moved")
    np.save("mine.npy", np.roll(testbed.qam(4), 1))
    with pytest.raises(testbed.ConfigError, match=r"mine\.npy \(compare\.constellation_files\[0\]\) has other content"):
        testbed.run("compare", settings, out="run")
    moved = settings | {"compare.constellation_files": [Path("moved/mine.npy").absolute()]}
    assert outcome(testbed.run("compare", moved, out="run")) == outcome(expected)


def test_a_response_file_may_be_renamed_but_not_changed_or_lost():
    write_response("room.npz")
    settings = CAPTURE | {"sim.response_file": "room.npz"}
    interrupt("capture", settings, AT_THE_THIRD_CAPTURE)
    Path("room.npz").rename("renamed.npz")
    with pytest.raises(testbed.ConfigError, match=r"room\.npz \(sim\.response_file\) is missing"):
        testbed.run("capture", settings, out="run")
    write_response("room.npz", gain=0.5)
    with pytest.raises(testbed.ConfigError, match=r"room\.npz \(sim\.response_file\) has other content"):
        testbed.run("capture", settings, out="run")
    assert testbed.run("capture", CAPTURE | {"sim.response_file": "renamed.npz"}, out="run")["frames_found"] == 6


def test_stored_captures_may_move_and_one_that_changed_is_named():
    for seed, name in enumerate(("stored", "other")):
        testbed.run("capture", {"capture.kind": "sounding", "capture.count": 2, "seed": seed}, out=name)
    interrupt("onebit", ONEBIT, captures="stored")
    shutil.copytree("stored", "moved")
    second = sorted(Path("other").rglob("*.sigmf-meta"))[1].relative_to("other")
    for path in (second, second.with_suffix(".sigmf-data")):
        shutil.copy("other" / path, "stored" / path)
    with pytest.raises(testbed.ConfigError, match=rf"stored \(captures\) has other content, in {second}\. Restore"):
        testbed.run("onebit", ONEBIT, captures="stored", out="run")
    assert testbed.run("onebit", ONEBIT, captures="moved", out="run")["inputs"] == {"captures": "moved"}
    assert not list(Path("run").glob(".input*"))


def test_a_changed_recording_or_model_is_refused_by_name(rng):
    sent = 0.2 * noise(rng, 4000)
    np.savez("pair.npz", x=sent, y=sent + 0.01 * noise(rng, 4000))
    interrupt("fit", FIT, recording="pair.npz")
    shutil.copy("pair.npz", "same.npz")
    np.savez("pair.npz", x=sent, y=sent + 0.1 * noise(rng, 4000))
    with pytest.raises(testbed.ConfigError, match=r"pair\.npz \(recording\) has other content"):
        testbed.run("fit", FIT, recording="pair.npz", out="run")
    testbed.run("fit", FIT, recording="same.npz", out="run")

    model = Path("run").rename("fitted") / "weights/polynomial-channel.safetensors"
    interrupt("capture", settings := CAPTURE | {"sim.model_file": model})
    shutil.copytree(Path(testbed.run("fit", FIT, recording="pair.npz")["folder"]), "fitted", dirs_exist_ok=True)
    with pytest.raises(testbed.ConfigError, match=r"channel\.safetensors \(sim\.model_file\) has other content"):
        testbed.run("capture", settings, out="run")


@pytest.mark.long
def test_changed_weights_are_refused_by_name():
    for seed, name in enumerate(("trained", "other")):
        testbed.run("train", TINY | {"training.setup": "nn-rx", "seed": seed}, out=name)
    interrupt("compare", settings := COMPARE | {"compare.setups": ["nn-rx"]}, (RunFolder, "once", 2), weights="trained")
    with pytest.raises(testbed.ConfigError, match=r"\(weights\) has other content, in weights/nn-rx\.safetensors"):
        testbed.run("compare", settings, weights="other", out="run")
    assert "nn-rx" in testbed.run("compare", settings, weights=Path("trained").rename("moved"), out="run")["setups"]


def test_a_caller_can_add_fingerprints_of_its_own():
    def resume(path):
        with ExitStack() as resources:
            fingerprints = {"plugin": file_fingerprint(Path(path))}
            folder = RunFolder(
                "check", testbed.load_config(), {"plugin": path}, Path("run"), resources, None, fingerprints
            )
            return folder.once("first", lambda: path)

    Path("ideas.py").write_text("one"), Path("copy.py").write_text("one")
    assert resume("ideas.py") == resume("copy.py") == "ideas.py"
    Path("ideas.py").write_text("two")
    with pytest.raises(testbed.ConfigError, match=r"ideas\.py \(plugin\) has other content"):
        resume("ideas.py")


def test_a_run_with_two_stations_resumes():
    interrupt("demo", settings := COMPARE | ONEBIT)
    assert testbed.run("demo", settings, out="run").keys() >= {"setups", "onebit"}


DAMAGE = {
    "empty": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "zeros": lambda data: bytes(len(data)),
    "a list": lambda data: b"[]",
    "a table": lambda data: b"{}",
    "other digits": lambda data: data.replace(b"2", b"3"),
}


def damage(path, how):
    path.write_bytes(DAMAGE[how](path.read_bytes()))


@pytest.mark.long
def test_a_comparison_goes_on_without_its_damaged_progress_files():
    expected = testbed.run("compare", COMPARE)
    interrupt("compare", COMPARE)
    files = sorted(Path("run/progress").glob("*.json"))
    for path, how in zip(files, ["other digits", "cut", "a list", "a table", "empty"], strict=False):
        damage(path, how)
    assert len(files) >= 5
    assert outcome(testbed.run("compare", COMPARE, out="run")) == outcome(expected)


@pytest.mark.parametrize("how", DAMAGE)
def test_damaged_captures_notes_and_config_are_made_again(how):
    expected = testbed.run("capture", CAPTURE, out="calm")
    interrupt("capture", CAPTURE)
    for name in ("captures/00000.sigmf-data", "captures/00001.sigmf-meta", "progress/notes.json", "config.toml"):
        damage(Path("run", name), how)
    Path("run/captures/00002.sigmf-data").unlink()
    assert outcome(testbed.run("capture", CAPTURE, out="run")) == outcome(expected)
    for path in [*Path("calm/captures").iterdir(), Path("calm/config.toml")]:
        assert Path("run", *path.parts[1:]).read_bytes() == path.read_bytes()


def test_a_damaged_description_is_a_named_error():
    interrupt("capture", CAPTURE)
    whole = (path := Path("run/run.json")).read_bytes()
    texts = [DAMAGE[how](whole) for how in DAMAGE if how != "other digits"]
    keys = ("experiment", "inputs", "versions", "plan", "fingerprints", "stations")
    texts += [json.dumps(json.loads(whole) | {key: [1]}).encode() for key in keys]
    for text in texts:
        path.write_bytes(text)
        with pytest.raises(testbed.DataError, match=r"Cannot resume the run in run: .*run\.json"):
            testbed.run("capture", CAPTURE, out="run")


def test_editing_the_runs_own_config_does_not_get_other_settings_in():
    interrupt("capture", CAPTURE, AT_THE_THIRD_CAPTURE)
    path = Path("run/config.toml")
    path.write_text(path.read_text().replace("backoff_db = 12.0", "backoff_db = 15.0"))
    with pytest.raises(testbed.ConfigError, match="cut or edited"):
        testbed.run("capture", path, out="run")
