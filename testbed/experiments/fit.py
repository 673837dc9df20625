"""`testbed fit`: channel models, scored on data that they did not see."""

from pathlib import Path
from typing import Any

from testbed.captures.arrays import read_arrays
from testbed.captures.errors import DataError
from testbed.config import Config
from testbed.experiments.bench import Bench, Inputs
from testbed.experiments.checkpoint import Record
from testbed.experiments.frame_data import adopt_stored_format, open_source, pairs_of
from testbed.experiments.prediction import measured_errors, predicted_errors
from testbed.experiments.training_loop import TrainingLoop
from testbed.models.channels.fitting import (
    CHANNEL_MODELS,
    FRAMES_PER_CAPTURE,
    ChannelFitting,
    as_frames,
    join_pairs,
    new_channel_model,
)
from testbed.models.channels.scoring import score, split_pairs
from testbed.models.names import look_up
from testbed.models.torch_tools import choose_device
from testbed.models.trainer import Proposal, SamplePairs
from testbed.progress import track
from testbed.radio.waveform.constellation import qam
from testbed.weights import save_model


def prepare(config: Config, inputs: Inputs) -> Config:
    for kind in config.channel_model.kinds:
        look_up(CHANNEL_MODELS, kind, "channel_model.kinds")
    choose_device(config.training.device)
    if inputs.recording:
        _read_pair(inputs.recording, config.channel_model.max_samples)
    return adopt_stored_format(config, inputs.captures) if inputs.captures else config


def _read_pair(path: Path, max_samples: int) -> tuple[SamplePairs, float | None]:
    arrays = read_arrays(path)
    sent, received = (as_frames(arrays.require(name).squeeze(), name) for name in ("x", "y"))
    if sent.shape != received.shape:
        raise DataError(
            f"x {sent.shape} and y {received.shape} in {path} differ in shape. Cut them to the same length."
        )
    kept = slice(max(1, max_samples // sent.shape[1])), slice(max_samples)
    return SamplePairs(sent[kept], received[kept]), arrays.sample_rate_hz()


def run(bench: Bench) -> dict[str, Any]:
    config, settings = bench.config, bench.config.channel_model
    captures, measured = [], None
    if path := bench.inputs.recording:
        pairs, sample_rate_hz = _read_pair(path, settings.max_samples)
        bench.folder.note_source(f"the recording {path.name}")
        training, held_out = split_pairs(pairs, settings.held_out)
    else:
        source = open_source(bench, "data")
        proposal = Proposal(qam(config.autoencoder.bits_per_symbol), FRAMES_PER_CAPTURE, time_domain=True)
        fetched = (source.fetch(proposal, "channel", step) for step in track(range(settings.captures), "Measuring"))
        training = join_pairs([pairs_of(capture) for capture in fetched if capture])
        captures = source.held_out(proposal, "channel", settings.held_out_captures)
        held_out, sample_rate_hz = join_pairs(list(map(pairs_of, captures))), captures[0].settings.sample_rate_hz
        measured = measured_errors(bench, captures)

    scores = {}
    for kind in settings.kinds:
        model = new_channel_model(kind, settings, config.seed, choose_device(config.training.device))
        record = TrainingLoop(bench, kind, [ChannelFitting(model, config.seed, training)], None, Record()).run()
        save_model(bench.folder.weights(f"{kind}-channel"), model, {})
        scores[kind] = score(model, held_out) | {"sample_rate_hz": sample_rate_hz, "history": record.history()}
        if measured:
            predicted = predicted_errors(bench, model, captures, measured["snr_db"])
            scores[kind] |= {"measured_errors": measured, "predicted_errors": predicted}
    return {"channel_models": scores}
