"""Whole commands beside an earlier commit, on all cores: `python benchmarks/releases.py [COMMIT [COMMAND]...]`.

Each side runs `check` first, so that neither is timed while it compiles.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
FORMAT_VERSION_1 = "f8c078a"
COUNTING = ["compare", "--set", 'compare={setups=["qam-csi"], snr_db=[7.5], precision=0, blocks=100000}']
# Both sides get the same soundings and points.
OPTIONS = {"demo": ["--set", "onebit={draws=4, snr_db=[-10, 5]}"]}


def seconds(source, *words):
    environment = {key: value for key, value in os.environ.items() if not key.endswith("_NUM_THREADS")}
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        command = [sys.executable, "-m", "testbed", *words]
        subprocess.run(
            command, cwd=folder, env=environment | {"PYTHONPATH": str(source)}, capture_output=True, check=True
        )
        return time.perf_counter() - started


if __name__ == "__main__":
    commit, *commands = sys.argv[1:] or [FORMAT_VERSION_1]
    with tempfile.TemporaryDirectory() as earlier:
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=True).stdout
        subprocess.run(["tar", "-x", "-C", earlier], input=archive, check=True)
        for source in (earlier, ROOT):
            seconds(source, "check")
        print(f"| Command | {commit} | Now | Ratio |\n|---|---|---|---|")
        for command in commands or ["onebit", "compare", "demo"]:
            then, now = (seconds(source, command, *OPTIONS.get(command, [])) for source in (earlier, ROOT))
            print(f"| `{command}` | {then:.0f} s | {now:.0f} s | {then / now:.1f} |", flush=True)
    cores = len(os.sched_getaffinity(0))
    alone, together = (seconds(ROOT, *COUNTING, "--set", f"workers={count}") for count in (1, cores))
    print(f"Counting 100,000 blocks: {alone:.1f} s with one worker, {together:.1f} s with {cores}")
