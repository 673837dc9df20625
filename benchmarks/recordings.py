"""Time and peak resident memory of `inspect` and `export`: `python benchmarks/recordings.py [GIGABYTES]`.

The large recording, 10 GB by default, repeats a simulated capture. It is made in TMPDIR and removed afterwards.
This process imports nothing large, because a child's peak memory starts from its parent's.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LIMIT_MB = 500


def run(name, *arguments):
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "testbed", *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, name
    megabytes = usage.ru_maxrss * 1024 / 1e6
    print(f"| {name} | {time.perf_counter() - began:.1f} s | {megabytes:.0f} MB |", flush=True)
    return megabytes


def repeated(capture, name, gigabytes):
    data, digest = capture.with_suffix(".sigmf-data").read_bytes(), hashlib.sha512()
    with Path(f"{name}.sigmf-data").open("wb") as file:
        while file.tell() < gigabytes * 1e9:
            file.write(data)
            digest.update(data)
    metadata = json.loads(capture.read_text())
    metadata["global"]["core:sha512"] = digest.hexdigest()
    Path(f"{name}.sigmf-meta").write_text(json.dumps(metadata))
    return f"{name}.sigmf-meta"


def main(gigabytes):
    if shutil.disk_usage(".").free < 1.5e9 * gigabytes:
        sys.exit(f"{Path.cwd()} has too little free space. Set TMPDIR.")
    run("`capture`, 16 of 50 frames", "capture", "--out", "run")
    run("`export` of those", "export", "run")
    capture = Path("run/captures/00000.sigmf-meta")
    run("`inspect`, one of them", "inspect", capture)
    Path("table.csv").write_text("I,Q\n" + "0.123456,-0.654321\n-0.234567,0.765432\n" * 500_000)
    run("`inspect`, CSV of 1,000,000 rows", "inspect", "table.csv")
    part = repeated(capture, "large", gigabytes / 10)
    peaks = [run(f"`inspect --whole`, {gigabytes / 10:g} GB", "inspect", part, "--whole")]
    peaks.append(run(f"`inspect`, {gigabytes:g} GB", "inspect", repeated(capture, "large", gigabytes)))
    assert max(peaks) < LIMIT_MB


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(float(sys.argv[1]) if sys.argv[1:] else 10.0)
