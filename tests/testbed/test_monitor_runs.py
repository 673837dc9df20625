"""Following run folders, which the monitor may only read."""

import os
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from campaigns import cheap
from emulators.world import eventually
from helpers import ROOT, TINY

import testbed
from testbed.campaign import pauses
from testbed.experiments.training import loop
from testbed.monitor import runs
from testbed.monitor.runs import RunView
from testbed.run_files.progress import ACTIVITY_FILE, reporting_to, track

STORED = ROOT / "tests/stored/v1"


@pytest.mark.long
def test_a_run_is_followed_while_it_holds_its_lock_and_to_its_end(monkeypatch):
    seen, save = [], loop.save_checkpoint
    Path("run").mkdir()
    view = RunView(Path("run"))
    assert view.state({})["status"] == "waiting"
    monkeypatch.setattr(loop, "save_checkpoint", lambda *each: (save(*each), seen.append(view.state({}))))
    history = testbed.run("train", TINY | {"output.checkpoint_s": 0}, out="run")["setups"]["rl"]["history"]

    assert {state["shown"]["status"] for state in seen} == {"running"}
    counts = [sum(len(curve["rows"]) for curve in state["shown"]["curves"]) for state in seen]
    assert counts == sorted(counts)
    assert len(set(counts)) > 3
    finished = view.state({})["shown"]
    for shown in (seen[-1]["shown"], finished):
        # The curve that follows the annealing gives way to one at a single SNR, beside its baseline.
        assert {curve["figure"]: (curve["rows"], curve["baseline"]) for curve in shown["curves"]} == {
            "rl/white_noise_bmi": (history["rl/white_noise_bmi"], history["rl/white_noise_baseline_bmi"]),
            "tuning/bmi": (history["tuning/bmi"], history["tuning/baseline_bmi"]),
        }
    assert (finished["status"], finished["tables"][0]["title"]) == ("finished", "Autoencoder")
    assert not Path("run", ACTIVITY_FILE).exists()


def test_progress_counts_from_where_a_resumed_loop_began():
    shutil.copy(STORED / "run.json", "run.json")
    view = RunView(Path())
    with reporting_to(Path()):
        for step in track(range(40, 100), "Recording"):
            if step == 42:
                eventually(lambda: [task["done"] for task in view.state({})["shown"]["tasks"]] == [42])
                assert view.state({})["shown"]["tasks"][0]["total"] == 100
    assert view.state({})["shown"]["status"] == "stopped"


def test_a_campaign_shows_its_planned_total_and_at_the_end_its_points():
    testbed.run("campaign", cheap({}), out="run")
    state = RunView(Path("run")).state({})
    assert (state["planned"], state["shown"]["tables"][0]["title"]) == (1, "Points of capture")
    Path("run/results.json").unlink()
    state = RunView(Path("run")).state({})
    assert (state["planned"], state["shown"]["name"]) == (1, ".")
    assert state["shown"]["status"] == "stopped"


def test_a_campaign_that_rests_says_so_with_its_progress(monkeypatch):
    seen = []

    def sleep(seconds):
        eventually(lambda: RunView(Path("run")).state({})["shown"]["status"] == "resting")
        seen.extend(RunView(Path("run")).state({})["shown"]["tasks"])

    monkeypatch.setattr(pauses, "time", SimpleNamespace(time=time.time, sleep=sleep))
    testbed.run("campaign", cheap({}) | {"campaign.repeats": 2, "campaign.interval_s": 200}, out="run")
    assert [(task["done"], task["total"]) for task in seen] == [(1, 2), (0, 0)]
    assert 150 < seen[1]["remaining_s"] <= 200


def test_failures_are_shown_with_their_cause_until_the_run_starts_again():
    dead = {"sim.snr_db": -40, "capture.count": 1, "capture.frames": 2}
    with pytest.raises(testbed.RadioError):
        testbed.run("capture", dead, out="runs/capture")
    testbed.run("check", dead, out="runs/check")
    testbed.run("campaign", cheap({"sim.snr_db": [30, -40]}), out="runs/campaign")
    view = RunView(Path("runs"))
    shown = {name: view.state({"run": name})["shown"] for name in ("capture", "check", "campaign")}
    assert {each["status"] for each in shown.values()} == {"failed"}
    assert "No frames" in shown["capture"]["cause"]
    assert shown["campaign"]["cause"].startswith("1 of 2 points failed")
    assert view.state({})["shown"]["name"] == "campaign"
    assert view.report({"run": "check"}) == Path("runs/check/report.html").read_bytes()
    assert view.report({"run": "../runs/check"}) is None
    with reporting_to(Path("runs/capture")):
        pass
    assert view.state({})["shown"]["name"] == "capture"
    assert view.state({})["shown"]["status"] == "stopped"


def test_a_killed_run_stays_in_view_although_another_finished_after_its_last_heartbeat():
    for name in ("killed", "later"):
        shutil.copytree(STORED, Path("runs", name))
    Path("runs/killed/results.json").rename(heartbeat := Path("runs/killed", ACTIVITY_FILE))
    for path, age_s in ((heartbeat, 60), (heartbeat.parent, 60), ("runs/later/results.json", 59)):
        os.utime(path, (time.time() - age_s,) * 2)
    shown = RunView(Path("runs")).state({})["shown"]
    assert (shown["name"], shown["status"]) == ("killed", "stopped")


def test_nested_runs_are_found_told_apart_and_left_untouched():
    names = ["points/0", "points/1", "points/more/2", "points/more/3"]
    for name in names:
        shutil.copytree(STORED, Path("campaign", name))
    shutil.copy(STORED / "run.json", "campaign/run.json")
    for name in names[1:3]:
        Path("campaign", name, "results.json").unlink()
        Path("campaign", name, ACTIVITY_FILE).write_text("[]")
    os.utime(Path("campaign", names[2], ACTIVITY_FILE), (0, 0))
    Path("campaign/points/loop").symlink_to("..")

    def listing():
        return {path: path.lstat().st_mtime_ns for path in Path("campaign").rglob("*")}

    before, view = listing(), RunView(Path("campaign"))
    statuses = {run["name"]: run["status"] for run in view.state({})["runs"]}
    assert statuses == dict(zip([".", *names], ["stopped", "finished", "running", "stopped", "finished"], strict=True))
    assert view.state({})["shown"]["name"] == view.state({"run": "../.."})["shown"]["name"] == "points/1"
    assert view.state({"run": "points/0"})["shown"]["curves"]
    assert listing() == before


@pytest.mark.parametrize("content", [b"", b"[1]", b'{"format_version": 1}', b"\xff" * 9, b"[" * 10**5], ids=len)
@pytest.mark.parametrize("name", ["results.json", "progress/rl.checkpoint"])
def test_a_damaged_file_is_named(name, content):
    Path("progress").mkdir()
    shutil.copy(STORED / "run.json", "run.json")
    Path(name).write_bytes(content)
    assert "Cannot read this run" in RunView(Path()).state({})["shown"]["problem"]


def test_a_folder_that_is_too_wide_is_refused(monkeypatch):
    monkeypatch.setattr(runs, "MAX_FOLDERS", 2)
    Path("a/b/c").mkdir(parents=True)
    with pytest.raises(testbed.DataError, match="over 2 folders"):
        RunView(Path())
