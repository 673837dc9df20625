"""How often the 95% intervals of required SNR, gain and NMSE hold the long-run value. See docs/measurement.md."""

import os

os.environ.setdefault("OMP_NUM_THREADS", "1")

import argparse
import hashlib
import json
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from scipy.special import logit

import testbed
from testbed.captures.files import write_json
from testbed.experiments.bench import Bench, Inputs
from testbed.experiments.comparison.compare import evaluate
from testbed.experiments.training.checks import untrained
from testbed.models.statistics import TARGET_BLOCK_ERROR_RATE
from testbed.run_files.folder import RunFolder
from testbed.run_files.progress import console

ROOT = Path(__file__).resolve().parents[1]
NAMES = ["qam", "qam-csi"]
LEAST_EACH, LEAST_POOLED = 0.87, 0.93
# Short codewords and a plain decoder make a block cheap. Fewer of them make the intervals' task harder, not easier.
CHEAP = {
    "code.length": 648,
    "frame.payload_symbols": 7,
    "autoencoder.iterations": 12,
    "autoencoder.idd": False,
    "autoencoder.refine": False,
    "compare.precision": 0.25,
}
# Each preset's sizes and coarse grid. So few captures on epa bound a crossing only with a point far above it.
PRESETS = {
    "awgn": ({"compare.blocks": 800}, [6.0, 7.0, 8.0, 9.0]),
    "office": ({"compare.blocks": 800}, [7.5, 9.0, 10.5]),
    "random-taps": ({"compare.blocks": 1200}, [12.0, 16.0, 20.0, 26.0]),
    "epa": ({"compare.blocks": 1200, "compare.frames_per_capture": 2, "sim.snr_db": 40}, [9.0, 19.0, 35.0]),
}
GRIDS = ("default", "coarse")


def compared(preset, grid, seed, full=False):
    """What `compare` reports of the two setups, without its diagnosis, BMI and report."""
    small, coarse = PRESETS[preset]
    sizes = {key: value for key, value in (CHEAP | small).items() if not full or key.startswith("sim.")}
    settings = {"sim.preset": preset, "seed": seed, "compare.setups": NAMES} | sizes
    config = testbed.load_config(settings | ({"compare.snr_db": coarse} if grid == "coarse" else {}))
    with tempfile.TemporaryDirectory() as out, ExitStack() as resources:
        bench = Bench(config, Inputs(), RunFolder("compare", config, {}, Path(out), resources), resources)
        return evaluate(bench, {name: untrained(config, name) for name in NAMES})["setups"]


def long_run_db(curves):
    """The crossing of all runs' counts together, by a weighted parabola through the log odds near the target."""
    points = defaultdict(list)
    for row in (row for curve in curves for row in curve):
        points[row["asked_snr_db"]].append([row["snr_db"] * row["blocks"], row["block_errors"], row["blocks"]])
    snr_sums, errors, blocks = np.transpose([np.sum(rows, axis=0) for rows in points.values()])
    odds = logit((errors + 0.5) / (blocks + 1)) - logit(TARGET_BLOCK_ERROR_RATE)
    near = np.argsort(np.abs(odds))[: max(3, np.count_nonzero(np.abs(odds) < 2.5))]
    snr_db = snr_sums[near] / blocks[near]
    fit = np.polynomial.Polynomial.fit(snr_db, odds[near], 2 if near.size > 3 else 1, w=np.sqrt(errors[near] + 0.5))
    return float(min(fit.roots().real, key=lambda root: abs(root - snr_db[0])))


def coverages(runs):
    """From each grid's runs, rows of grid, figure, long-run value, and the intervals. None counts as a miss."""
    truths = {name: long_run_db([run[name]["curve"] for each in runs.values() for run in each]) for name in NAMES}
    for grid, each in runs.items():
        for name in NAMES:
            yield grid, f"{name} needs", truths[name], [run[name]["required_snr_interval_db"] for run in each]
        gains = [run["qam-csi"]["gain_over"].get("qam", {}).get("interval_db") for run in each]
        yield grid, "gain", truths["qam"] - truths["qam-csi"], gains


def held_by(intervals, truth):
    return sum(bool(interval and interval[0] <= truth <= interval[1]) for interval in intervals)


def _result(job):
    """Stored as soon as it is known, so that a calibration that was stopped goes on from there."""
    folder, full, preset, grid, seed = job
    path, console.quiet = folder / f"{preset}-{grid}-{seed}.json", True
    if not path.exists() and grid == "nmse":
        import calibration_nmse

        write_json(path, calibration_nmse.coverage(preset, seed))
    elif not path.exists():
        write_json(path, compared(preset, grid, seed, full))
    return json.loads(path.read_bytes())


def _folder(full):
    """Named after the code, so that stored runs never vouch for a later version."""
    files = [each for top in ("captures", "radio", "models", "testbed") for each in (ROOT / top).rglob("*.py")]
    code = b"".join(path.read_bytes() for path in sorted([*files, *(ROOT / "benchmarks").glob("calibration*.py")]))
    return Path("runs") / f"calibration-{hashlib.sha256(code).hexdigest()[:8]}{'-full' * full}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--presets", nargs="+", choices=list(PRESETS), default=list(PRESETS))
    parser.add_argument("--parts", nargs="+", choices=[*GRIDS, "nmse"], default=[*GRIDS, "nmse"])
    parser.add_argument("--full", action="store_true", help="use compare's own defaults, which takes many hours")
    parser.add_argument("--workers", type=int, help="by default, one for each core")
    parser.add_argument("--out", type=Path, help="the folder of stored runs; by default it follows the code")
    options = parser.parse_args()
    folder, seeds = options.out or _folder(options.full), options.seeds
    grids, counts = [grid for grid in GRIDS if grid in options.parts], []
    jobs = [(preset, "nmse", seeds) for preset in options.presets if "nmse" in options.parts]
    jobs += [(preset, grid, seed) for seed in range(seeds) for preset in options.presets for grid in grids]
    print(f"{len(jobs)} runs, stored in {folder}", flush=True)
    with ProcessPoolExecutor(options.workers) as pool:
        results = dict(zip(jobs, pool.map(_result, [(folder, options.full, *job) for job in jobs]), strict=True))

    for preset in options.presets:
        runs = {grid: [results[preset, grid, seed] for seed in range(seeds)] for grid in grids}
        for grid, figure, truth, intervals in coverages(runs) if runs else ():
            counts.append((held := held_by(intervals, truth), seeds))
            widths = [high - low for low, high in filter(None, intervals)]
            print(
                f"{preset:12}{grid:8}{figure:14}{truth:6.2f} dB: held {held} of {seeds}, "
                f"{seeds - len(widths)} without an interval, median width {np.median(widths or [np.inf]):.2f} dB"
            )
        if nmse := results.get((preset, "nmse", seeds)):
            counts.append(nmse)
            print(f"{preset:12}NMSE: held {nmse[0]} of {nmse[1]}")
    held, total = np.transpose(counts)
    least, pooled = min(held / total), held.sum() / total.sum()
    print(f"Least: {least:.1%} (needs {LEAST_EACH:.0%}). Pooled: {pooled:.1%} (needs {LEAST_POOLED:.0%}).")
    return least < LEAST_EACH or pooled < LEAST_POOLED


if __name__ == "__main__":
    sys.exit(int(main()))
