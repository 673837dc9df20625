"""Commands that read other tools' recordings, or write for other tools."""

import math
from pathlib import Path
from typing import Annotated

import typer

from testbed.captures.errors import ConfigError
from testbed.commands.options import Captures, ConfigFile, Out, Overrides, load, run_and_print

app = typer.Typer()

SampleRate = Annotated[
    float | None, typer.Option("--sample-rate", metavar="HZ", help="Such as 20e6. It replaces the file's.")
]
Datatype = Annotated[str | None, typer.Option(help="cf32_le, cu8 or another of SigMF's. It replaces the file's.")]
Channels = Annotated[int | None, typer.Option(help="How many channels a raw file interleaves. Default: 1.")]
Channel = Annotated[int | None, typer.Option(help="Use this channel only, counted from 0.")]
Name = Annotated[str | None, typer.Option(help="One array or recording of several; or two arrays or columns, as I,Q.")]
Verify = Annotated[bool, typer.Option(help="Stop at a wrong checksum or a cut file.")]


@app.command()
def inspect(
    file: Annotated[Path, typer.Argument(help="SigMF, raw samples, IQ WAV, .npy, .npz, .mat or CSV.")],
    sample_rate: SampleRate = None,
    datatype: Datatype = None,
    channels: Channels = None,
    channel: Channel = None,
    name: Name = None,
    verify: Verify = True,
    whole: Annotated[bool, typer.Option("--whole", help="Examine every sample, however long that takes.")] = False,
    config: ConfigFile = None,
    overrides: Overrides = None,
    out: Out = None,
) -> None:
    """Show a recording's metadata, level, spectrogram and frames."""
    from testbed.captures.recordings.reader import open_recording
    from testbed.captures.recordings.sigmf_files import MissingSamples
    from testbed.inspection import findings

    settings = load(config, overrides)
    try:
        recording = open_recording(
            file,
            sample_rate,
            datatype,
            channels=channels,
            channel=channel,
            name=name,
            verify=verify,
            max_checksum_bytes=math.inf if whole else findings.QUICK_CHECKSUM_BYTES,
        )
    except MissingSamples as error:
        typer.echo(findings.as_text([("File", str(file)), *findings.metadata_rows(error.metadata)]))
        raise
    typer.echo(findings.as_text(findings.inspect(recording, settings, out, whole).rows))


@app.command()
def fit(
    sent: Annotated[
        Path | None, typer.Argument(help="What was sent; or, alone, an .npz or .mat file with sent x and received y.")
    ] = None,
    received: Annotated[Path | None, typer.Argument(help="What was received. Both as `inspect` reads them.")] = None,
    sample_rate: SampleRate = None,
    datatype: Datatype = None,
    sent_datatype: Annotated[str | None, typer.Option(help="Where it differs from --datatype.")] = None,
    received_datatype: Annotated[str | None, typer.Option(help="Where it differs from --datatype.")] = None,
    channels: Channels = None,
    sent_channel: Channel = None,
    received_channel: Channel = None,
    sent_name: Name = None,
    received_name: Name = None,
    verify: Verify = True,
    config: ConfigFile = None,
    overrides: Overrides = None,
    out: Out = None,
    captures: Captures = None,
) -> None:
    """Fit a channel model and score it on held-out data."""
    from testbed.captures.recordings.reader import is_raw, open_recording
    from testbed.config.loading import load_config
    from testbed.report.terminal import print_summary
    from testbed.run_files.progress import say

    names = {"channel_model.sent_name": sent_name, "channel_model.received_name": received_name}
    settings = load_config(load(config, overrides), {key: name for key, name in names.items() if name})
    described = (sample_rate, datatype, sent_datatype, received_datatype, channels, sent_channel, received_channel)
    if received is None and verify and all(each is None for each in described):
        run_and_print("fit", settings, out=out, captures=captures, recording=sent)
        return
    if sent is None or captures:
        raise ConfigError("These options describe files: run `testbed fit SENT RECEIVED`, without --captures.")

    sent_name, received_name = settings.channel_model.sent_name, settings.channel_model.received_name
    if received is None:
        received, sent_name, received_name = sent, sent_name or "x", received_name or "y"
    sides = (
        (sent, sent_datatype, sent_channel, sent_name),
        (received, received_datatype, received_channel, received_name),
    )
    # Beside a file that needs it, --datatype is not meant for one that states its own.
    meant = [path for path, own_datatype, *_ in sides if is_raw(path) and not own_datatype] or [sent, received]
    pair = [
        open_recording(
            path,
            sample_rate,
            own_datatype or (datatype if path in meant else None),
            channels=None if channel is None else channels,
            channel=channel,
            name=name,
            verify=verify,
        )
        for path, own_datatype, channel, name in sides
    ]
    if channels and sent_channel is received_channel is None:
        raise ConfigError("--channels needs --sent-channel or --received-channel, for each file that it describes.")
    for recording in pair:
        for warning in recording.warnings:
            say(f"{recording.path}: {warning}")

    from testbed.experiments.fitting.fit import fit_recordings

    results = fit_recordings(pair[0], pair[1], settings, out=out)
    print_summary(results, Path(results["folder"]))


@app.command()
def export(
    folder: Annotated[Path, typer.Argument(help="A run, a campaign, or any folder of captures.")],
    licence: Annotated[
        str | None,
        typer.Option("--licence", "--license", help="An SPDX name such as CC-BY-4.0, or a URL. Default: none granted."),
    ] = None,
    author: Annotated[str | None, typer.Option(help="Whom to credit.")] = None,
    config: ConfigFile = None,
    overrides: Overrides = None,
    out: Annotated[Path | None, typer.Option(help="A new folder. Default: runs/NAME-export.")] = None,
) -> None:
    """Pack a run as a data set that others can use without this program."""
    from testbed.export.data_set import export_run

    made = export_run(folder, out, licence=licence, author=author)
    counts = ", ".join(f"{len(made[key])} {key}" for key in ("captures", "weights", "constellations"))
    typer.echo(f"Wrote {made['folder']}: {counts}.")
    if licence is None:
        typer.echo("It grants no licence. To let others use it, export it with one, such as --licence CC-BY-4.0.")
