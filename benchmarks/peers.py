"""Each job beside Sionna's, on one thread: `python benchmarks/peers.py [JOB]...`.

Every measurement is a process of its own, so that its peak memory is its own. Sionna gets the batch size that
suits it best. A rate is the best of several repeats.
"""

import ctypes
import json
import os
import re
import subprocess
import sys
import timeit
from pathlib import Path

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

# Name: description, unit, and the job of Sionna's that it is set against.
JOBS = {
    "decode": ("`LdpcCode.decode`, 40 iterations", "Mbit/s", "decode"),
    "decode_early": ("The same, stopping early at 2 dB", "Mbit/s", "decode"),
    "decode_one": ("The same, one word at a time", "Mbit/s", "decode_one"),
    "idd": ("IDD with a learned demapper, at block error rate 0.01", "Mbit/s", "idd"),
    "equalise": ("Raw samples to equalised symbols", "MS/s", "equalise"),
    "receive": ("Raw samples to bits, learned points, 1 dB above threshold", "MS/s", None),
    "simulate": ("Simulator, `office`", "MS/s", None),
    "train": ("Training to a BMI of 2.315 on AWGN", "a minute", "train"),
    "train_again": ("The same; Sionna with its exact demapper and no network", "a minute", "train_exact"),
    "gradient": ("Forward and backward through 40 iterations", "words/s", "gradient"),
}


def peak_mb():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(side, job):
    """A job returns an action and the amount that it does. The action may return its own seconds instead."""
    module = __import__(f"{side}_jobs")
    action, amount = getattr(module, job)()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = peak_mb()
    action()
    if job.startswith("train"):
        seconds = sorted(action(seed) for seed in range(1, 6))[2]
    else:
        repeats, _ = (timer := timeit.Timer(action)).autorange()
        seconds = min(timer.repeat(10, repeats)) / repeats
    return amount / seconds, peak_mb() - before


def apart(side, job):
    done = subprocess.run(
        [sys.executable, __file__, "--one", side, job], env=os.environ | ONE_THREAD, stdout=subprocess.PIPE, check=True
    )
    return json.loads(done.stdout.splitlines()[-1])


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        print(json.dumps(measure(*sys.argv[2:])))
        sys.exit()
    print("| Work | Unit | Here | Sionna | Ratio | Memory here, MB | Sionna's |\n" + "|---" * 7 + "|")
    known = {}
    for name in sys.argv[1:] or JOBS:
        work, unit, theirs = JOBS[name]
        for key in (("our", name.removesuffix("_again")), ("sionna", theirs)):
            if key[1] and key not in known:
                known[key] = apart(*key)
        (rate, memory), peer = known["our", name.removesuffix("_again")], known.get(("sionna", theirs))
        cells = (
            [f"{peer[0]:.3g}", f"{rate / peer[0]:,.1f}", f"{memory:.0f}", f"{peer[1]:.0f}"]
            if peer
            else ["", "", f"{memory:.0f}", ""]
        )
        print(f"| {work} | {unit} | {rate:.3g} | {' | '.join(cells)} |", flush=True)
