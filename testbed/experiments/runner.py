"""Running an experiment by name: settings in, a run folder and its results out."""

from contextlib import ExitStack
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

from testbed.captures.errors import ConfigError
from testbed.config_file import ConfigSource, load_config
from testbed.experiments.bench import Bench, Inputs
from testbed.link.keys import load_keys
from testbed.models.names import look_up
from testbed.run_folder import RunFolder

OptionalPath = str | PathLike[str] | None

# Each is a module here with `prepare(config, inputs)` and `run(bench)`, listed with the inputs it takes.
EXPERIMENTS: dict[str, set[str]] = {
    "capture": set(),
    "check": set(),
    "compare": {"weights"},
    "demo": set(),
    "fit": {"captures", "recording"},
    "onebit": {"captures", "recording"},
    "train": {"captures"},
}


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
    accepted = look_up(EXPERIMENTS, experiment, "The experiment")
    options = {"captures": captures, "weights": weights, "recording": recording}
    given = {name: Path(path) for name, path in options.items() if path is not None}
    if len(given) > 1 or not given.keys() <= accepted:
        raise ConfigError(
            f"{experiment} takes {' or '.join(sorted(accepted)) or 'no input'}, but got {' and '.join(given)}."
        )
    module, inputs = import_module(f"testbed.experiments.{experiment}"), Inputs(**given)
    prepared = module.prepare(load_config(config), inputs)
    described = {name: str(path) for name, path in given.items()}
    if prepared.link.address and not given.keys() & {"captures", "recording"}:
        load_keys(prepared.link)
    with ExitStack() as resources:
        folder = RunFolder(experiment, prepared, described, None if out is None else Path(out), resources)
        with ExitStack() as radios:
            results = module.run(Bench(prepared, inputs, folder, radios))
        results = folder.finish(results)

    from testbed.report.page import write_report

    write_report(folder.path, results)
    return results | {"folder": str(folder.path)}
