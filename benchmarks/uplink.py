"""The figures of docs/uplink.md: `python benchmarks/uplink.py [JOB]...`, with the functions below as jobs."""

import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import testbed
from testbed.config.loading import with_array
from testbed.experiments.uplink.reception import outcomes_of
from testbed.experiments.uplink.sources import uplink_request
from testbed.report.uplink_tables import uplink_table

MEASURED = Path(__file__).parents[2] / "shared/data/mimo_channels"
EPA = {"sim.preset": "epa"}


def curves(receivers, settings, snrs_db=None, blocks=None, **inputs):
    counts = {"compare.snr_db": snrs_db, "compare.blocks": blocks} if snrs_db else {}
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        results = testbed.run("uplink", settings | counts | {"uplink.receivers": receivers}, out=folder, **inputs)
    print(f"{settings} {inputs or ''}: {time.monotonic() - started:.0f} s", *results["problems"])
    for (name, required, gain, _), receiver in zip(
        uplink_table(results).rows, results["receivers"].values(), strict=True
    ):
        points = (f"{row['snr_db']:.1f} dB {row['block_errors']}/{row['blocks']}" for row in receiver["curve"])
        print(f"  {name}: {required}, gain {gain};", ", ".join(points), flush=True)


def default():
    curves(["lmmse", "ep", "joint"], EPA)


def yardstick():
    curves(["true-channel"], EPA, [2.5, 3.5])


def pilots():
    curves(["joint"], EPA | {"uplink.pilot_symbols": 4}, [1.25, 2.5])


def qam64():
    curves(["joint"], EPA | {"uplink.bits": 2, "autoencoder.bits_per_symbol": 6}, [2.25, 3.5])


def estimators():
    curves(["lmmse", "lmmse+two-stage", "ep", "ep+two-stage"], EPA, [2.5, 5, 8, 14], 800)


def radios():
    faults = {"sim.preset": "pluto-pair", "sim.channel": "epa", "sim.redraw": "capture", "radio.sample_rate_hz": 20e6}
    curves(["lmmse", "ep", "joint"], faults, [3.5], 640)


def measured():
    for name in ("kuleuven_static_ula16", "espargos_static32", "kuleuven_ula64", "kuleuven_ura64"):
        curves(["lmmse", "ep", "joint"], {}, [5], 128, recording=MEASURED / f"{name}.npz")


def scaling():
    """One frame at 0 dB through all three receivers."""
    for antennas in (16, 16, 64, 256):
        config = with_array(testbed.load_config(EPA | {"sim.snr_db": 0}), 4, antennas)
        with testbed.open_station(config) as station:
            capture = station.measure(uplink_request(config, 4))
        tracemalloc.start()
        outcomes_of(capture, config.uplink.receivers, 0.0, 0, config)
        print(f"{antennas} antennas: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")
        tracemalloc.stop()


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (default, yardstick, pilots, qam64, estimators, radios, measured, scaling)}
    for name in sys.argv[1:] or jobs:
        jobs[name]()
