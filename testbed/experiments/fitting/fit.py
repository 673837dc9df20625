"""`testbed fit`: channel models, scored on data that they did not see."""

from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any

from testbed.captures.capture import Capture
from testbed.captures.recordings.recording import Recording
from testbed.config.loading import ConfigSource, load_config
from testbed.config.schema import Config
from testbed.experiments.bench import Bench, Inputs
from testbed.experiments.fitting.pair_file import read_pair
from testbed.experiments.fitting.pairing import pair_up
from testbed.experiments.fitting.prediction import measured_errors, predicted_errors
from testbed.experiments.frames import all_found_in
from testbed.experiments.runner import naming_lack_of_memory
from testbed.experiments.training.loop import TrainingLoop
from testbed.experiments.training.sources import open_source
from testbed.experiments.training.stored import adopt_stored_format
from testbed.models.channels.fitting import (
    CHANNEL_MODELS,
    ChannelFitting,
    join_pairs,
    new_channel_model,
    pairs_of,
)
from testbed.models.channels.scoring import score, split_pairs
from testbed.models.names import look_up
from testbed.models.threads import limited_threads
from testbed.models.torch_tools import choose_device
from testbed.models.trainer import Proposal, SamplePairs
from testbed.models.transceiver.modulator import Modulator
from testbed.radio.waveform.constellation import qam
from testbed.run_files.fingerprints import Fingerprint
from testbed.run_files.folder import RunFolder
from testbed.run_files.progress import reporting_to, track
from testbed.run_files.weights import save_channel_model


def prepare(config: Config, inputs: Inputs) -> Config:
    for kind in config.channel_model.kinds:
        look_up(CHANNEL_MODELS, kind, "channel_model.kinds")
    choose_device(config.training.device)
    if inputs.recording:
        read_pair(inputs.recording, config.channel_model)
    return adopt_stored_format(config, inputs.captures) if inputs.captures else config


def run(bench: Bench) -> dict[str, Any]:
    config, settings = bench.config, bench.config.channel_model
    if path := bench.inputs.recording:
        pairs, sample_rate_hz = read_pair(path, settings)
        bench.folder.note_source(f"the recording {path.name}")
        return _fit(bench, *split_pairs(pairs, settings.held_out), sample_rate_hz, [])
    source = open_source(bench, "data")
    proposal = Proposal(Modulator.of(qam(config.autoencoder.bits_per_symbol)), any_transmitter=True)
    fetched = (source.fetch(proposal, "channel", step) for step in track(range(settings.captures), "Measuring"))
    training = join_pairs(list(map(pairs_of, all_found_in([capture for capture in fetched if capture]))))
    captures = source.held_out(proposal, "channel", settings.held_out_captures)
    held_out = join_pairs(list(map(pairs_of, all_found_in(captures))))
    return _fit(bench, training, held_out, captures[0].settings.sample_rate_hz, captures)


@limited_threads()
@naming_lack_of_memory()
def fit_recordings(
    sent: Recording, received: Recording, config: ConfigSource = None, *, out: str | PathLike[str] | None = None
) -> dict[str, Any]:
    """Do what `testbed fit SENT RECEIVED` does. Returns the content of results.json, and its `folder`."""
    from testbed.report.page import write_report

    config = prepare(load_config(config), Inputs())
    pair = pair_up(sent, received, config.channel_model.max_samples)
    with ExitStack() as resources:
        inputs, place = {"sent": str(sent.path), "received": str(received.path)}, None if out is None else Path(out)
        samples = Fingerprint(f"{sent.path.name} or {received.path.name}", pair.sha256())
        folder = RunFolder("fit", config, inputs, place, resources, fingerprints=dict.fromkeys(inputs, samples))
        resources.enter_context(reporting_to(folder.path))
        folder.note_source(f"the recordings {sent.path.name} and {received.path.name} ({pair.summary})")
        parts = split_pairs(pair.samples, config.channel_model.held_out)
        results = _fit(Bench(config, Inputs(), folder, resources), *parts, pair.sample_rate_hz, [])
        results = folder.finish(results | {"alignment": pair.alignment})
    write_report(folder.path, results)
    return results | {"folder": str(folder.path)}


def _fit(
    bench: Bench, training: SamplePairs, held_out: SamplePairs, sample_rate_hz: float | None, captures: list[Capture]
) -> dict[str, Any]:
    """`captures` are those that were held out, if the samples came from any."""
    config, settings = bench.config, bench.config.channel_model
    measured = measured_errors(bench, captures) if captures else None
    scores = {}
    for kind in settings.kinds:
        model = new_channel_model(kind, settings, config.seed, choose_device(config.training.device))
        record = TrainingLoop(
            bench, kind, [ChannelFitting(model, config.seed, training, cuda_graphs=config.training.cuda_graphs)]
        ).run()
        save_channel_model(bench.folder.weights(f"{kind}-channel"), model)
        scores[kind] = score(model, held_out) | {"sample_rate_hz": sample_rate_hz, "history": record.history()}
        if measured:
            predicted = predicted_errors(bench, model, captures, measured["snr_db"])
            scores[kind] |= {"measured_errors": measured, "predicted_errors": predicted}
    return {"channel_models": scores}
