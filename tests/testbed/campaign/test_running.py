import io
import json
import os
import random
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from campaigns import CHEAP, cheap, contents, finished, rows, run_through_kills, start
from helpers import COMMAND, as_options

import testbed
from testbed.experiments import capture
from testbed.run_files.folder import read_results

quick = pytest.mark.usefixtures("no_figures")
SETTINGS = cheap({"sim.snr_db": [10, 20], "seed": list(range(10))})


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return contents(testbed.run("campaign", SETTINGS, out=tmp_path_factory.mktemp("calm"))["folder"])


@quick
def test_a_point_equals_a_run_on_its_own_and_a_repeat_does_not():
    results = testbed.run("campaign", cheap({"sim.snr_db": [10, 20]}, repeats=2), out="run")
    assert [point["settings"] for point in results["points"]] == [{"sim.snr_db": 10}, {"sim.snr_db": 20}] * 2
    assert json.loads(Path("run/results.json").read_text())["points"] == results["points"]
    testbed.run("capture", CHEAP | {"sim.snr_db": 20}, out="alone")
    alone, first, again = (
        Path(folder, "captures/00000.sigmf-data").read_bytes()
        for folder in ("alone", "run/points/00001", "run/points/00003")
    )
    assert alone == first != again
    assert list(Path("run").rglob("*.html")) == [Path("run/report.html")]


@pytest.mark.long
def test_a_killed_campaign_equals_an_undisturbed_one(undisturbed):
    assert run_through_kills(SETTINGS, 20, 2, random.Random(0))[0] < 20
    assert contents("run") == undisturbed


@quick
def test_a_kill_just_after_a_points_results_leaves_nothing_behind():
    testbed.run("campaign", cheap({}), out="run")
    before = contents("run")
    Path("run/results.json").unlink(), Path("run/points/00000/progress").mkdir()
    Path("run/points/00000/.activity.json").touch(), Path("run/points/00000/..activity.json.partial").touch()
    testbed.run("campaign", cheap({}), out="run")
    assert contents("run") == before


@pytest.mark.long
@quick
def test_one_process_holds_the_folder_and_ctrl_c_leaves_what_is_finished():
    settings = cheap({"seed": [1]}, repeats=2, interval_s=1000)
    campaign = start(settings)
    try:
        campaign.says("The next pass starts")
        with pytest.raises(testbed.ConfigError, match="Another process"):
            testbed.run("campaign", settings, out="run")
        campaign.process.send_signal(signal.SIGINT)
        assert campaign.process.wait(60) == 130
    finally:
        campaign.kill()
    assert "with --out run resumes" in campaign.log and "Traceback" not in campaign.log
    assert len(rows()) == 1 and "1 have yet to run" in Path("run/report.html").read_text()
    assert not Path("run/results.json").exists()


@quick
def test_an_interval_runs_on_through_a_restart(monkeypatch):
    settings, waits = cheap({"seed": [1, 2]}, repeats=2, interval_s=1000), []

    def interrupted(seconds):
        waits.append((seconds, len(finished())))
        if len(waits) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(time, "sleep", interrupted)
    with pytest.raises(KeyboardInterrupt):
        testbed.run("campaign", settings, out="run")
    before, later = finished(), time.time() + 600
    monkeypatch.setattr(time, "time", lambda: later)
    assert len(testbed.run("campaign", settings, out="run")["points"]) == 4
    assert waits == [(pytest.approx(1000, abs=60), 2), (pytest.approx(400, abs=60), 2)]
    assert before.items() <= finished().items()


@pytest.mark.long
def test_a_full_disk_stops_the_campaign_and_loses_nothing(undisturbed):
    Path("disk").mkdir()
    in_private = ["unshare", "--mount", "--map-root-user", "sh", "-c"]
    mount = "mount -t tmpfs -o size=500k tmpfs disk"
    if not shutil.which("unshare") or subprocess.run([*in_private, mount], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    settings = as_options(CHEAP | {f"campaign.sweep.{key}": each for key, each in SETTINGS["campaign.sweep"].items()})
    command = [*COMMAND, "campaign", "--out", "disk/run", *settings, "--set", "radio.retune=false"]
    script = f'{mount} && "$@"; status=$?; cp -a disk/run run; exit $status'
    stopped = subprocess.run([*in_private, script, "sh", *command], capture_output=True, text=True, timeout=300)
    assert stopped.returncode == 1 and "Traceback" not in stopped.stderr
    assert "No space left" in stopped.stderr and "failed" not in stopped.stderr
    assert 0 < len(before := finished()) < 20
    testbed.run("campaign", SETTINGS, out="run")
    assert before.items() <= finished().items()
    assert contents("run") == undisturbed


@quick
@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"capture.frames": 3}, r"capture\.frames was 2, and is now 3"),
        ({"campaign.sweep.seed": [1, 2]}, r"campaign\.sweep\.seed was \[1\], and is now \[1, 2\]"),
        ({"campaign.sweep": {"seed": [1], "sim.preset": ["awgn", "office"]}}, r"plan\.swept was"),
        # The default of one swept preset, but not of the other.
        ({"sim.dc_db": -25}, r"sim\.dc_db was \['off', -25\.0\]"),
    ],
)
def test_changed_settings_are_refused_by_name(changed, message):
    settings = cheap({"sim.preset": ["awgn", "office"], "seed": [1]})
    testbed.run("campaign", settings, out="run")
    with pytest.raises(testbed.ConfigError, match=message):
        testbed.run("campaign", testbed.load_config(settings, changed), out="run")


@quick
def test_a_finished_campaign_is_left_as_it_is_and_its_config_repeats_it():
    results = testbed.run("campaign", cheap({"sim.preset": ["awgn", "office"]}), out="run")
    testbed.run("campaign", "run/config.toml", out="again")
    assert contents("again") == contents("run")
    shutil.rmtree("run/points")
    assert testbed.run("campaign", "run/config.toml", out="run") == results
    assert not finished()
    with pytest.raises(testbed.ConfigError, match="never overwritten"):
        testbed.run("check", out="run")


@quick
def test_a_failed_point_is_recorded_and_retried_while_the_rest_go_on(monkeypatch):
    settings, run = cheap({"seed": [1, 2, 3]}), capture.run
    with monkeypatch.context() as faulty:
        faulty.setattr(capture, "run", lambda bench: run(bench) | {"captures": 2 // (bench.config.seed != 2)})
        results = testbed.run("campaign", settings, out="run")
    assert [point["settings"]["seed"] for point in results["points"]] == [1, 3]
    assert [(point["index"], point["error"][:17]) for point in results["failed"]] == [(1, "ZeroDivisionError")]
    assert [row["status"] for row in rows()] == ["finished", "failed", "finished"]
    assert Path("run/failed/00001/captures/00000.sigmf-meta").exists()

    before, results = finished(), testbed.run("campaign", settings, out="run")
    assert (len(results["points"]), results["failed"]) == (3, [])
    assert before.items() < finished().items()
    assert not Path("run/failed/00001").exists()


@pytest.mark.long
def test_the_command_exits_with_1_and_names_the_cause_of_a_failed_point():
    campaign = start(cheap({"sim.snr_db": [-50, 20]}))
    assert campaign.process.wait(120) == 1
    assert re.search(r"Point 0 \(sim.snr_db = -50\) failed: No frames", campaign.log)
    assert "1 of 2 points are finished. 1 failed." in campaign.log


@quick
def test_each_position_waits_for_the_user_and_keeps_their_notes(monkeypatch):
    settings = cheap({"seed": [1, 2]}, positions=["near", "far"], notes="Whips")
    monkeypatch.setattr("sys.stdin", io.StringIO("door shut\n"))
    with pytest.raises(testbed.TestbedError, match="Nobody confirmed the position 'far'"):
        testbed.run("campaign", settings, out="run")
    assert len(finished()) == 2
    monkeypatch.setattr("sys.stdin", io.StringIO("\n"))
    results = testbed.run("campaign", settings | {"campaign.notes": "It rains"}, out="run")
    assert [point["position"] for point in results["points"]] == ["near", "near", "far", "far"]
    assert [tuple(note.values()) for note in results["notes"]] == [
        (None, "Whips"),
        ("near", "door shut"),
        (None, "It rains"),
    ]


@quick
def test_soundings_at_several_positions_make_a_synthetic_array(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("\n" * 3))
    soundings = {"capture.kind": "sounding", "capture.count": 1, "radio.rx.channels": [0, 1]}
    testbed.run("campaign", cheap({}, positions=[0, 6, 12], repeats=2) | soundings, out="run")
    stacking = cheap({}, experiment="onebit") | {"onebit.reference_antenna": 0, "onebit.methods": ["bussgang-ls"]}
    testbed.run("campaign", stacking | {"onebit.snr_db": []}, captures="run", out="stacked")
    array = read_results(Path("stacked/points/00000"))["onebit"]
    assert (array["synthetic_array"], array["antennas"], array["draws"]) == (True, 4, 2)


def test_an_enter_from_before_the_pause_does_not_end_it():
    keyboard, terminal = os.openpty()
    os.write(keyboard, b"too early\n")
    script = "from testbed.campaign.pauses import ask_for_position; print(ask_for_position('far'))"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([COMMAND[0], "-c", script], stdin=terminal, **pipes) as process:
        assert "press Enter" in process.stderr.readline()
        os.write(keyboard, b"moved\n")
        assert process.stdout.read() == "moved\n"
    os.close(keyboard)
    os.close(terminal)


@quick
def test_points_can_take_stored_captures():
    testbed.run("capture", {"capture.kind": "sounding", "capture.count": 1}, out="stored")
    settings = cheap({"onebit.pilot_symbols": [4, 20]}, experiment="onebit")
    settings |= {"onebit.methods": ["bussgang-ls", "blmmse"], "onebit.snr_db": [], "onebit.pilot_counts": []}
    few, many = testbed.run("campaign", settings, captures="stored", out="run")["points"]
    assert many["results"]["nmse_db"]["bussgang-ls"] < few["results"]["nmse_db"]["bussgang-ls"] - 1
    assert not list(Path("run").rglob("*.sigmf-data"))
    assert [row["told_the_prior"] for row in rows()] == ["False", "True"] * 2
    assert [row["lost_draws"] for row in rows()] == ["0"] * 4
    assert "blmmse (told the prior)" in Path("run/report.html").read_text()
    with pytest.raises(testbed.ConfigError, match="capture takes no input"):
        testbed.run("campaign", cheap({}), captures="stored")
