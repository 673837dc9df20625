"""The page of runs and campaigns, in Chromium, while real ones rest, wait, fail and are killed."""

import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from browser import address_of, shows
from campaigns import cheap
from helpers import COMMAND, ROOT

import testbed
from testbed.monitor import runs
from testbed.monitor.runs import RunView
from testbed.monitor.server import serving
from testbed.run_files.progress import reporting_to, track

pytestmark = pytest.mark.long

STORED = ROOT / "tests/stored"
X_END = "document.querySelector('#curves .js-plotly-plot').layout.xaxis.range[1]"


@pytest.fixture(autouse=True)
def _a_kill_is_noticed_sooner(monkeypatch):
    monkeypatch.setattr(runs, "_ALIVE_FOR_S", 4.0)


@contextmanager
def monitoring(folder):
    view = RunView(Path(folder))
    with serving("runs", view.state, 0, view.report) as address:
        yield address


def test_the_run_page_shows_progress_and_curves_and_names_as_text(visit):
    odd = "<img src=x> & <b>1"
    shutil.copytree(STORED / "v1", Path("campaign", odd))
    shutil.copytree(STORED / "v1", "campaign/2", ignore=shutil.ignore_patterns("results.json"))
    Path("campaign/run.json").write_text('{"plan": {"points": 9}}')
    with monitoring("campaign") as address:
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


def test_a_campaign_waits_rests_and_is_stopped_between_its_points(visit):
    settings = cheap({}, positions=["near"], repeats=2, interval_s=600)
    options = [f"--set={key}={value!r}".replace("False", "false") for key, value in settings.items()]
    with (
        monitoring("runs") as address,
        subprocess.Popen([*COMMAND, "campaign", "--out", "runs/night", *options], stdin=subprocess.PIPE) as campaign,
    ):
        try:
            page = visit(address)
            assert shows(page, "is waiting") == "poor"
            assert "set up the position 'near'" in page.inner_text("#tasks")
            campaign.stdin.write(b"\n")
            campaign.stdin.flush()
            assert shows(page, "is resting") == "good"
            assert re.search(r"1 of 2.*Resting until the next pass, 10 min left", page.inner_text("#tasks"), re.DOTALL)
        finally:
            campaign.kill()
        assert shows(page, "is unfinished, and not running") == "poor"
        assert page.inner_text("#status").startswith("night (campaign")
        assert (page.inner_text("#counts"), page.inner_text("#tasks")) == ("0 running, 1 finished, 1 stopped", "")


def test_a_killed_run_is_not_hidden_by_a_later_one_that_finished(visit, start):
    with monitoring("runs") as address:
        page = visit(address)
        shows(page, "No run has started")
        long = start("long", ["capture", "--out", "runs/long"], {"capture.count": 100_000, "capture.frames": 1})
        assert shows(page, "is under way") == "good"
        testbed.run("check", {}, out="runs/short")
        page.locator("#counts", has_text="1 finished").wait_for()
        long.kill()
        assert shows(page, "is unfinished") == "poor"
        assert page.inner_text("#status").startswith("long (capture")


def test_failures_are_red_with_their_cause_and_lead_to_the_report(visit):
    dead = {"sim.snr_db": -40, "capture.count": 1, "capture.frames": 2}
    with pytest.raises(testbed.RadioError):
        testbed.run("capture", dead, out="runs/capture")
    testbed.run("check", dead, out="runs/check")
    testbed.run("campaign", cheap({"sim.snr_db": [30, 20, -40]}), out="runs/campaign")
    with monitoring("runs") as address:
        page = visit(address)
        for name, cause in {
            "capture": "No frames",
            "check": "hears nothing",
            "campaign": "1 of 3 points failed",
        }.items():
            page.select_option("#run", name)
            assert shows(page, f"{name} ({name}, ") == "bad"
            assert cause in page.inner_text("#status").partition("has failed.")[2]
            assert page.is_visible("#report") == (name != "capture")
        with page.expect_popup() as opened:
            page.click("#report")
        assert opened.value.inner_text(".finding") == "Of 3 points, 2 finished and 1 failed."
        assert opened.value.locator("img").first.evaluate("image => image.naturalWidth")


def test_nothing_of_an_earlier_run_or_folder_stays(visit, start):
    for name in ("first", "second"):
        shutil.copytree(STORED / "v1", Path("runs", name))
    earlier = start("earlier", ["monitor", "runs"], {"monitor.port": 0})
    page = visit(address := address_of(earlier))
    page.select_option("#run", "first")
    shows(page, "first (train")
    page.locator("#curves .js-line").first.wait_for(state="attached")
    end, area = page.evaluate(X_END), page.locator("#curves .nsewdrag").first
    area.drag_to(area, source_position={"x": 40, "y": 40}, target_position={"x": 120, "y": 100}, force=True)
    page.wait_for_function(f"end => {X_END} < end", arg=end)
    page.select_option("#run", "second")
    page.wait_for_function(f"end => {X_END} == end", arg=end)

    Path("runs/first/results.json").unlink()
    with reporting_to(Path("runs/first")):
        for _ in track(range(1), "Recording"):
            page.select_option("#run", "first")
            page.locator("#tasks", has_text="Recording").wait_for()
            page.select_option("#run", "second")
            shows(page, "second (train")
            assert page.inner_text("#tasks") == ""

    earlier.kill()
    Path("empty").mkdir()
    start("later", ["monitor", "empty"], {"monitor.port": urlsplit(address).port})
    shows(page, "No run has started in empty")
    assert not page.is_visible("#choice")
    assert page.inner_text("#tables") + page.inner_text("#curves") == ""
