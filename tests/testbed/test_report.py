"""What a report says first, and its figures for a paper."""

import re
import shutil
from pathlib import Path

import pytest
from helpers import ROOT, cli

from testbed.experiments.estimation.scores import Score, leads, summarise
from testbed.models.autoencoder.setups import BUILT_IN
from testbed.models.onebit.estimators import ESTIMATORS
from testbed.report.drawing import style_of
from testbed.report.findings import findings
from testbed.report.glossary import TERMS

STORED = ROOT / "tests/stored"


def compared(half_width_db, **required_db):
    crossed = {name: value for name, value in required_db.items() if value is not None}

    def gains(own):
        return {
            name: {"db": value - own, "interval_db": [value - own - half_width_db, value - own + half_width_db]}
            for name, value in crossed.items()
        }

    setups = {
        name: {"required_snr_db": own, "gain_over": gains(own) if own else {}} for name, own in required_db.items()
    }
    return {"experiment": "compare", "compare": {}, "setups": setups}


def test_the_finding_names_the_winner_and_calls_ties_ties():
    required_db = {"qam-csi": 7.6, "rl": 7.3, "twin": 7.35, "qam": None}
    (close,), (clear,) = (findings(compared(width, **required_db)) for width in (0.1, 0.01))
    assert close.startswith("rl needs an SNR of 7.30 dB")
    assert "ties with twin within" in close
    assert "ties" not in clear
    assert clear.endswith("It gains 0.30 dB over qam-csi. Not ranked: qam.")
    assert "gains" not in findings(compared(0.5, **required_db))[0]
    assert "nothing is ranked" in findings(compared(0.1, qam=None))[0]


@pytest.mark.parametrize("names", [BUILT_IN, list(ESTIMATORS)], ids=["setups", "estimators"])
def test_each_built_in_name_is_explained_and_has_a_style_of_its_own(names):
    assert set(names) <= TERMS.keys()
    assert len({(style_of(name)["color"], style_of(name)["marker"]) for name in names}) == len(names)


def test_runs_are_overlaid_in_panels_one_column_wide_with_embedded_fonts():
    for name in ("first", "second $1$"):
        shutil.copytree(STORED / "v1-onebit", name)
    assert cli("report", "first", "second $1$").returncode == 0
    panel = Path("overlay/panels/nmse-1.pdf").read_bytes()
    assert float(re.search(rb"/MediaBox \[ 0 0 (\S+)", panel)[1]) == 3.5 * 72
    assert b"/FontFile2" in panel


def test_a_lead_without_an_interval_is_neither_a_win_nor_a_tie_and_the_yardstick_never_wins():
    results = compared(0.01, **{"qam-csi": 7.6, "rl": 7.3, "true-channel": 7.0})
    results["setups"]["rl"]["gain_over"]["qam-csi"]["interval_db"] = None
    assert findings(results) == [
        "rl needs an SNR of 7.30 dB for a block error rate of 0.01. "
        "Too few blocks were counted to be sure of its lead over qam-csi."
    ]


def estimated(**errors_db):
    draws = [
        {name: Score({"nmse": 10 ** (each / 10)}) for name, each in zip(errors_db, draw, strict=True)}
        for draw in zip(*errors_db.values(), strict=True)
    ]
    point = {"snr_db": 10.0, "pilot_symbols": 20}
    rows = [{"method": name} | point | summarise([draw[name] for draw in draws], -40) for name in errors_db]
    run = point | {"points": rows, "told_the_prior": [], "lead_over": leads(draws, list(errors_db))}
    return {"experiment": "onebit", "nmse_db": {row["method"]: row["nmse_db"] for row in rows}, "onebit": run}


def test_estimators_are_ranked_on_the_same_soundings():
    """The soundings differ by far more than the methods do."""
    steady, erratic = (estimated(a=[-25, -20, -15], b=b) for b in ([-24, -19.1, -13.9], [-21, -22, -14]))
    assert findings(steady)[0].endswith("which is the best.")
    # Student's quantile for two degrees of freedom is 4.303.
    reach = 4.303 * 0.1 / 3**0.5
    assert steady["onebit"]["lead_over"]["a"]["b"]["interval_db"] == pytest.approx([1 - reach, 1 + reach], abs=1e-3)
    assert "ties with b" in findings(erratic)[0]
    assert findings(estimated(a=[-25], b=[-10]))[0].endswith("One sounding is too few to be sure of its lead over b.")
