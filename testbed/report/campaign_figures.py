"""A campaign's main figures against each thing that it varies."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from testbed.report.campaign_tables import MAIN_COLUMNS, SERIES, as_text, describe, labelled_rows
from testbed.report.drawing import line_style, panels
from testbed.report.results import Results, Row

_MAX_LINES = 16
_MAX_MARKED = 40
_MAX_LABELS = 20
_MAX_VECTOR_DOTS = 2000
# These only draw again, so they make the scatter around a line, and no lines of their own.
_DRAWS = ("seed", "repeat")


def _literal(text: str) -> str:
    """matplotlib would read a user's dollar signs as mathematics."""
    return (text if len(text) <= 70 else f"{text[:69]}…").replace("$", r"\$")


def _distinct(rows: list[Row], *keys: str) -> list[tuple[Any, ...]]:
    return list(dict.fromkeys(tuple(row[key] for key in keys) for row in rows))


def _places(panel: Axes, key: str, values: list[Any]) -> dict[Any, float]:
    """Lays out the x axis, and returns where each value lies on it."""
    panel.set_xlabel(_literal(key))
    if all(type(value) in (int, float) for value in values) and key != "seed":
        if min(values) > 0 and max(values) >= 50 * min(values) and np.median(values) < max(values) / 5:
            panel.set_xscale("log")
        elif key.endswith("_hz"):
            panel.xaxis.set_major_locator(MaxNLocator(5))
            panel.xaxis.set_major_formatter(EngFormatter("Hz"))
        elif all(type(value) is int for value in values):
            panel.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
        return {value: float(value) for value in values}
    ticks = range(0, len(values), -(-len(values) // _MAX_LABELS))
    labels = [_literal(as_text(values[tick])[-30:]) for tick in ticks]
    slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if sum(map(len, labels)) > 35 else {}
    panel.set_xticks(ticks, labels, **slant)
    panel.set_xlim(-0.5, len(values) - 0.5)
    return {value: float(place) for place, value in enumerate(values)}


def _draw_line(panel: Axes, pairs: list[tuple[float, float | None]], index: int, label: str) -> None:
    """A missing value leaves a gap: the mean of only the draws that crossed or locked would flatter."""
    x, y = np.array(pairs, float).T
    places, groups, counts = np.unique(x, return_inverse=True, return_counts=True)
    style: dict[str, Any] = line_style(index + 1) | ({"marker": None} if places.size > _MAX_MARKED else {})
    if counts.max() > 1:
        dots: dict[str, Any] = {"color": style["color"], "alpha": 0.35, "rasterized": x.size > _MAX_VECTOR_DOTS}
        panel.plot(x, y, ".", markersize=4, **dots)
    panel.plot(places, np.bincount(groups, y) / counts, label=label, linestyle="--" if index >= 8 else "-", **style)


def _against(key: str, rows: list[Row], columns: dict[str, str], line_keys: list[str]) -> Figure:
    lines = defaultdict(list)
    for row in rows:
        lines[describe({each: row[each] for each in line_keys})].append(row)
    figure, axes = panels(len(columns), (5.0, 3.4))
    for panel, (column, label) in zip(axes, columns.items(), strict=True):
        places = _places(panel, key, [value for (value,) in _distinct(rows, key)])
        for index, (name, own) in enumerate(lines.items()):
            _draw_line(panel, [(places[row[key]], row[column]) for row in own], index, _literal(name))
        panel.set_ylabel(label)
        panel.ticklabel_format(axis="y", useOffset=False)
        if column == "block_error_rate":
            panel.set_yscale("symlog", linthresh=1e-3, linscale=0.5)
            panel.set_ylim(-2e-4, 1.5)
    if line_keys:
        across = max(1, min(4, 55 * min(len(axes), 2) // (max(map(len, lines)) + 6)))
        figure.set_figheight(figure.get_figheight() + 0.22 * -(-len(lines) // across))
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=across)
    return figure


def campaign_figures(results: Results) -> Iterator[tuple[str, str, Figure]]:
    """Each figure's file name, caption and drawing."""
    rows, experiment = labelled_rows(results), results["campaign"]["experiment"]
    columns = {key: label for key, label in MAIN_COLUMNS[experiment].items() if any(r[key] is not None for r in rows)}
    if not columns:
        return
    keys = [*["position"] * bool(results["campaign"]["positions"]), *results["plan"]["swept"], "repeat"]
    varied = [key for key in keys if len(_distinct(rows, key)) > 1]
    # Passes with no interval between them show no drift.
    shown = varied if results["campaign"]["interval_s"] else [key for key in varied if key != "repeat"] or varied
    for key in shown:
        line_keys, pooled = [SERIES[experiment]] if experiment in SERIES else [], list[str]()
        for other in sorted(set(varied) - {key}, key=lambda other: (len(_distinct(rows, other)), other)):
            has_room = other not in _DRAWS and len(_distinct(rows, *line_keys, other)) <= _MAX_LINES
            (line_keys if has_room else pooled).append(other)
        caption = f"Against {key}."
        if pooled:
            caption += f" Dots are single points, and a line is their mean over {' and '.join(pooled)}."
        if any(row[column] is None for row in rows for column in columns if column != "gain_db"):
            caption += " A line has a gap where a point has no value."
        if results["failed"]:
            caption += " Failed points are left out."
        yield f"sweep_{re.sub('[^a-z0-9_]', '_', key)}", caption, _against(key, rows, columns, line_keys)
