"""`testbed onebit`."""

from pathlib import Path
from typing import Annotated

import typer

from testbed.commands.options import Captures, ConfigFile, Out, Overrides, load, run_and_print

app = typer.Typer()


@app.command()
def onebit(
    recording: Annotated[
        Path | None, typer.Argument(help="An .npz or .mat file with measured channels H, or raw samples rx.")
    ] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    out: Out = None,
    captures: Captures = None,
) -> None:
    """Sound the channel and compare one-bit estimators."""
    run_and_print("onebit", load(config, overrides), out=out, captures=captures, recording=recording)
