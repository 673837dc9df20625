"""What the commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from testbed.config.schema import Config

ConfigFile = Annotated[
    Path | None, typer.Option("--config", "-c", help="Settings file. Default: config.toml, if there is one.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change one setting, such as sim.snr_db=10. Repeatable."),
]
Out = Annotated[Path | None, typer.Option(help="Run folder. Default: a new one under runs/.")]
Captures = Annotated[Path | None, typer.Option(help="Use the captures in this folder, and open no radio.")]

DEFAULT_CONFIG = Path("config.toml")


def load(file: Path | None, overrides: list[str] | None) -> "Config":
    from testbed.config.loading import load_config, parse_override

    source = file or (DEFAULT_CONFIG if DEFAULT_CONFIG.exists() else None)
    return load_config(source, {key.lower(): value for key, value in map(parse_override, overrides or [])})


def run_and_print(experiment: str, config: "Config", **options: Path | None) -> dict[str, Any]:
    from testbed.commands.dispatch import run
    from testbed.report.terminal import print_summary

    results = run(experiment, config, **options)
    print_summary(results, Path(results["folder"]))
    return results
