"""`testbed campaign`."""

import typer

app = typer.Typer()
