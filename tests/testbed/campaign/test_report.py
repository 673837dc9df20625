import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from campaigns import cheap, rows
from helpers import ROOT, TINY, cli

import testbed
from testbed.report.campaign_figures import campaign_figures
from testbed.report.page import write_report
from testbed.run_files.folder import read_results


def test_the_table_and_the_plots_show_what_each_point_measured(no_figures):
    settings = cheap({"sim.snr_db": [20, 10]}, experiment="check", repeats=2) | {"sim.preset": "awgn"}
    results = testbed.run("campaign", settings, out="run")
    measured = [read_results(Path("run", row["folder"]))["snr_db"] for row in rows()]
    assert [float(row["snr_db"]) for row in rows()] == measured == pytest.approx([20, 10, 20, 10], abs=0.3)
    ((name, _, figure),) = campaign_figures(results)
    assert name == "sweep_sim_snr_db"
    assert figure.axes[0].lines[-1].get_xydata() == pytest.approx(
        np.array([[10, np.mean(measured[1::2])], [20, np.mean(measured[::2])]])
    )


def test_compare_has_a_row_for_each_setup_and_no_value_where_none_was_measured(no_figures):
    settings = cheap({"compare.snr_db": [[3.0], [5.0, 9.0]]}, experiment="compare")
    results = testbed.run("campaign", TINY | settings | {"compare.setups": ["qam"], "sim.preset": "awgn"}, out="run")
    required = read_results(Path("run/points/00001"))["setups"]["qam"]["required_snr_db"]
    assert [(row["compare.snr_db"], row["setup"], row["required_snr_db"]) for row in rows()] == [
        ("[3.0]", "qam", ""),
        ("[5.0, 9.0]", "qam", str(required)),
    ]
    ((_, caption, figure),) = campaign_figures(results)
    assert "gap" in caption and np.isnan(figure.axes[0].lines[0].get_ydata()[0])


@pytest.mark.long
def test_users_text_stays_text_and_report_redraws_a_campaign(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("<i>typed\n\n"))
    testbed.run("campaign", cheap({}, positions=["=1+1", "$\\oops$ <b>"], notes="<script>"), out="run")
    assert [row["position"] for row in rows()] == ["'=1+1", "$\\oops$ <b>"]
    page, sheet = Path("run/report.html").read_text(), rows()
    assert "&lt;script&gt;" in page and not any(tag in page for tag in ("<script>", "<b>", "<i>"))
    assert page.count("data:image/png") == 1
    for name in ("report.html", "points.csv"):
        Path("run", name).unlink()
    assert "2 of 2 points" in cli("report", "run").stdout
    assert (Path("run/report.html").read_text(), rows()) == (page, sheet)


@pytest.mark.parametrize(
    "damage",
    [
        lambda results: [],
        lambda results: {"format_version": 1},
        lambda results: results | {"format_version": "1"},
        lambda results: results | {"setups": {}},
        lambda results: results | {"setups": {"twin": 3}},
        lambda results: results | {"sources": None},
        lambda results: results | {"experiment": "campaign"},
        lambda results: {key: value for key, value in results.items() if key != "versions"},
    ],
    ids=range(8),
)
def test_malformed_results_are_a_named_error(damage):
    shutil.copytree(ROOT / "tests/stored/v1", "run")
    Path("run/results.json").write_text(json.dumps(damage(read_results(Path("run")))))
    with pytest.raises(testbed.DataError, match=r"results\.json"):
        write_report(Path("run"), read_results(Path("run")))
