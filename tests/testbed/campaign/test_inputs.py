"""All points of a campaign have the inputs that it began with, and its own files may be damaged."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from campaigns import cheap, finished
from interruptions import at_call, interrupt

import testbed
from testbed.run_files.folder import RunFolder

pytestmark = pytest.mark.usefixtures("no_figures")


def write_response(path, gain):
    np.savez(path, H=gain ** np.linspace(0, 1, 64) + 0j, subcarrier_spacing_hz=31250.0)


def test_a_file_that_changes_between_two_points_stops_the_campaign(monkeypatch):
    write_response("room.npz", 1.0)
    shutil.copy("room.npz", "kept.npz")
    settings = cheap({"seed": [1, 2]}) | {"sim.response_file": "room.npz"}
    at_call(monkeypatch, RunFolder, "finish", 1, lambda: write_response("room.npz", 0.5))
    for _ in ("while it runs", "when it is resumed"):
        with pytest.raises(testbed.ConfigError, match=r"room\.npz \(sim\.response_file\) has other content"):
            testbed.run("campaign", settings, out="run")
    assert list(before := finished()) == ["00000"] and not Path("run/failed").exists()
    assert len(testbed.run("campaign", settings | {"sim.response_file": "kept.npz"}, out="run")["points"]) == 2
    assert before.items() < finished().items()


def test_swept_files_may_move_but_not_change_places():
    write_response("a.npz", 1.0), write_response("b.npz", 0.5)
    interrupt("campaign", cheap({"sim.response_file": ["a.npz", "b.npz"]}), (RunFolder, "finish", 2))
    with pytest.raises(testbed.ConfigError, match=r"b\.npz \(sim\.response_file\) has other content; a\.npz"):
        testbed.run("campaign", cheap({"sim.response_file": ["b.npz", "a.npz"]}), out="run")
    Path("moved").mkdir()
    moved = [shutil.move(name, "moved") for name in ("a.npz", "b.npz")]
    results = testbed.run("campaign", cheap({"sim.response_file": moved}), out="run")
    assert (len(results["points"]), results["failed"]) == (2, [])


@pytest.mark.parametrize("text", ["", '{"format_version": 1}'])
def test_damaged_results_are_rebuilt_from_the_points(text):
    expected, before = testbed.run("campaign", cheap({"seed": [1, 2]}), out="run"), finished()
    Path("run/results.json").write_text(text)
    assert testbed.run("campaign", cheap({"seed": [1, 2]}), out="run") == expected
    assert finished() == before


@pytest.mark.parametrize("name", ["run.json", "notes.json", "points/00000/results.json"])
def test_other_damaged_files_are_named(name):
    interrupt("campaign", settings := cheap({"seed": [1, 2]}, notes="Whips"), (RunFolder, "finish", 2))
    for text in ("", '[{"te', "[1]", '{"format_version": 1}'):
        Path("run", name).write_text(text)
        with pytest.raises(testbed.DataError, match=name):
            testbed.run("campaign", settings, out="run")


def test_a_point_with_a_damaged_description_fails_by_name_and_is_then_run_afresh():
    interrupt("campaign", settings := cheap({"seed": [1, 2]}), (RunFolder, "finish", 1))
    Path("run/points/00000/run.json").write_text("")
    assert "run.json" in testbed.run("campaign", settings, out="run")["failed"][0]["error"]
    assert len(testbed.run("campaign", settings, out="run")["points"]) == 2
