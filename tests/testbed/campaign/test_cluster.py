import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from campaigns import cheap, contents, finished
from emulators.world import eventually
from hosts import free_address

import testbed
from testbed.campaign import cluster

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.usefixtures("no_figures")
ON_LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}


@pytest.mark.long
def test_a_cluster_that_loses_a_worker_gives_the_serial_results():
    settings = cheap({"sim.snr_db": [10, -50, 20], "seed": list(range(6))}) | {"capture.count": 6}
    expected = testbed.run("campaign", settings, out="serial")
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=2, **ON_LOOPBACK) as local,
        distributed.Client(local) as client,
        ThreadPoolExecutor() as background,
    ):
        workers = client.run(os.getpid)
        address = {"campaign.scheduler": local.scheduler_address}
        running = background.submit(testbed.run, "campaign", settings | address, out="run")
        eventually(lambda: len(finished()) >= 2 or running.done())
        busy = next(worker for worker, tasks in client.processing().items() if tasks)
        os.kill(workers[busy], signal.SIGKILL)
        assert len(before := finished()) < 12
        results = running.result(120)
    assert len(results["points"]) == 12 and results["failed"] == expected["failed"] != []
    assert before.items() <= finished().items()
    assert contents("run") == contents("serial")


def test_a_scheduler_that_goes_away_stops_the_campaign_which_resumes_without_it():
    settings = cheap({"seed": [1, 2]})
    with ThreadPoolExecutor() as background:
        with distributed.LocalCluster(n_workers=0, **ON_LOOPBACK) as local:
            address = {"campaign.scheduler": local.scheduler_address}
            running = background.submit(testbed.run, "campaign", settings | address, out="run")
            eventually(lambda: local.scheduler.tasks or running.done())
        with pytest.raises(testbed.TestbedError, match="Check that the scheduler is running"):
            running.result(120)
    assert len(testbed.run("campaign", settings, out="run")["points"]) == 2


def test_an_absent_scheduler_or_dask_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_TIMEOUT_S", 0.2)
    for address in (free_address(), "pigeon://127.0.0.1:1"):
        with pytest.raises(testbed.ConfigError, match="Cannot reach a Dask scheduler"):
            testbed.run("campaign", cheap({}, scheduler=address), out="run")
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(testbed.ConfigError, match=r"ota-testbed\[cluster\]"):
        testbed.run("campaign", cheap({}, scheduler=free_address()), out="run")
    assert not Path("run/points").exists()
