"""Figures for a paper: each panel alone and one column wide, and the curves of several runs in one figure."""

import pickle
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.text import Text

from testbed.captures.errors import DataError
from testbed.report.drawing import panels, save, style_of
from testbed.report.figures import error_rates, goodputs, has_goodput
from testbed.report.onebit_figures import rows_along
from testbed.report.results import Results

# In inches and points: an IEEE column, and the size of its captions.
_COLUMN, _FONT_SIZE = (3.5, 2.8), 8


def save_panels(figure: Figure, stem: Path) -> None:
    """As STEM-1.pdf and so on, each with the legend of the whole figure if it has lines."""
    for index in range(len(figure.axes)):
        # A deep copy's legends would still belong to the first figure.
        alone = pickle.loads(pickle.dumps(figure))
        panel, (handles, labels) = alone.axes[index], alone.axes[index].get_legend_handles_labels()
        if not handles and panel.lines:
            handles, labels = max((each.get_legend_handles_labels() for each in alone.axes), key=lambda e: len(e[0]))
        for other in [*alone.legends, *filter(None, [panel.get_legend()])]:
            other.remove()
        rows = -(-len(handles) // 2)
        if handles:
            alone.legend(handles, labels, loc="outside lower center", ncols=2, frameon=False, fontsize=_FONT_SIZE - 1)
        for each in [each for each in alone.axes if each is not panel]:
            each.remove()
        panel.set_subplotspec(alone.add_gridspec(1, 1)[0])
        panel.tick_params(labelsize=_FONT_SIZE)
        for text in alone.findobj(Text):
            text.set_fontsize(min(text.get_fontsize(), _FONT_SIZE))
        alone.set_size_inches(_COLUMN[0], _COLUMN[1] + 0.14 * rows)
        save(alone, stem.with_name(f"{stem.name}-{index + 1}.pdf"))


def _label(name: str, run: str) -> str:
    """Matplotlib reads what stands between dollar signs as a formula."""
    return f"{name}, {run}".replace("$", r"\$")


def overlays(runs: dict[str, Results]) -> dict[str, Figure]:
    """A setup keeps its colour and mark, and each run has its own kind of line."""
    drawn, lines = {}, dict(zip(runs, ["-", "--", ":", "-."] * len(runs), strict=False))
    curves = {
        _label(name, run): (entry["curve"], style_of(name) | {"linestyle": lines[run]})
        for run, results in runs.items()
        for name, entry in (results.get("setups", {}) | results.get("receivers", {})).items()
        if "curve" in entry
    }
    if curves:
        drawn["error_rates"] = error_rates(curves)
    if curves and has_goodput(curves):
        drawn["goodput"] = goodputs(curves)
    if estimated := {run: results["onebit"] for run, results in runs.items() if "onebit" in results}:
        drawn["nmse"], (panel,) = panels(1, (7.0, 4.2))
        for run, onebit in estimated.items():
            rows = rows_along(onebit, "snr_db")
            for name in runs[run]["nmse_db"]:
                points = np.array([[row["snr_db"], row["nmse_db"]] for row in rows if row["method"] == name], float)
                panel.plot(*points.T, label=_label(name, run), linestyle=lines[run], **style_of(name))
        panel.set(xlabel="SNR per user, dB", ylabel="NMSE, dB")
        drawn["nmse"].legend(loc="outside right center")
    if not drawn:
        raise DataError("None of these runs has a curve to overlay. Give runs of compare, onebit, uplink or demo.")
    return drawn
