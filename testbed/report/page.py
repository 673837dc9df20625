"""Writing a run's curves, figures and self-contained page."""

import base64
import csv
import io
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, UndefinedError
from matplotlib import rc_context
from matplotlib.figure import Figure

from testbed.captures.errors import DataError
from testbed.captures.files import write_whole
from testbed.report.campaign_figures import campaign_figures
from testbed.report.campaign_tables import campaign_tables, is_campaign, tidy_rows
from testbed.report.figures import figures
from testbed.report.tables import Results, curves, summary_tables

_PAGE_ROWS = 1000


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


def _as_csv(rows: list[dict[str, Any]]) -> str:
    text, columns = io.StringIO(), dict.fromkeys(column for row in rows for column in row)
    writer = csv.writer(text)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def _save(figure: Figure, path: Path) -> bytes:
    image = io.BytesIO()
    # Journals refuse matplotlib's default Type 3 fonts.
    with rc_context({"pdf.fonttype": 42}):
        figure.savefig(image, format=path.suffix[1:], dpi=130)
    write_whole(path, image.getvalue())
    return image.getvalue()


def write_report(folder: Path, results: Results) -> None:
    try:
        _write(folder, results)
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        StopIteration,
        TypeError,
        ValueError,
        UndefinedError,
    ) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else f"a value is of the wrong kind ({error})"
        raise DataError(
            f"Cannot draw a report from {folder / 'results.json'}: {cause}. Restore the file as the testbed wrote it."
        ) from error


def _write(folder: Path, results: Results) -> None:
    if is_campaign(results):
        tables, drawings = campaign_tables(results, _PAGE_ROWS), campaign_figures(results)
        sheets = {"points.csv": tidy_rows(results)}
    else:
        tables, drawings = summary_tables(results), figures(results)
        sheets = {f"curves/{name}.csv": rows for name, rows in curves(results).items()}
    sources = "; ".join(results["sources"])
    for name, rows in sheets.items():
        write_whole(folder / name, _as_csv(rows))
    pictures = []
    for name, caption, figure in drawings:
        pictures.append((caption, base64.b64encode(_save(figure, folder / "figures" / f"{name}.png")).decode()))
        _save(figure, folder / "figures" / f"{name}.pdf")
    template = Environment(autoescape=True).from_string((files(__package__) / "report.html.jinja").read_text("utf-8"))
    write_whole(
        folder / "report.html",
        template.render(results=results, sources=sources, tables=tables, pictures=pictures),
    )
