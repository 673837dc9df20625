"""`testbed onebit`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from testbed.commands.options import Captures, ConfigFile, Out, Overrides, load, run_and_print

app = typer.Typer()


def _name_of(what: str) -> Any:
    return typer.Option(metavar="ARRAY", help=f"The file's array of {what}.")


@app.command()
def onebit(
    recording: Annotated[
        Path | None, typer.Argument(help="An .npz or .mat file with measured channels H, or raw samples rx.")
    ] = None,
    response_name: Annotated[str | None, _name_of("measured channels, if not H")] = None,
    frequency_name: Annotated[str | None, _name_of("their frequencies in hertz, if not frequency_hz")] = None,
    spacing_name: Annotated[str | None, _name_of("their spacing in hertz, if not subcarrier_spacing_hz")] = None,
    subcarrier_name: Annotated[str | None, _name_of("their subcarriers' numbers, if not subcarrier")] = None,
    samples_name: Annotated[str | None, _name_of("raw samples, if not rx")] = None,
    starts_name: Annotated[str | None, _name_of("the training symbols' starts, if not lts_start")] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    out: Out = None,
    captures: Captures = None,
) -> None:
    """Sound the channel and compare one-bit estimators."""
    from testbed.config.loading import load_config

    names = {
        "response": response_name,
        "frequency": frequency_name,
        "spacing": spacing_name,
        "subcarrier": subcarrier_name,
        "samples": samples_name,
        "starts": starts_name,
    }
    settings = load_config(load(config, overrides), {f"sim.arrays.{key}": name for key, name in names.items() if name})
    run_and_print("onebit", settings, out=out, captures=captures, recording=recording)
