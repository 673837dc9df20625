"""Both pages, in Chromium."""

import shutil
import signal
import time
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from browser import address_of, chromium
from emulators.world import eventually
from helpers import ROOT

from testbed.monitor.runs import RunView
from testbed.monitor.server import serving
from testbed.run_files.progress import reporting_to, track

SET_HIDDEN = "hidden => Object.defineProperty(document, 'hidden', { value: hidden, configurable: true })"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Each visit ends by showing that the page had no fault, and asked nobody but the monitor."""
    page, requested, faults, addresses = browser.new_page(), [], [], []
    page.set_default_timeout(60_000)
    page.on("request", lambda request: requested.append(request.url))
    page.on("pageerror", faults.append)
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))

    def visit(address):
        addresses.append(address)
        page.goto(address)
        return page

    yield visit
    page.close()
    assert f"{addresses[0]}plotly.js" in requested
    assert [url for url in requested if not url.startswith(addresses[0])] == faults == []


def shows(page, text):
    page.locator("#status", has_text=text).wait_for()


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
def test_the_run_page_shows_progress_and_curves_and_names_as_text(visit):
    odd = "<img src=x> & <b>1"
    shutil.copytree(ROOT / "tests/stored/v1", Path("campaign", odd))
    shutil.copytree(ROOT / "tests/stored/v1", "campaign/2", ignore=shutil.ignore_patterns("results.json"))
    Path("campaign/run.json").write_text('{"plan": {"points": 9}}')
    with serving("runs", RunView(Path("campaign")).state, 0) as address:
        with reporting_to(Path("campaign/2")):
            for step in track(range(2), odd):
                if step:
                    page = visit(address)
                    page.locator("#tasks", has_text=f"2: {odd}, 1 of 2").wait_for()
                    assert page.inner_text("#counts") == "1 running, 1 finished, 0 stopped, of 9 points"
        page.select_option("#run", odd)
        shows(page, f"{odd} (train")
        page.reload()
        shows(page, f"{odd} (train")
        page.locator("#curves .js-line").first.wait_for(state="attached")
        assert "twin: offline" in page.inner_text("#curves")
        assert "Autoencoder" in page.inner_text("#tables")
        assert page.locator("img, b").count() == 0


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
