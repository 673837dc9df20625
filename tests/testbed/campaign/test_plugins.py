"""`--plugin` in campaigns, on this computer and on a cluster's workers."""

import json
from pathlib import Path

import pytest
from helpers import as_options, cli

PLUGIN = "import testbed\ntestbed.register_setup('own', testbed.qam(4) * {})\n"
CAMPAIGN = {
    "campaign.experiment": "train",
    "training.setup": "own",
    "campaign.sweep.seed": [1, 2],
    "sim.preset": "awgn",
}


@pytest.mark.long
def test_workers_run_the_plugin_and_a_changed_one_is_refused():
    distributed = pytest.importorskip("distributed")
    Path("ideas.py").write_text(PLUGIN.format("1j"))
    assert "--plugin" in cli("campaign", *as_options(CAMPAIGN), "--dry-run").stderr
    command = ["campaign", "--plugin", "ideas.py", *as_options(CAMPAIGN), "--out", "run"]
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **loopback) as cluster:
        done = cli(*command, "--scheduler", cluster.scheduler_address)
    assert done.returncode == 0, done.stderr
    assert json.loads(Path("run/points/00001/results.json").read_text())["constellation"][0] == pytest.approx(
        [0.949, -0.949], abs=1e-3
    )
    Path("ideas.py").write_text(PLUGIN.format("-1"))
    assert "ideas.py (--plugin 1) has other content" in cli(*command).stderr
    assert "needs a Python file" in cli("check", "--plugin", "absent.py").stderr
