"""What all figures share. They are made without pyplot, so they need no display and leave no global state."""

import io
import math
import zlib
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from testbed.captures.files import write_whole

# Okabe and Ito's colours, with Tol's wine for their second blue, which colour-blind readers can tell apart.
# Markers do the same in print.
COLOURS = ("#555555", "#0072B2", "#882255", "#CC79A7", "#D55E00", "#009E73", "#E69F00", "#000000")
_MARKERS, _OWN_MARKERS = "osD^v<>P", "X*hpdH8"
# The built-in names' places among the styles. Those that may share a figure differ.
_PLACES = {"qam": 0, "qam-csi": 1, "nn-rx": 2, "sim": 3, "rl": 4, "wgan": 5, "twin": 6, "qam-dpd": 7}
_PLACES |= {
    "polynomial": 8,
    "deep-rx": 13,
    "waveform-sim": 11,
    "waveform": 12,
    "lmmse": 0,
    "joint": 4,
    "true-channel": 15,
}
_PLACES |= {"bussgang-ls": 0, "ep": 1, "full-ep": 2, "near-ml": 3, "two-stage": 4, "gamp": 5, "blmmse": 6}
_PLACES |= {"stage-one": 7}
GUIDE: dict[str, Any] = {"color": "0.4", "linestyle": ":", "linewidth": 1}
UPPER_BOUND: dict[str, Any] = {"linestyle": "none", "marker": r"$\downarrow$"}


def line_style(index: int, size: float = 4) -> dict[str, Any]:
    return {
        "color": COLOURS[index % 8],
        "marker": _MARKERS[(index + index // 8) % 8],
        "markersize": size,
        "linewidth": 1.3,
    }


def style_of(name: str, size: float = 4) -> dict[str, Any]:
    """The same in every figure of every run. Users' own names get marks that no built-in one has."""
    if name in _PLACES:
        return line_style(_PLACES[name], size)
    code = zlib.crc32(name.encode())
    return line_style(code, size) | {"marker": _OWN_MARKERS[code // 8 % len(_OWN_MARKERS)]}


def panels(count: int, size: tuple[float, float] = (5.0, 3.8), columns: int = 2) -> tuple[Figure, list[Axes]]:
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for each in axes:
        each.grid(alpha=0.3)
    return figure, axes


def with_legend(figure: Figure) -> Figure:
    """One for all panels, below them, where it hides no curve."""
    lines = {
        label: line for panel in figure.axes for line, label in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=4)
    return figure


def save(figure: Figure, path: Path) -> bytes:
    image = io.BytesIO()
    # Journals refuse matplotlib's default Type 3 fonts.
    with rc_context({"pdf.fonttype": 42}):
        figure.savefig(image, format=path.suffix[1:], dpi=130)
    write_whole(path, image.getvalue())
    return image.getvalue()
