"""Running an experiment by name: settings in, a run folder and its results out."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from testbed.captures.errors import ConfigError
from testbed.config.schema import Config
from testbed.experiments.bench import Bench, Inputs
from testbed.experiments.checking.bug_report import run_with_bug_report
from testbed.link.keys import load_keys
from testbed.run_files.folder import RunFolder
from testbed.run_files.progress import note_failure, reporting_to


@dataclass(frozen=True)
class Experiment:
    """A module of this package with `prepare(config, inputs)` and `run(bench)`, and the inputs that it takes."""

    module_name: str
    inputs: tuple[str, ...] = ()

    @property
    def module(self) -> ModuleType:
        return import_module(f"testbed.experiments.{self.module_name}")


EXPERIMENTS = {
    "capture": Experiment("capture"),
    "check": Experiment("checking.check"),
    "compare": Experiment("comparison.compare", ("weights",)),
    "demo": Experiment("demo"),
    "fit": Experiment("fitting.fit", ("captures", "recording")),
    "onebit": Experiment("estimation.onebit", ("captures", "recording")),
    "train": Experiment("training.train", ("captures",)),
    "uplink": Experiment("uplink.uplink", ("captures", "recording")),
}


def prepare(experiment: str, config: Config, given: dict[str, Path]) -> Config:
    """The settings as the experiment will use them. Refuses what can be refused without a radio."""
    accepted = set(EXPERIMENTS[experiment].inputs)
    if len(given) > 1 or not given.keys() <= accepted:
        raise ConfigError(
            f"{experiment} takes {' or '.join(sorted(accepted)) or 'no input'}, but got {' and '.join(given)}."
        )
    prepared: Config = EXPERIMENTS[experiment].module.prepare(config, Inputs(**given))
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
    module = EXPERIMENTS[experiment].module
    with ExitStack() as resources:
        folder = RunFolder(experiment, prepared, {name: str(path) for name, path in given.items()}, out, resources)
        resources.enter_context(reporting_to(folder.path))

        def run() -> dict[str, Any]:
            with ExitStack() as radios:
                results: dict[str, Any] = module.run(Bench(prepared, Inputs(**given), folder, radios))
            return results

        results = run_with_bug_report(run, prepared, folder) if experiment == "check" else run()
        if experiment == "check" and not results["frames_found"]:
            note_failure(folder.path, " ".join(results["problems"].values()))
        return folder.finish(results) | {"folder": str(folder.path)}
