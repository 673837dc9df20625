"""Each feature's speed through Python and the command line, on small and large inputs."""

import os
import subprocess
import sys
import tempfile
import timeit

import numpy as np

import testbed
from testbed.radio.waveform.receiver import receive


def show(name, action, amount=None, unit=None):
    action()
    timer = timeit.Timer(action)
    repeats, _ = timer.autorange()
    seconds = min(timer.repeat(3, repeats)) / repeats
    print(
        f"| {name} | {1e3 * seconds:.4g} ms | {f'{amount / seconds / 1e6:.3g} {unit}' if amount else ''} |", flush=True
    )


def decoding():
    rng, code = np.random.default_rng(0), testbed.LdpcCode(1296, "1/2")
    for words in (1, 4096):
        bits, variance = rng.integers(0, 2, (words, code.k)), 10**-0.2
        llrs = np.float32(2 / variance * (1 - 2.0 * code.encode(bits) + rng.normal(0, variance**0.5, (words, code.n))))
        show(f"Encode {words} words", lambda bits=bits: code.encode(bits), bits.size, "Mbit/s")
        for early_stop, how in ((False, "40 iterations"), (True, "early stopping at 2 dB")):
            show(
                f"Decode {words} words, {how}",
                lambda llrs=llrs, stop=early_stop: code.decode(llrs, 40, stop),
                bits.size,
                "Mbit/s",
            )


def waveforms():
    with testbed.open_station() as station:
        for count in (1, 50, 1000):
            request = testbed.CodedFrames(constellation=testbed.qam(4), count=count)
            samples = station.measure(request).samples
            for name, action in {
                "Simulate `office`": lambda request=request: station.measure(request),
                "`find_frames`": lambda samples=samples: testbed.find_frames(samples, 2e6),
                "Samples to equalised symbols": lambda samples=samples, request=request: receive(samples, request),
            }.items():
                show(f"{name}, {count} frames", action, samples.size, "MS/s")


def commands():
    for words in (["--help"], ["check"], ["capture"]):
        command = [sys.executable, "-m", "testbed", *words]
        show(f"`testbed {words[0]}`", lambda command=command: subprocess.run(command, check=True, capture_output=True))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        print("| Work | Time | Rate |\n|---|---|---|")
        decoding()
        waveforms()
        commands()
