"""`testbed monitor`."""

from pathlib import Path
from typing import Annotated

import typer

from testbed.commands.options import ConfigFile, Overrides, load

app = typer.Typer()


@app.command()
def monitor(
    folder: Annotated[
        Path | None, typer.Argument(help="Show this run, or the runs below this folder, and open no radio.")
    ] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Serve a live page of the link, or of a run's progress. It transmits only while the page is in view."""
    from testbed.monitor.server import serving

    settings = load(config, overrides)
    if folder:
        import threading

        from testbed.monitor.runs import RunView

        view = RunView(folder)
        with serving("runs", view.state, settings.monitor.port, view.report) as address:
            typer.echo(f"Open {address} to follow {folder}. Ctrl-C ends the monitor.")
            threading.Event().wait()
    else:
        from testbed.monitor.feed import Feed
        from testbed.monitor.live import watch

        feed = Feed()
        with serving("live", feed.state, settings.monitor.port) as address:
            typer.echo(f"Open {address} to measure. The station transmits while that page is in view. Ctrl-C ends it.")
            watch(settings, feed)
