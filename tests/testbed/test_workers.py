"""Work on several cores gives what one core gives, and ends with the run."""

import multiprocessing
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from emulators.world import eventually
from helpers import COMMAND, TINY, as_options, outcome

import testbed
from testbed.experiments.workers import each_of, worker_count
from testbed.run_files.progress import say

pytestmark = pytest.mark.usefixtures("no_report")

RUNS = {
    "compare": TINY | {"compare.setups": ["qam", "qam-csi", "nn-rx", "rl"], "compare.blocks": 300},
    "uplink": {"uplink.receivers": ["lmmse"], "compare.snr_db": [3.0], "compare.blocks": 128, "sim.preset": "epa"},
    "onebit": TINY | {"onebit.methods": ["ep", "two-stage"], "onebit.draws": 3},
}


@pytest.mark.long
@pytest.mark.parametrize("command", RUNS)
def test_results_do_not_depend_on_the_number_of_workers(command, monkeypatch):
    monkeypatch.setattr("testbed.experiments.counting.turns._ALONE_S", 0)
    monkeypatch.setattr("testbed.experiments.training.train.SCORING_CAPTURES", 1)
    runs = [testbed.run(command, RUNS[command] | {"workers": count}) for count in (1, 3)]
    assert outcome(runs[0]) == outcome(runs[1])
    assert files_of(runs[0]) == files_of(runs[1]) != {}
    assert not multiprocessing.active_children()


def files_of(run):
    return {path.name: path.read_bytes() for path in Path(run["folder"]).rglob("*.s[ai][fg]*")}


def test_own_code_stays_in_this_process_unless_workers_are_asked_for(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    counts = [worker_count(testbed.load_config(each), own) for each in ({}, {"workers": 3}) for own in (False, True)]
    assert counts == [4, 1, 3, 3]


def test_a_workers_words_and_errors_reach_the_user(capsys):
    def work(number):
        say(f"job {number}")
        if number:
            raise testbed.DataError("the cause")

    with pytest.raises(testbed.DataError, match="the cause"), each_of(work, [0, 1], 2) as results:
        [result() for result in results]
    assert sorted(capsys.readouterr().err.splitlines()) == ["job 0", "job 1"]


def test_a_killed_worker_is_named():
    with (
        pytest.raises(testbed.ConfigError, match="Lower the setting `workers`"),
        each_of(os._exit, [1, 1], 2) as results,
    ):
        results[0]()


def children_of(process):
    return [
        int(pid) for path in Path(f"/proc/{process.pid}/task").glob("*/children") for pid in path.read_text().split()
    ]


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


@pytest.mark.long
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_the_run(ending):
    settings = {"workers": 2, "compare.setups": ["qam-csi"], "compare.snr_db": [12.0], "compare.blocks": 10**8}
    with subprocess.Popen([*COMMAND, "compare", *as_options(settings)]) as process:
        try:
            assert eventually(lambda: len(children_of(process)) == 2)
            workers = children_of(process)
            time.sleep(0.2)
        finally:
            process.send_signal(ending)
    assert eventually(lambda: not any(map(is_alive, workers)))
