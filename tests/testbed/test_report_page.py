"""The report in Chromium, as a newcomer meets it: on a phone and in print."""

import re
from pathlib import Path

import pytest
from campaigns import cheap
from helpers import TINY

import testbed
from testbed.report.glossary import TERMS

pytestmark = pytest.mark.long

PHONE_PX, A4_PX = 390, 718
# Matplotlib's text is 10 points high, and figures are drawn at 130 pixels an inch.
TEXT_PX = "images => images.map(each => 10 / 72 * 130 * each.clientWidth / each.naturalWidth)"
BROKEN_NUMBERS = """cells => cells.filter(cell => {
    const range = document.createRange();
    range.selectNodeContents(cell);
    return /^[-+]?\\d/.test(cell.textContent) && range.getClientRects().length > 1;
}).map(cell => cell.textContent)"""


@pytest.fixture(scope="module")
def page(tmp_path_factory, browser):
    settings = TINY | {"compare.setups": ["qam-csi", "rl"], "compare.blocks": 200, "onebit.snr_db": []}
    settings |= {"onebit.methods": ["ep", "blmmse", "bussgang-ls"]}
    folder = testbed.run("demo", settings, out=tmp_path_factory.mktemp("demo"))["folder"]
    page = browser.new_page()
    page.goto(Path(folder, "report.html").as_uri())
    return page


def test_it_opens_with_the_findings_and_explains_each_term_once(page):
    assert re.match(r"(rl|qam-csi) needs an SNR of", page.locator("h1 + p").inner_text())
    for finding in page.locator(".finding").all():
        beside = finding.locator("xpath=preceding::dfn | following-sibling::ul[1]//dfn").all_inner_texts()
        assert set(re.findall(r"[\w-]+", finding.inner_text())) & TERMS.keys() <= set(beside)
    explained, words = page.locator("dfn").all_inner_texts(), set(re.findall(r"[\w/-]+", page.inner_text("body")))
    assert len(explained) == len(set(explained))
    assert {"rl", "ep", "unquantised", "bound", "BMI", "NMSE", "IDD"} <= set(explained)
    assert {term for term in TERMS if not term.islower()} & words <= set(explained)


def test_figures_stand_beside_their_tables(page):
    order = page.locator("h2, figcaption").all_inner_texts()
    error_rates = next(place for place, text in enumerate(order) if text.startswith("Error rates"))
    assert order[error_rates - 1] == "Autoencoder"
    assert any(text.startswith("Progress at the training SNR") for text in order)


def test_it_is_legible_on_a_phone(page):
    page.emulate_media(media="screen")
    page.set_viewport_size({"width": PHONE_PX, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_PX
    assert min(page.locator("img").evaluate_all(TEXT_PX)) > 9.5
    assert page.locator("td").evaluate_all(BROKEN_NUMBERS) == []
    told = page.locator("td", has_text="told the prior").first.bounding_box()
    assert told["x"] + told["width"] <= PHONE_PX


def test_nothing_is_cut_off_in_print(page):
    page.emulate_media(media="print")
    page.set_viewport_size({"width": A4_PX, "height": 1000})
    rights = page.locator("table, img").evaluate_all("all => all.map(each => each.getBoundingClientRect().right)")
    assert max(rights) <= A4_PX
    # Six points.
    assert min(page.locator("img").evaluate_all(TEXT_PX)) > 7


def test_a_campaigns_table_shows_all_its_rows(browser, tmp_path):
    testbed.run("campaign", cheap({"seed": list(range(36))}) | {"capture.count": 1}, out="run")
    page = browser.new_page()
    page.goto((tmp_path / "run/report.html").as_uri())
    table = page.locator("table", has_text="Frames found")
    assert table.locator("tr").count() == 1 + 36
    for media in ("screen", "print"):
        page.emulate_media(media=media)
        assert table.evaluate("table => table.parentNode.scrollHeight <= table.parentNode.clientHeight")
