"""The monitor's updates a second, counted in Chromium as measurements that reached the screen."""

import os
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))

from browser import COUNT_UPDATES, address_of, chromium
from emulators.pluto import EmulatedPluto
from emulators.world import World
from helpers import TINY
from hosts import Process, Relay, free_address, link_settings
from rigs import radio_config, receiver, transmitter

import testbed
from testbed.monitor.runs import RunView

SECONDS = 10


def started(cleanup, *arguments):
    process = Process(*arguments)
    cleanup.callback(process.kill)
    return process


def rate(browser, name, settings):
    with ExitStack() as cleanup:
        monitor = started(cleanup, "monitor", ["monitor"], settings | {"monitor.port": 0})
        page = cleanup.enter_context(browser.new_page())
        page.goto(address_of(monitor))
        page.wait_for_selector("body[data-drawn]")
        page.evaluate(COUNT_UPDATES, 2)
        print(f"{name}: {page.evaluate(COUNT_UPDATES, SECONDS) / SECONDS:.1f} updates a second", flush=True)
    Path("monitor.log").unlink()


def through_the_link(browser):
    with ExitStack() as cleanup:
        world = World()
        cleanup.callback(world.close)
        radio = radio_config(transmitter(EmulatedPluto(world)), receiver(EmulatedPluto(world)))
        rate(browser, "Emulated Plutos", radio)
        address = free_address()
        started(cleanup, "host", ["serve"], radio | link_settings("host", ["trainer"], listen=address)).says("Offering")
        link = link_settings("trainer", ["host"], connect=Relay(address, delay_s=0.025).address)
        rate(browser, "Emulated Plutos, remote at 50 ms", link)


def reading_runs():
    run = Path(testbed.run("train", TINY)["folder"])
    for count in (1, 200, 5000):
        for index in range(count):
            (point := Path(f"campaign-{count}/points/{index}")).mkdir(parents=True)
            for name in ("run.json", "results.json"):
                (point / name).hardlink_to(run / name)
        view, began = RunView(Path(f"campaign-{count}")), time.perf_counter()
        view.state({})
        print(f"Reading {count} runs: {1e3 * (time.perf_counter() - began):.0f} ms", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        os.chdir(folder)
        rate(browser, "Simulator", {})
        rate(browser, "Simulator, every block failing", {"sim.snr_db": 2})
        rate(browser, "Simulator, no signal", {"sim.snr_db": -40})
        rate(browser, "Simulator, FFT 1024", {"frame.fft_size": 1024})
        through_the_link(browser)
        reading_runs()
