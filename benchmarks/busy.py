"""As many `onebit` runs at once as there are cores, against one alone on one core: `python benchmarks/busy.py`.

The runs get no thread settings from the environment.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time

SMALL = {
    "onebit.draws": 2,
    "onebit.snr_db": [],
    "onebit.pilot_counts": [],
    "onebit.networks.stage_one_steps": 100,
    "onebit.networks.stage_two_steps": 100,
}
COMMAND = [sys.executable, "-m", "testbed", "onebit", *(f"--set={key}={value}" for key, value in SMALL.items())]


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(name, cores, environment):
    """One run for each of the cores, all free to use any of them."""
    os.sched_setaffinity(0, cores)
    started, used = time.perf_counter(), cpu_seconds()
    with tempfile.TemporaryDirectory() as folder:
        runs = [subprocess.Popen(COMMAND, cwd=folder, env=environment, stdout=subprocess.DEVNULL) for _ in cores]
        statuses = [run.wait() for run in runs]
    if any(statuses):
        sys.exit("A run failed.")
    print(
        f"| {name} | {time.perf_counter() - started:.1f} s | {(cpu_seconds() - used) / len(cores):.1f} s |", flush=True
    )


if __name__ == "__main__":
    cores = os.sched_getaffinity(0)
    plain = {key: value for key, value in os.environ.items() if not key.endswith("_NUM_THREADS")}
    print("| Runs | Until all have ended | CPU time of each |\n|---|---|---|")
    measure("One, on one core", {min(cores)}, plain)
    measure(f"{len(cores)} at once", cores, plain)
