"""`testbed monitor`."""

import typer

app = typer.Typer()
