"""How often the 95% intervals of NMSE hold the long-run value: `python benchmarks/calibration_nmse.py [SEEDS]`."""

import os

os.environ.setdefault("OMP_NUM_THREADS", "1")

import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import testbed
from testbed.experiments.bench import Bench, Inputs
from testbed.experiments.estimation import onebit
from testbed.run_files.folder import RunFolder

PRESETS = ("awgn", "office", "random-taps", "epa")
METHODS = ["ep", "bussgang-ls"]


def intervals(preset, seed, settings):
    """[method, (NMSE, low, high)] in dB, at the link's own SNR and the default number of soundings."""
    cheap = {"onebit.methods": METHODS, "onebit.snr_db": [], "onebit.pilot_counts": []}
    config = onebit.prepare(testbed.load_config(cheap | {"sim.preset": preset, "seed": seed} | settings), Inputs())
    with tempfile.TemporaryDirectory() as out, ExitStack() as resources:
        folder = RunFolder("onebit", config, {}, Path(out), resources)
        points = onebit.evaluate(Bench(config, Inputs(), folder, resources))["onebit"]["points"]
    return [[point[key] for key in ("nmse_db", "low_db", "high_db")] for point in points]


def held_by_method(preset, seeds, settings=None):
    """[seed, method]. Each seed's long-run value is the mean error of all the other seeds' soundings."""
    seeds = range(seeds) if isinstance(seeds, int) else seeds
    nmse_db, low_db, high_db = np.transpose([intervals(preset, seed, settings or {}) for seed in seeds], (2, 0, 1))
    errors = 10 ** (nmse_db / 10)
    long_run_db = 10 * np.log10((errors.sum(axis=0) - errors) / (len(errors) - 1))
    return (low_db <= long_run_db) & (long_run_db <= high_db)


def coverage(preset, seeds):
    """Intervals that held, and all intervals: one for each method and seed. `seeds` lists them, or is their number."""
    held = held_by_method(preset, seeds)
    return int(held.sum()), held.size


if __name__ == "__main__":
    for name in sys.argv[2:] or PRESETS:
        held = held_by_method(name, int(sys.argv[1]) if sys.argv[1:] else 100)
        counts = ", ".join(f"{method} {count}" for method, count in zip(METHODS, held.sum(axis=0), strict=True))
        print(f"{name}: {counts} of {len(held)}", flush=True)
