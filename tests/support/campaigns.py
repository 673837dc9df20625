"""Cheap campaigns, and ways to disturb them.

As a script: a 200-point campaign is killed 20 times at random, and must equal an undisturbed one.
"""

import csv
import hashlib
import json
import os
import random
import signal
import tempfile
import time
from pathlib import Path

from emulators.world import eventually
from hosts import Process

import testbed

CHEAP = {"campaign.experiment": "capture", "capture.count": 2, "capture.frames": 2, "radio.retune": False}


def cheap(sweep, **campaign):
    return CHEAP | {"campaign.sweep": sweep} | {f"campaign.{key}": value for key, value in campaign.items()}


def start(settings, out="run"):
    return Process("campaign", ["campaign", "--out", out], settings)


def finished(out="run"):
    """When each finished point's results were written. A point that ran again would have a new time."""
    return {path.parent.name: path.stat().st_mtime_ns for path in Path(out).glob("points/*/results.json")}


def rows(out="run"):
    with Path(out, "points.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def contents(out):
    """Every file, with its content unless that holds a time, a path or the scheduler."""
    files = {}
    for path in sorted(Path(out).rglob("*")):
        name = str(path.relative_to(out))
        if path.name in ("results.json", "run.json"):
            files[name] = json.loads(path.read_bytes()) | {"started_utc": None}
        elif path.is_dir() or path.name in (".lock", "report.html", "config.toml") or path.suffix == ".pdf":
            files[name] = None
        else:
            files[name] = hashlib.sha256(path.read_bytes()).hexdigest()
    return files


def run_through_kills(settings, points, kills, rng):
    """Returns how many points were finished at each kill."""
    campaign, seen, counts = start(settings), {}, []
    try:
        for left in range(kills, 0, -1):
            goal = len(seen) + rng.randint(1, max(1, 3 * (points - len(seen)) // (2 * left + 2)))
            eventually(lambda goal=goal: len(finished()) >= goal or campaign.process.poll() is not None)
            time.sleep(rng.uniform(0, 0.03))
            campaign.kill()
            assert campaign.process.returncode == -signal.SIGKILL, campaign.log
            earlier, seen = seen, finished()
            assert earlier.items() <= seen.items(), "a finished point was lost or repeated"
            counts.append(len(seen))
            campaign.start()
        assert campaign.process.wait(300) == 0, campaign.log
    finally:
        campaign.kill()
    assert seen.items() <= finished().items()
    return counts


if __name__ == "__main__":
    sweep = {"autoencoder.bits_per_symbol": [2, 4], "sim.snr_db": [5, 10, 15, 20, 25], "seed": list(range(10))}
    settings = cheap(sweep, repeats=2) | {"capture.count": 4}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        print("Points finished at each kill:", *run_through_kills(settings, 200, 20, random.Random()))
        assert len(testbed.run("campaign", settings, out="calm")["points"]) == 200
        assert contents("run") == contents("calm")
        print(f"After 20 kills, all {len(contents('run'))} files and folders equal those of an undisturbed campaign.")
