"""The command line. Imports wait inside the commands, so that --help answers at once."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from testbed.captures.errors import ConfigError, TestbedError
from testbed.commands import campaign, monitor, onebit, recordings, uplink
from testbed.commands.options import (
    DEFAULT_CONFIG,
    Captures,
    CommandsWithPlugins,
    ConfigFile,
    Out,
    Overrides,
    load,
    run_and_print,
)

app = typer.Typer(
    cls=CommandsWithPlugins,
    help="Learn radio links over the air: OFDM autoencoders and one-bit massive MIMO channel estimation.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@app.command()
def demo(config: ConfigFile = None, overrides: Overrides = None, out: Out = None) -> None:
    """Run both experiments on the simulator, small."""
    run_and_print("demo", load(config, overrides), out=out)


@app.command()
def init(config: ConfigFile = None, overrides: Overrides = None) -> None:
    """Write a commented config.toml."""
    from testbed.captures.files import write_whole
    from testbed.config.docs import example_config
    from testbed.config.loading import load_config, parse_override

    path = config or DEFAULT_CONFIG
    if path.exists():
        raise ConfigError(f"{path} exists already. Move it away, or name another file with -c.")
    write_whole(path, example_config(load_config(None, dict(map(parse_override, overrides or [])))))
    typer.echo(f"Wrote {path}")


@app.command()
def check(config: ConfigFile = None, overrides: Overrides = None, out: Out = None) -> None:
    """Measure the link and say what is wrong with it. Exits with 1 on a bad link."""
    if not run_and_print("check", load(config, overrides), out=out)["ok"]:
        raise typer.Exit(1)


@app.command()
def off(config: ConfigFile = None, overrides: Overrides = None) -> None:
    """Silence the radios, for example after the computer lost power."""
    from testbed.radio.rig import silence_all

    names = silence_all(load(config, overrides).radio)
    typer.echo(
        "\n".join(f"Silenced {name}." for name in names) or "The settings name no real radio, so nothing was silenced."
    )


@app.command()
def capture(config: ConfigFile = None, overrides: Overrides = None, out: Out = None) -> None:
    """Record a data set."""
    run_and_print("capture", load(config, overrides), out=out)


@app.command()
def train(
    setup: Annotated[
        str | None, typer.Argument(help="nn-rx, sim, rl, wgan, twin or your own. Default: training.setup.")
    ] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    out: Out = None,
    captures: Captures = None,
) -> None:
    """Train one setup."""
    chosen = [f"training.setup={setup}"] if setup else []
    run_and_print("train", load(config, [*(overrides or []), *chosen]), out=out, captures=captures)


@app.command()
def compare(
    config: ConfigFile = None,
    overrides: Overrides = None,
    out: Out = None,
    weights: Annotated[Path | None, typer.Option(help="Take trained setups from this run folder.")] = None,
) -> None:
    """Train the setups and measure their error rates against SNR."""
    run_and_print("compare", load(config, overrides), out=out, weights=weights)


@app.command()
def serve(config: ConfigFile = None, overrides: Overrides = None) -> None:
    """Offer this computer's radios over the link."""
    from testbed.link.host import Host
    from testbed.models.threads import limited_threads

    with limited_threads():
        Host(load(config, overrides)).run()


@app.command()
def keys(config: ConfigFile = None, overrides: Overrides = None) -> None:
    """Print this host's public key, making it if need be."""
    from testbed.link.keys import make_key

    typer.echo(make_key(load(config, overrides).link.key_file).public)


@app.command()
def report(
    folders: Annotated[list[Path], typer.Argument(help="A finished run, or several to overlay.")],
    config: ConfigFile = None,
    overrides: Overrides = None,
    out: Annotated[Path, typer.Option(help="The folder for the figures of several runs.")] = Path("overlay"),
) -> None:
    """Redraw a run's report with each panel for a paper, or overlay the curves of several runs."""
    from testbed.report.page import save_figure, write_report
    from testbed.report.paper import overlays
    from testbed.report.terminal import print_summary
    from testbed.run_files.folder import read_results

    runs = {folder: read_results(folder) for folder in folders}
    if len(runs) == 1:
        write_report(folders[0], runs[folders[0]], with_panels=True)
        print_summary(runs[folders[0]], folders[0])
        return
    are_distinct = len({folder.name for folder in runs} - {""}) == len(runs)
    for name, figure in overlays({each.name if are_distinct else str(each): runs[each] for each in runs}).items():
        save_figure(figure, out / name, with_panels=True)
        typer.echo(f"Figure: {out / name}.pdf")


for module in (onebit, uplink, recordings, campaign, monitor):
    app.add_typer(module.app)


def main() -> None:
    try:
        app(prog_name="testbed")
    except (TestbedError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
    except MemoryError:
        sys.exit("Error: This needs more memory than there is. Close other programs, or give it a smaller input.")
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        sys.exit(
            "Error: This needs torch, which a radio host lacks. Run it on the training host, or `pip install torch`."
        )
