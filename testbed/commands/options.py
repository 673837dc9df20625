"""What the commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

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


def _load_plugins(paths: list[Path] | None) -> None:
    if paths:
        from testbed.config.plugins import load_plugins

        load_plugins(paths)


_PLUGIN = typer.Option(
    "--plugin",
    metavar="FILE.py",
    help="Run this file first, to register your own setups, channel models, estimators or detectors. Repeatable.",
    callback=_load_plugins,
    expose_value=False,
)
_template = typer.Typer(add_completion=False)


@_template.command()
def _with_plugins(plugin: Annotated[list[Path] | None, _PLUGIN] = None) -> None:
    """Never run: Typer builds the flag from this signature."""


class CommandsWithPlugins(TyperGroup):
    """Gives every command the --plugin flag."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        flags = typer.main.get_command(_template).params
        for command in self.commands.values():
            command.params += flags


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
