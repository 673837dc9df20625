"""`testbed uplink`."""

from pathlib import Path
from typing import Annotated

import typer

from testbed.commands.options import Captures, ConfigFile, Out, Overrides, load, run_and_print

app = typer.Typer()


@app.command()
def uplink(
    recording: Annotated[Path | None, typer.Argument(help="An .npz or .mat file with measured channels H.")] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    out: Out = None,
    captures: Captures = None,
) -> None:
    """Decode several users' frames behind few-bit converters."""
    run_and_print("uplink", load(config, overrides), out=out, captures=captures, recording=recording)
