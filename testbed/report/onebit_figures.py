"""The figures of the one-bit experiment."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from testbed.report.drawing import GUIDE, panels, style_of, with_legend
from testbed.report.onebit_tables import converter_width

Run = dict[str, Any]

_YARDSTICKS: dict[str, dict[str, Any]] = {
    "unquantised": {"label": "unquantised (told the prior)", "linestyle": "--"},
    "bound": {"label": "Bayesian Cramér-Rao bound", "linestyle": "-."},
    "reference": {"label": "the reference channel", "linestyle": "--"},
}


def rows_along(run: Run, swept: str) -> list[Run]:
    held = "pilot_symbols" if swept == "snr_db" else "snr_db"
    return [row for row in (*run["points"], *run.get("yardsticks", [])) if row[held] == run[held]]


def _draw(panel: Axes, run: Run, key: str, label: str, swept: str = "snr_db") -> None:
    rows = rows_along(run, swept)
    interval = ("low_db", "high_db") if key == "nmse_db" else (f"{key}_low", f"{key}_high")
    for method in dict.fromkeys(row["method"] for row in rows):
        columns = (swept, key, *interval, "near_reference", "lost_draws")
        x, y, low, high, near, lost = np.array(
            [[row.get(column) for column in columns] for row in rows if row["method"] == method], float
        ).T
        if key.startswith("ber"):
            y[y == 0] = low[y == 0] = np.nan
        if np.isnan(y).all():
            continue
        if method in _YARDSTICKS:
            panel.plot(x, y, color="0.5", linewidth=1.1, **_YARDSTICKS[method])
            continue
        style = style_of(method)
        panel.plot(x, y, label=method + " (told the prior)" * (method in run["told_the_prior"]), **style)
        panel.fill_between(x, low, high, color=style["color"], alpha=0.15, linewidth=0)
        panel.plot(x[lost > 0], y[lost > 0], "x", color="k", markersize=9)
        if key == "nmse_db":
            panel.plot(x[near > 0], y[near > 0], "o", color="k", markersize=10, fillstyle="none", markeredgewidth=0.7)
    if swept == "snr_db":
        panel.set(xlabel="SNR per user, dB", ylabel=label, title=f"{run['pilot_symbols']} pilot symbols")
    else:
        panel.set(xlabel="Pilot symbols", ylabel=label, title=f"{run['snr_db']:.1f} dB SNR")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _nmse(run: Run) -> Figure:
    detailed = "yardsticks" in run
    figure, axes = panels(4 if detailed else 2, (5.0, 4.2))
    for panel, swept in zip(axes, ("snr_db", "pilot_symbols"), strict=False):
        _draw(panel, run, "nmse_db", "NMSE, dB", swept)
        if run["reference_error_db"] > panel.get_ylim()[0] - 8:
            panel.axhline(run["reference_error_db"], label="the reference's own error", **GUIDE)
    if detailed:
        _draw(axes[2], run, "median_db", "NMSE of the median antenna, dB")
        _draw(axes[3], run, "unscaled_db", "NMSE without the fitted scale, dB")
    return with_legend(figure)


def _uplink(run: Run) -> Figure:
    figure, axes = panels(4, (5.0, 3.6))
    for evm, errors, (key, name) in zip(
        axes[:2], axes[2:], {"mrc": "maximum-ratio", "zf": "zero-forcing"}.items(), strict=True
    ):
        _draw(evm, run, f"evm_{key}_db", f"EVM, {name}, dB")
        _draw(errors, run, f"ber_{key}", f"Bit error rate, {name}")
        if errors.lines:
            errors.set_yscale("log")
    return with_legend(figure)


def onebit_figures(run: Run) -> Iterator[tuple[str, str, Figure]]:
    caption = (
        f"{converter_width(run).capitalize()} estimates, with 95% intervals. A ring marks an NMSE within 6 dB of the "
        "reference's own error, and a cross a point where the signs did not show every sounding; each one lost counts "
        "as 0 dB."
    )
    if any(row["nmse_db"] is not None for row in run["points"]):
        yield "nmse", caption, _nmse(run)
    if any(row.get("evm_zf_db") is not None for row in run["points"]):
        caption = f"Uncoded QPSK through the {converter_width(run)} converters. Points without errors are left out."
        yield "uplink", caption, _uplink(run)
