"""A real browser, and a real `testbed monitor` for it to look at."""

import re
import shutil
from contextlib import contextmanager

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


def address_of(monitor):
    assert monitor.says("Open http")
    return re.findall(r"http://\S+", monitor.log)[-1]
