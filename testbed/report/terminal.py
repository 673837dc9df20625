"""The summary on standard output."""

from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from testbed.report.findings import findings
from testbed.report.results import Results
from testbed.report.summary import summary_tables

_TERMINAL_ROWS = 20


def print_summary(results: Results, folder: Path) -> None:
    console = Console(markup=False, highlight=False)
    if not console.is_terminal:
        console.width = 110
    for summary in summary_tables(results, _TERMINAL_ROWS):
        table = Table(*summary.header, title=summary.title, title_justify="left", box=box.SIMPLE_HEAD)
        for column in table.columns:
            column.overflow = "fold"
        # A name stays whole, since it is typed again in the next command.
        table.columns[0].min_width = min(max((len(row[0].partition("\n")[0]) for row in summary.rows), default=0), 14)
        for row in summary.rows:
            table.add_row(*row)
        console.print(table)
        if summary.note:
            console.print(summary.note, style="dim", end="\n\n")
    for finding in findings(results):
        console.print(finding, style="bold")
    console.print(f"Samples from: {'; '.join(results['sources'])}\nReport: {folder / 'report.html'}", soft_wrap=True)
