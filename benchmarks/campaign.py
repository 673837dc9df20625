"""What a campaign adds to its points: planning, bookkeeping, resuming and the report."""

import os
import tempfile
import time
from pathlib import Path

import testbed
from testbed.campaign.running import dry_run
from testbed.run_files.progress import console

CHEAP = {"campaign.experiment": "capture", "capture.count": 1, "capture.frames": 2, "radio.retune": False}


def sweep(points):
    return CHEAP | {"campaign.sweep": {"sim.snr_db": [10, 15, 20, 25, 30], "seed": range(points // 5)}}


def show(name, action, *arguments, **options):
    started = time.perf_counter()
    action(*arguments, **options)
    print(f"| {name} | {time.perf_counter() - started:.3g} s |", flush=True)


if __name__ == "__main__":
    console.quiet = True
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        testbed.run("campaign", sweep(5))
        print("| Work | Time |\n|---|---|")
        for points in (10, 2000):
            show(f"Run {points} points", testbed.run, "campaign", sweep(points), out=str(points))
            Path(str(points), "results.json").unlink()
            show(f"Resume after {points} points", testbed.run, "campaign", sweep(points), out=str(points))
        for points in (10, 2000, 100_000):
            show(f"Check {points} points", dry_run, testbed.load_config(sweep(points)), {}, None)
