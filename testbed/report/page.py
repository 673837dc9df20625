"""Writing a run's curves, figures and self-contained page."""

import base64
import csv
import io
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment
from matplotlib import rc_context
from matplotlib.figure import Figure

from testbed.captures.files import write_whole
from testbed.report.figures import figures
from testbed.report.tables import Results, curves, summary_tables


def _as_csv(rows: list[dict[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _save(figure: Figure, path: Path) -> bytes:
    image = io.BytesIO()
    # Journals refuse matplotlib's default Type 3 fonts.
    with rc_context({"pdf.fonttype": 42}):
        figure.savefig(image, format=path.suffix[1:], dpi=130)
    write_whole(path, image.getvalue())
    return image.getvalue()


def write_report(folder: Path, results: Results) -> None:
    for name, rows in curves(results).items():
        write_whole(folder / "curves" / f"{name}.csv", _as_csv(rows))
    pictures = []
    for name, caption, figure in figures(results):
        pictures.append((caption, base64.b64encode(_save(figure, folder / "figures" / f"{name}.png")).decode()))
        _save(figure, folder / "figures" / f"{name}.pdf")
    template = Environment(autoescape=True).from_string((files(__package__) / "report.html.jinja").read_text("utf-8"))
    write_whole(
        folder / "report.html",
        template.render(results=results, tables=summary_tables(results), pictures=pictures),
    )
