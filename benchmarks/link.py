"""The link's throughput and latency on loopback, and what training costs at 50 ms of round trip."""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))

from hosts import Process, Relay, free_address, link_settings

import testbed

# A host whose radio takes no time, so that only the link is measured.
INSTANT_RADIO = """
from testbed.commands.main import main
from testbed.radio.station import LocalStation
measure, known = LocalStation.measure, {}
def instant(self, request):
    return known.get(request.count) or known.setdefault(request.count, measure(self, request))
LocalStation.measure = instant
main()
"""


def median_seconds(action, repeats):
    action()
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


def with_host(measurement, **options):
    address = free_address()
    host = Process("host", ["serve"], link_settings("host", ["trainer"], listen=address), **options)
    try:
        measurement(link_settings("trainer", ["host"], connect=address))
    finally:
        host.kill()


def transport(link):
    with testbed.open_station(link) as station:
        for count, repeats in ((1, 1000), (50, 200), (4096, 20)):
            request = testbed.CodedFrames(constellation=testbed.qam(4), count=count)
            size = station.measure(request).integers.nbytes
            seconds = median_seconds(lambda request=request: station.measure(request), repeats)
            print(
                f"Capture of {size / 1e6:.3g} MB: {1e3 * seconds:.2f} ms, {size / seconds / 1e6:.0f} MB/s", flush=True
            )


def training(link):
    testbed.run("train", {"training.setup": "nn-rx", "training.tuning_captures": 1})
    for setup in ("rl", "wgan"):
        relay, seconds = Relay(link["link.connect"], delay_s=0.025), []
        for settings in ({}, link | {"link.connect": relay.address}):
            started = time.perf_counter()
            testbed.run("train", settings | {"training.setup": setup})
            seconds.append(time.perf_counter() - started)
        print(
            f"{setup}: {seconds[0]:.1f} s locally, {seconds[1]:.1f} s at 50 ms; "
            f"{relay.bytes_out / 1e3:.0f} kB out, {relay.bytes_back / 1e6:.1f} MB back",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        with_host(transport, command=[sys.executable, "-c", INSTANT_RADIO])
        with_host(training)
