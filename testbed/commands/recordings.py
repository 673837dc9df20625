"""Commands that read other tools' recordings, or write for other tools."""

from pathlib import Path
from typing import Annotated

import typer

from testbed.commands.options import Captures, ConfigFile, Out, Overrides, load, run_and_print

app = typer.Typer()


@app.command()
def fit(
    recording: Annotated[Path | None, typer.Argument(help="An .npz or .mat file with sent x and received y.")] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    out: Out = None,
    captures: Captures = None,
) -> None:
    """Fit a channel model and score it on held-out data."""
    run_and_print("fit", load(config, overrides), out=out, captures=captures, recording=recording)
