"""10,000 measurements through the link and two emulated Plutos, watching memory, file handles and threads.

Needs Linux and libiio: `make soak`.
"""

import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from emulators.pluto import EmulatedPluto
from emulators.world import World
from helpers import frames
from hosts import Process, free_address, link_settings
from rigs import radio_config, receiver, transmitter

import testbed

# One long session shows what grows within a session, and the short ones what each leaves behind.
SESSIONS = [8000, *[50] * 40]
LOOK_EVERY = 500
FAULT_EVERY = 100
# The first measurements fill caches.
WARM_UP = 1000
MAX_GROWTH = {"MB": 5, "file handles": 0, "threads": 0}


def usage(pid):
    process = Path(f"/proc/{pid}")
    resident = int((process / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return [round(resident / 1e6, 1), len(list((process / "fd").iterdir())), len(list((process / "task").iterdir()))]


def soak(cleanup):
    """[look, (host, trainer with the emulators), MAX_GROWTH's keys]"""
    world = World()
    cleanup.callback(world.close)
    tx, rx, address = EmulatedPluto(world), EmulatedPluto(world), free_address()
    radio = radio_config(transmitter(tx), receiver(rx))
    host = Process("host", ["serve"], radio | link_settings("host", ["trainer"], listen=address))
    cleanup.callback(host.kill)
    done, looks, started = 0, [], time.monotonic()
    for length in SESSIONS:
        with testbed.open_station(link_settings("trainer", ["host"], connect=address)) as station:
            for _ in range(length):
                done += 1
                faulty = done % FAULT_EVERY == 0
                rx.faults.extend(["stale"] * faulty)
                capture = station.measure(frames(count=1 + done % 2, seed=done))
                assert tx.is_silent
                assert capture.samples.any()
                assert capture.settings.discarded or not faulty
                tx.log.clear()
                rx.log.clear()
                if done % LOOK_EVERY == 0:
                    # The emulators' threads for this capture's buffers are still ending.
                    time.sleep(0.2)
                    look = [usage(host.process.pid), usage(os.getpid())]
                    print(f"{done}, {time.monotonic() - started:.0f} s: host {look[0]}, trainer {look[1]}", flush=True)
                    looks += [look] * (done >= WARM_UP)
    return np.array(looks)


if __name__ == "__main__":
    print(f"Measurements, time: {list(MAX_GROWTH)}")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        os.chdir(folder)
        looks = soak(cleanup)
    growth = (looks - looks[0]).max(axis=0).round(1)
    print(f"Largest growth after the first {WARM_UP}: host {growth[0].tolist()}, trainer {growth[1].tolist()}")
    assert (growth <= list(MAX_GROWTH.values())).all()
