"""The summary on standard output."""

from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from testbed.report.tables import Results, summary_tables


def print_summary(results: Results, folder: Path) -> None:
    console = Console(markup=False, highlight=False)
    if not console.is_terminal:
        console.width = 110
    for summary in summary_tables(results):
        table = Table(*summary.header, title=summary.title, title_justify="left", box=box.SIMPLE_HEAD)
        for row in summary.rows:
            table.add_row(*row)
        console.print(table)
        if summary.note:
            console.print(summary.note, style="dim", end="\n\n")
    console.print(f"Samples from: {'; '.join(results['sources'])}\nReport: {folder / 'report.html'}", soft_wrap=True)
