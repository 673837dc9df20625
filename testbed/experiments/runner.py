"""Running an experiment by name: settings in, a run folder and its results out."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

from testbed.captures.errors import ConfigError
from testbed.config import Config
from testbed.config_file import ConfigSource, load_config
from testbed.experiments.bench import Bench, Inputs
from testbed.link.keys import load_keys
from testbed.models.names import look_up
from testbed.progress import reporting_to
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
    look_up(EXPERIMENTS | {"campaign": set()}, experiment, "The experiment")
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


def prepare(experiment: str, config: Config, given: dict[str, Path]) -> Config:
    """The settings as the experiment will use them. Refuses what can be refused without a radio."""
    accepted = EXPERIMENTS[experiment]
    if len(given) > 1 or not given.keys() <= accepted:
        raise ConfigError(
            f"{experiment} takes {' or '.join(sorted(accepted)) or 'no input'}, but got {' and '.join(given)}."
        )
    prepared: Config = import_module(f"testbed.experiments.{experiment}").prepare(config, Inputs(**given))
    if prepared.link.address and not reads_files(given):
        load_keys(prepared.link)
    return prepared


def reads_files(given: dict[str, Path]) -> bool:
    """Whether the inputs take the place of a radio."""
    return bool(given.keys() & {"captures", "recording"})


@contextmanager
def naming_lack_of_memory() -> Iterator[None]:
    """Settings that are each within their limits may together need more than this computer has."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # torch has no exception type for it on the CPU.
        if not isinstance(error, MemoryError) and not re.search("can't allocate memory|out of memory", str(error)):
            raise
        raise ConfigError(
            "This run needs more memory than there is. Lower the frames a capture, the channels, "
            "training.batch_blocks or the networks' sizes, whichever you raised."
        ) from error


@naming_lack_of_memory()
def execute(experiment: str, prepared: Config, given: dict[str, Path], out: Path | None) -> dict[str, Any]:
    """Run or resume, as far as results.json. Draws no report."""
    module = import_module(f"testbed.experiments.{experiment}")
    with ExitStack() as resources:
        folder = RunFolder(experiment, prepared, {name: str(path) for name, path in given.items()}, out, resources)
        resources.enter_context(reporting_to(folder.path))
        with ExitStack() as radios:
            results = module.run(Bench(prepared, Inputs(**given), folder, radios))
        return folder.finish(results) | {"folder": str(folder.path)}
