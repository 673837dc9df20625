"""`testbed fit`: a channel model, scored on data that it did not see."""

from pathlib import Path
from typing import Any

from testbed.captures.arrays import read_arrays
from testbed.captures.errors import DataError
from testbed.config import Config
from testbed.experiments.bench import Bench, Inputs
from testbed.experiments.checkpoint import Record
from testbed.experiments.frame_data import adopt_stored_format, open_source, pairs_of
from testbed.experiments.training_loop import TrainingLoop
from testbed.models.channels.fitting import CHANNEL_MODELS, ChannelFitting, as_frames, join_pairs
from testbed.models.channels.scoring import score, split_pairs
from testbed.models.names import look_up
from testbed.models.torch_tools import choose_device
from testbed.models.trainer import Proposal, SamplePairs
from testbed.radio.waveform.constellation import qam
from testbed.weights import save_model


def prepare(config: Config, inputs: Inputs) -> Config:
    look_up(CHANNEL_MODELS, config.channel_model.kind, "channel_model.kind")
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
    device = choose_device(config.training.device)
    if path := bench.inputs.recording:
        pairs, sample_rate_hz = _read_pair(path, settings.max_samples)
        bench.folder.note_source(f"the recording {path.name}")
        training, held_out = split_pairs(pairs, settings.held_out)
        fitting = ChannelFitting(settings.kind, settings, config.seed, device, training)
        record = TrainingLoop(bench, settings.kind, [fitting], None, Record()).run()
    else:
        source, points = open_source(bench, settings.kind), qam(config.autoencoder.bits_per_symbol)
        fitting = ChannelFitting(settings.kind, settings, config.seed, device, lambda: points)
        record = TrainingLoop(bench, settings.kind, [fitting], source, Record()).run()
        captures = source.held_out(Proposal(points, 50, time_domain=True), "channel", 1)
        held_out, sample_rate_hz = (
            join_pairs([pairs_of(each) for each in captures]),
            captures[0].settings.sample_rate_hz,
        )
    save_model(bench.folder.weights(f"{settings.kind}-channel"), fitting.model, {})
    scores = score(fitting.model, held_out) | {"sample_rate_hz": sample_rate_hz, "history": record.history()}
    return {"channel_models": {settings.kind: scores}}
