"""The page of the link, in Chromium."""

import shutil
import signal
import time
from itertools import pairwise
from urllib.parse import urlsplit

import pytest
from browser import address_of, shows
from emulators.world import eventually
from helpers import ROOT

SET_HIDDEN = "hidden => Object.defineProperty(document, 'hidden', { value: hidden, configurable: true })"


def drawn(page):
    return {name for name in ("spectrum", "response") if page.locator(f"#{name} .js-line").count()} | {
        "constellation" for _ in page.locator("#constellation .shapelayer path").all()
    }


@pytest.mark.long
def test_the_live_page_shows_the_link_and_never_old_figures(visit, start, plutos, world):
    tx, rx, radio = plutos
    monitor = start("monitor", ["monitor"], radio | {"monitor.port": 0})
    page = visit(address_of(monitor))

    def is_blank():
        return not drawn(page) and not any(map(str.isdigit, "".join(page.locator("dd").all_inner_texts())))

    shows(page, "The link is good")
    assert float(page.inner_text("#snr")) == pytest.approx(30, abs=2)
    assert float(page.inner_text("#offset")) == pytest.approx(120, abs=0.5)
    assert page.inner_text("#lost").startswith("0 of")
    assert drawn(page) == {"spectrum", "constellation", "response"}

    world.transmitters.remove(tx)
    shows(page, "No signal")
    assert (page.inner_text("#lost"), drawn(page)) == ("11 of 11", {"spectrum"})
    assert not page.inner_text("#snr")[-1].isdigit()
    world.transmitters.append(tx)
    shows(page, "The link is good")

    # A headless browser has no tabs to hide a page behind.
    page.evaluate(SET_HIDDEN, True)
    shows(page, "Paused")

    def rests():
        captures = rx.captures
        time.sleep(0.7)
        return rx.captures == captures and tx.is_silent

    assert eventually(rests)
    assert is_blank()
    page.evaluate(SET_HIDDEN, False)
    shows(page, "The link is good")

    monitor.process.send_signal(signal.SIGINT)
    shows(page, "The monitor does not answer")
    assert is_blank()


@pytest.mark.long
def test_a_leftover_runs_tab_does_not_start_the_station(visit, start, plutos):
    tx, rx, radio = plutos
    shutil.copytree(ROOT / "tests/stored/v1", "run")
    earlier = start("runs", ["monitor", "run"], {"monitor.port": 0})
    page = visit(address := address_of(earlier))
    shows(page, "has finished")
    earlier.kill()
    start("monitor", ["monitor"], radio | {"monitor.port": urlsplit(address).port})
    shows(page, "its other page")
    eventually(lambda: rx.log)
    time.sleep(1.5)
    assert (rx.captures, tx.calibrations, tx.highest_gain_db) == (0, [], -89.75)
    page.reload()
    shows(page, "The link is good")


@pytest.mark.long
@pytest.mark.parametrize("snr_db", [8.3, -3])
def test_the_verdict_on_a_marginal_link_is_steady_enough_to_read(visit, start, snr_db):
    page = visit(address_of(start("monitor", ["monitor"], {"monitor.port": 0, "sim.snr_db": snr_db})))
    page.locator("#status.poor, #status.bad").wait_for()
    tones = page.evaluate("""() => new Promise(resolve => {
        const [status, seen] = [document.getElementById("status"), []];
        new MutationObserver(() => seen.push(status.className)).observe(status, { attributes: true });
        setTimeout(() => resolve(seen), 2500);
    })""")
    assert tones
    assert sum(before != after for before, after in pairwise(tones)) <= 1
