"""Writing a run's curves, figures and self-contained page."""

import base64
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, UndefinedError

from testbed.captures.errors import DataError
from testbed.captures.files import write_csv, write_whole
from testbed.report.campaign_figures import campaign_figures
from testbed.report.drawing import save
from testbed.report.figures import figures
from testbed.report.results import Results, is_campaign
from testbed.report.sheets import sheets
from testbed.report.summary import summary_tables

_PAGE_ROWS = 1000
_DAMAGE = (ArithmeticError, AttributeError, LookupError, StopIteration, TypeError, ValueError, UndefinedError)


def write_report(folder: Path, results: Results) -> None:
    try:
        _write(folder, results)
    except _DAMAGE as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else f"a value is of the wrong kind ({error})"
        raise DataError(
            f"Cannot draw a report from {folder / 'results.json'}: {cause}. Restore the file as the testbed wrote it."
        ) from error


def _write(folder: Path, results: Results) -> None:
    tables, sources = summary_tables(results, _PAGE_ROWS), "; ".join(results["sources"])
    for name, rows in sheets(results).items():
        write_csv(folder / name, rows)
    pictures = []
    for name, caption, figure in campaign_figures(results) if is_campaign(results) else figures(results):
        pictures.append((caption, base64.b64encode(save(figure, folder / "figures" / f"{name}.png")).decode()))
        save(figure, folder / "figures" / f"{name}.pdf")
    template = Environment(autoescape=True).from_string((files(__package__) / "report.html.jinja").read_text("utf-8"))
    write_whole(
        folder / "report.html", template.render(results=results, sources=sources, tables=tables, pictures=pictures)
    )
