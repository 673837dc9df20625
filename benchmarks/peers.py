"""Each job beside Sionna's, on one thread: `python benchmarks/peers.py [JOB]...`.

Every measurement is a process of its own, so that its peak memory is its own. Sionna gets the batch size that
suits it best. A rate is the best of several repeats, by CPU time.
"""

import ctypes
import json
import os
import re
import subprocess
import sys
import time
import timeit
from pathlib import Path

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

LAYERED, FLOODING = "float32, layered sum-product", "float32, flooding sum-product"
ALL_40 = ", all 40 iterations"
# Name: the work, its unit, our arithmetic and stopping rule, and Sionna's job with the same.
JOBS = {
    "decode": ("Decoding", "Mbit/s", LAYERED + ALL_40, "decode", FLOODING + ALL_40),
    "decode_one": ("Decoding one word", "Mbit/s", LAYERED + ALL_40, "decode_one", FLOODING + ALL_40),
    "idd": ("IDD with the exact demapper", "Mbit/s", LAYERED + ALL_40, "idd", FLOODING + ALL_40),
    "gradient": ("Forward and backward, 32 words", "words/s", FLOODING + ALL_40, "gradient", FLOODING + ALL_40),
    "train": ("Training 16 points", "a minute", "float32, until a BMI of 2.315", "train", "the same"),
    "equalise": ("Raw samples to symbols", "MS/s", "complex64", "equalise", "complex64, without synchronising"),
    "decode_8_bit": ("Decoding", "Mbit/s", "8 bits, layered" + ALL_40, None, ""),
    "decode_early": ("Decoding at 2 dB", "Mbit/s", "8 bits, layered, until the checks hold", None, ""),
    "receive": ("Raw samples to bits, learned points", "MS/s", "8 bits, IDD until the checks hold", None, ""),
    "simulate": ("Simulator, `office`", "MS/s", "complex64", None, ""),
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
        repeats, _ = (timer := timeit.Timer(action, timer=time.process_time)).autorange()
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
    print("| Work | Here | Sionna | Rate here | Sionna's | Ratio | Memory in MB, here and there |\n" + "|---" * 7 + "|")
    for name in sys.argv[1:] or JOBS:
        work, unit, our_way, their_job, their_way = JOBS[name]
        rate, memory = apart("our", name)
        cells = ["", "", f"{memory:.0f}"]
        if their_job:
            their_rate, their_memory = apart("sionna", their_job)
            cells = [f"{their_rate:.3g}", f"{rate / their_rate:,.1f}", f"{memory:.0f}, {their_memory:.0f}"]
        print(f"| {work} | {our_way} | {their_way} | {rate:.3g} {unit} | {' | '.join(cells)} |", flush=True)
