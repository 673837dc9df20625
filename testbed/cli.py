"""The command line. Imports wait inside the commands, so that --help answers at once."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from testbed.captures.errors import ConfigError, TestbedError

if TYPE_CHECKING:
    from testbed.config import Config

app = typer.Typer(
    help="Learn radio links over the air: OFDM autoencoders and one-bit massive MIMO channel estimation.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

ConfigFile = Annotated[
    Path | None, typer.Option("--config", "-c", help="Settings file. Default: config.toml, if there is one.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change one setting, such as sim.snr_db=10. Repeatable."),
]
Out = Annotated[Path | None, typer.Option(help="Run folder. Default: a new one under runs/.")]
Captures = Annotated[Path | None, typer.Option(help="Use the captures in this folder, and open no radio.")]

_DEFAULT_CONFIG = Path("config.toml")


def _load(file: Path | None, overrides: list[str] | None) -> "Config":
    from testbed.config_file import load_config, parse_override

    source = file or (_DEFAULT_CONFIG if _DEFAULT_CONFIG.exists() else None)
    return load_config(source, {key.lower(): value for key, value in map(parse_override, overrides or [])})


def _run(experiment: str, config: "Config", **options: Path | None) -> dict[str, Any]:
    from testbed.experiments.runner import run
    from testbed.report.terminal import print_summary

    results = run(experiment, config, **options)
    print_summary(results, Path(results["folder"]))
    return results


@app.command()
def demo(config: ConfigFile = None, overrides: Overrides = None, out: Out = None) -> None:
    """Run both experiments on the simulator, small."""
    _run("demo", _load(config, overrides), out=out)


@app.command()
def init(config: ConfigFile = None, overrides: Overrides = None) -> None:
    """Write a commented config.toml."""
    from testbed.captures.files import write_whole
    from testbed.config_docs import example_config
    from testbed.config_file import load_config, parse_override

    path = config or _DEFAULT_CONFIG
    if path.exists():
        raise ConfigError(f"{path} exists already. Move it away, or name another file with -c.")
    write_whole(path, example_config(load_config(None, dict(map(parse_override, overrides or [])))))
    typer.echo(f"Wrote {path}")


@app.command()
def check(config: ConfigFile = None, overrides: Overrides = None, out: Out = None) -> None:
    """Measure the link and say what is wrong with it. Exits with 1 on a bad link."""
    if not _run("check", _load(config, overrides), out=out)["ok"]:
        raise typer.Exit(1)


@app.command()
def off(config: ConfigFile = None, overrides: Overrides = None) -> None:
    """Silence the radios, for example after the program was killed."""
    from testbed.radio.rig import silence_all

    names = silence_all(_load(config, overrides).radio)
    typer.echo(
        "\n".join(f"Silenced {name}." for name in names) or "The settings name no real radio, so nothing was silenced."
    )


@app.command()
def capture(config: ConfigFile = None, overrides: Overrides = None, out: Out = None) -> None:
    """Record a data set."""
    _run("capture", _load(config, overrides), out=out)


@app.command()
def train(
    setup: Annotated[str | None, typer.Argument(help="nn-rx, sim, rl, wgan or twin. Default: training.setup.")] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    out: Out = None,
    captures: Captures = None,
) -> None:
    """Train one setup."""
    chosen = [f"training.setup={setup}"] if setup else []
    _run("train", _load(config, [*(overrides or []), *chosen]), out=out, captures=captures)


@app.command()
def compare(
    config: ConfigFile = None,
    overrides: Overrides = None,
    out: Out = None,
    weights: Annotated[Path | None, typer.Option(help="Take trained setups from this run folder.")] = None,
) -> None:
    """Train the setups and measure their error rates against SNR."""
    _run("compare", _load(config, overrides), out=out, weights=weights)


@app.command()
def fit(
    recording: Annotated[Path | None, typer.Argument(help="An .npz or .mat file with sent x and received y.")] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    out: Out = None,
    captures: Captures = None,
) -> None:
    """Fit a channel model and score it on held-out data."""
    _run("fit", _load(config, overrides), out=out, captures=captures, recording=recording)


@app.command()
def onebit(
    recording: Annotated[
        Path | None, typer.Argument(help="An .npz or .mat file with measured channels H, or raw samples rx.")
    ] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    out: Out = None,
    captures: Captures = None,
) -> None:
    """Sound the channel and compare one-bit estimators."""
    _run("onebit", _load(config, overrides), out=out, captures=captures, recording=recording)


@app.command()
def serve(config: ConfigFile = None, overrides: Overrides = None) -> None:
    """Offer this computer's radios over the link."""
    from testbed.link.host import Host

    Host(_load(config, overrides)).run()


@app.command()
def keys(config: ConfigFile = None, overrides: Overrides = None) -> None:
    """Print this host's public key, making it if need be."""
    from testbed.link.keys import make_key

    typer.echo(make_key(_load(config, overrides).link.key_file).public)


@app.command()
def report(
    folder: Annotated[Path, typer.Argument(help="A finished run.")],
    config: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Redraw a run's report from its results.json."""
    from testbed.report.page import write_report
    from testbed.report.terminal import print_summary
    from testbed.run_folder import read_results

    results = read_results(folder)
    write_report(folder, results)
    print_summary(results, folder)


def main() -> None:
    try:
        app(prog_name="testbed")
    except (TestbedError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        sys.exit(
            "Error: This needs torch, which a radio host lacks. Run it on the training host, or `pip install torch`."
        )
