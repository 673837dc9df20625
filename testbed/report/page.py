"""Writing a run's curves, figures and self-contained page."""

import base64
import re
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, UndefinedError
from matplotlib.figure import Figure

from testbed.captures.errors import DataError
from testbed.captures.files import write_csv, write_whole
from testbed.report.campaign_figures import campaign_figures
from testbed.report.drawing import save
from testbed.report.figures import figures
from testbed.report.findings import findings
from testbed.report.glossary import explain
from testbed.report.paper import save_panels
from testbed.report.results import Results, is_campaign
from testbed.report.sheets import sheets
from testbed.report.summary import summary_tables

_PAGE_ROWS = 1000
# On a narrow screen a figure scrolls sideways, and its text stays 10 pixels high.
_LEAST_PIXELS_AN_INCH = 72
_DAMAGE = (ArithmeticError, AttributeError, LookupError, StopIteration, TypeError, ValueError, UndefinedError)


def write_report(folder: Path, results: Results, with_panels: bool = False) -> None:
    """`with_panels` also saves each panel alone, which takes several times as long."""
    try:
        _write(folder, results, with_panels)
    except _DAMAGE as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else f"a value is of the wrong kind ({error})"
        raise DataError(
            f"Cannot draw a report from {folder / 'results.json'}: {cause}. Restore the file as the testbed wrote it."
        ) from error


def save_figure(figure: Figure, stem: Path, with_panels: bool) -> bytes:
    """As PNG, which is returned, and as PDF."""
    image = save(figure, stem.with_name(f"{stem.name}.png"))
    if with_panels:
        save_panels(figure, stem.parent / "panels" / stem.name)
    # The layout is found, and finding it again would take as long as drawing.
    figure.set_layout_engine(None)
    save(figure, stem.with_name(f"{stem.name}.pdf"))
    return image


def _write(folder: Path, results: Results, with_panels: bool) -> None:
    tables, sources = summary_tables(results, _PAGE_ROWS), "; ".join(results["sources"])
    for name, rows in sheets(results).items():
        write_csv(folder / name, rows)
    pictures = {
        name: {
            "caption": caption,
            "image": base64.b64encode(save_figure(figure, folder / "figures" / name, with_panels)).decode(),
            "least_width": round(figure.get_figwidth() * _LEAST_PIXELS_AN_INCH),
        }
        for name, caption, figure in (campaign_figures(results) if is_campaign(results) else figures(results))
    }
    sections, explained = [], set[str]()
    opening = {text: explain(re.findall(r"[\w-]+", text), "", explained) for text in findings(results)}
    for table in tables:
        cells = [*table.header, *(cell for row in table.rows for cell in row)]
        terms = explain([cell.partition("\n")[0] for cell in cells], " ".join([*cells, table.note]), explained)
        sections.append((table, terms, [pictures.pop(name) for name in table.figures if name in pictures]))
    template = Environment(autoescape=True).from_string((files(__package__) / "report.html.jinja").read_text("utf-8"))
    parts = {"findings": opening, "sections": sections, "other_pictures": pictures.values()}
    write_whole(folder / "report.html", template.render(results=results, sources=sources, **parts))
