"""Each feature's speed through Python and the command line, on small and large inputs."""

import os

os.environ.setdefault("OMP_NUM_THREADS", "1")

import itertools
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial

from workloads import CODE, bpsk_llrs, noisy_words

import testbed
from testbed.models.decoding.idd import decode_grid
from testbed.models.decoding.settings import DecoderSettings
from testbed.models.transceiver.receivers import exact_receiver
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
    for n, rate in itertools.product((648, 1296, 1944), ("1/2", "2/3", "3/4", "5/6")):
        code = testbed.LdpcCode(n, rate)
        bits, llrs = bpsk_llrs(4096, 2.0, code)
        show(f"Decode n = {n}, rate {rate}, 40 iterations", partial(code.decode, llrs, 40, False), bits.size, "Mbit/s")
    for words in (1, 4096):
        bits, llrs = bpsk_llrs(words)
        show(f"Encode {words} words", partial(CODE.encode, bits), bits.size, "Mbit/s")
        show(f"Decode {words} words at 2 dB", partial(CODE.decode, llrs), bits.size, "Mbit/s")
        show("The same by sum-product", partial(CODE.decode, llrs, decoder="sum-product"), bits.size, "Mbit/s")


def demapping():
    for bits, snr_db in ((2, 2.5), (4, 7.8), (6, 12.1), (8, 16.1)):
        information, grid, places = noisy_words(points := testbed.qam(bits), snr_db, 400)
        action = partial(decode_grid, exact_receiver(points), grid, places, DecoderSettings())
        show(f"IDD with {2**bits}-QAM, 1 dB above threshold", action, information.size, "Mbit/s")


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
    counting = ["compare", "--set", 'compare={setups=["qam-csi"], snr_db=[8.5], precision=0}', "--set"]
    estimating = ["onebit", "--set", 'onebit={methods=["ep"], snr_db=[], pilot_counts=[]}']
    for name, words in {
        "--help": ["--help"],
        "check": ["check"],
        "capture": ["capture"],
        "compare, 20,000 blocks": [*counting, "compare.blocks=20000"],
        "compare, 200,000 blocks": [*counting, "compare.blocks=200000"],
        "onebit, ep alone": estimating,
        "train rl": ["train", "rl"],
        "train twin": ["train", "twin"],
        "demo, on all cores": ["demo"],
    }.items():
        everywhere = {key: value for key, value in os.environ.items() if name[:4] != "demo" or "THREADS" not in key}
        started, quiet = time.perf_counter(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen([sys.executable, "-m", "testbed", *words], env=everywhere, **quiet)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, name
        print(
            f"| `testbed {name}` | {time.perf_counter() - started:.3g} s | {usage.ru_maxrss / 1024:.0f} MB |",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        print("| Work | Time | Rate |\n|---|---|---|")
        # Commands come first, since a child's peak memory starts from its parent's.
        for name in sys.argv[1:] or ["commands", "decoding", "demapping", "waveforms"]:
            globals()[name]()
