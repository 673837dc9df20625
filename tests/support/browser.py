"""A real browser, and a real `testbed monitor` for it to look at."""

import re
import shutil
from contextlib import contextmanager

import pytest
from rigs import skip_or_fail

_NO_CALLS_HOME = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

COUNT_UPDATES = """seconds => new Promise(resolve => {
    const seen = new Set();
    const look = () => { seen.add(document.body.dataset.drawn); requestAnimationFrame(look); };
    look();
    setTimeout(() => resolve(seen.size - 1), 1000 * seconds);
})"""


@contextmanager
def chromium():
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        skip_or_fail("needs playwright")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        skip_or_fail("needs Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-gpu", *_NO_CALLS_HOME])
        try:
            yield browser
        finally:
            browser.close()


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
    """Waits for the text in the status line, and returns its tone."""
    (status := page.locator("#status", has_text=text)).wait_for()
    return status.get_attribute("class")


def address_of(monitor):
    assert monitor.says("Open http")
    return re.findall(r"http://\S+", monitor.log)[-1]
