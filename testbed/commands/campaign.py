"""`testbed campaign`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from testbed.commands.options import Captures, ConfigFile, Out, Overrides, load, run_and_print

app = typer.Typer()


@app.command()
def campaign(
    config: ConfigFile = None,
    overrides: Overrides = None,
    out: Out = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check and list the points, with airtime and disk space. Run none.")
    ] = False,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler. Default: campaign.scheduler.")
    ] = None,
    captures: Captures = None,
    weights: Annotated[Path | None, typer.Option(help="For compare: take trained setups from this run folder.")] = None,
    recording: Annotated[Path | None, typer.Option(help="For onebit or uplink: a file of measurements.")] = None,
) -> None:
    """Run or resume a sweep of one experiment. Exits with 1 if a point failed."""
    chosen = [f"campaign.scheduler={json.dumps(scheduler)}"] if scheduler else []
    settings = load(config, [*(overrides or []), *chosen])
    options = {"captures": captures, "weights": weights, "recording": recording}
    inputs = {name: path for name, path in options.items() if path}
    if dry_run:
        from testbed.campaign import running

        typer.echo("\n".join(running.dry_run(settings, inputs, out)))
    elif run_and_print("campaign", settings, out=out, **inputs)["failed"]:
        raise typer.Exit(1)
