"""`testbed.run`: an experiment or a campaign by name, with its report."""

from os import PathLike
from pathlib import Path
from typing import Any

from testbed.config.loading import ConfigSource, load_config
from testbed.experiments.runner import EXPERIMENTS, execute, prepare
from testbed.models.names import look_up
from testbed.models.threads import limited_threads

OptionalPath = str | PathLike[str] | None


@limited_threads()
def run(
    experiment: str,
    config: ConfigSource = None,
    *,
    out: OptionalPath = None,
    captures: OptionalPath = None,
    weights: OptionalPath = None,
    recording: OptionalPath = None,
) -> dict[str, Any]:
    """Do what the command of that name does. Returns the content of results.json, and its `folder`."""
    look_up(dict.fromkeys([*EXPERIMENTS, "campaign"]), experiment, "The experiment")
    options = {"captures": captures, "weights": weights, "recording": recording}
    given = {name: Path(path) for name, path in options.items() if path is not None}
    folder = None if out is None else Path(out)
    if experiment == "campaign":
        from testbed.campaign.running import run_campaign

        return run_campaign(load_config(config), given, folder)
    results = execute(experiment, prepare(experiment, load_config(config), given), given, folder)

    from testbed.report.page import write_report

    write_report(Path(results["folder"]), results)
    return results
