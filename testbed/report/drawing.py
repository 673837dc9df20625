"""What all figures share. They are made without pyplot, so they need no display and leave no global state."""

import io
import math
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from testbed.captures.files import write_whole

# Okabe and Ito's colours, which colour-blind readers can tell apart. Markers do the same in print.
COLOURS = ("#555555", "#0072B2", "#56B4E9", "#CC79A7", "#D55E00", "#009E73", "#E69F00", "#000000")
_MARKERS = "osD^v<>P"
GUIDE: dict[str, Any] = {"color": "0.4", "linestyle": ":", "linewidth": 1}


def line_style(index: int, size: float = 4) -> dict[str, Any]:
    return {
        "color": COLOURS[index % 8],
        "marker": _MARKERS[(index + index // 8) % 8],
        "markersize": size,
        "linewidth": 1.3,
    }


def panels(count: int, size: tuple[float, float] = (5.0, 3.8), columns: int = 2) -> tuple[Figure, list[Axes]]:
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for each in axes:
        each.grid(alpha=0.3)
    return figure, axes


def save(figure: Figure, path: Path) -> bytes:
    image = io.BytesIO()
    # Journals refuse matplotlib's default Type 3 fonts.
    with rc_context({"pdf.fonttype": 42}):
        figure.savefig(image, format=path.suffix[1:], dpi=130)
    write_whole(path, image.getvalue())
    return image.getvalue()
