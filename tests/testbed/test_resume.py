from pathlib import Path

import pytest
from filelock import FileLock
from helpers import TINY, outcome

import testbed
from testbed.experiments.training import loop
from testbed.radio.station import LocalStation

SETTINGS = TINY | {"output.checkpoint_s": 0, "channel_model.captures": 2, "compare.snr_db": [7.0, 9.0]}


class Killed(BaseException):
    pass


def fail_every(monkeypatch, owner, name, period):
    original, calls = getattr(owner, name), []

    def sometimes(*arguments):
        calls.append(arguments)
        if len(calls) % period == 0:
            raise Killed
        return original(*arguments)

    monkeypatch.setattr(owner, name, sometimes)
    return calls


def run_to_the_end(experiment, settings):
    for kills in range(100):
        try:
            return testbed.run(experiment, settings, out="run"), kills
        except Killed:
            continue
    pytest.fail("the run makes no progress")


@pytest.mark.parametrize(("setup", "demapper"), [("rl", "likelihood"), ("wgan", "prior-fed")])
@pytest.mark.long
def test_a_training_killed_at_every_other_step_ends_as_if_undisturbed(setup, demapper, monkeypatch):
    settings = SETTINGS | {
        "training.setup": setup,
        "autoencoder.demapper": demapper,
        "training.tx_updates": 6,
        "training.lag": 1,
        "training.rounds": 2,
    }
    expected = testbed.run("train", settings)
    fail_every(monkeypatch, loop, "save_checkpoint", 2)
    results, kills = run_to_the_end("train", settings)
    assert kills >= 6
    assert outcome(results) == outcome(expected)
    assert not Path("run/progress").exists()


@pytest.mark.parametrize(("experiment", "period"), [("compare", 35), ("capture", 3), ("onebit", 4), ("fit", 2)])
@pytest.mark.long
def test_other_experiments_resume_without_measuring_what_they_kept(experiment, period, monkeypatch):
    settings = SETTINGS | {"compare.setups": ["qam", "rl"], "capture.count": 5}
    expected = testbed.run(experiment, settings)
    calls = fail_every(monkeypatch, LocalStation, "measure", period)
    results, kills = run_to_the_end(experiment, settings)
    assert kills
    assert outcome(results) == outcome(expected)
    assert experiment != "capture" or len(calls) == 5 + kills


def test_changed_settings_are_refused_by_name_and_a_folder_has_one_owner(monkeypatch):
    fail_every(monkeypatch, LocalStation, "measure", 3)
    with pytest.raises(Killed):
        testbed.run("capture", out="run")
    with pytest.raises(testbed.ConfigError, match=r"sim\.snr_db was 30\.0, and is now 10\.0"):
        testbed.run("capture", {"sim.snr_db": 10}, out="run")
    with pytest.raises(testbed.ConfigError, match="experiment was 'capture'"):
        testbed.run("check", out="run")
    with FileLock("run/.lock"), pytest.raises(testbed.ConfigError, match="Another process"):
        testbed.run("capture", out="run")
