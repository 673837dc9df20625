"""Training a learned setup, or loading one, and scoring it on captures that it never saw."""

from pathlib import Path
from typing import Any

import numpy as np

from testbed.captures.errors import ConfigError, DataError, TrainingError
from testbed.experiments.bench import Bench
from testbed.experiments.training.frame_data import Source, pairs_of
from testbed.experiments.training.loop import TrainingLoop
from testbed.models.autoencoder.networks import Autoencoder
from testbed.models.autoencoder.offline import WarmUp, bmi_in_gaussian_noise
from testbed.models.autoencoder.over_the_air import ReceiverTuning
from testbed.models.autoencoder.plan import TrainingPlan
from testbed.models.autoencoder.setups import LearnedSetup
from testbed.models.channels.fitting import ChannelFitting, join_pairs
from testbed.models.channels.scoring import score
from testbed.models.decoding.frames import Transceiver
from testbed.models.torch_tools import choose_device, seeded
from testbed.models.trainer import FRAMES_PER_CAPTURE, Proposal
from testbed.radio.waveform.constellation import qam
from testbed.radio.waveform.payload import block_layout
from testbed.run_files.checkpoint import Record
from testbed.run_files.weights import load_autoencoder, save_model

_LEAST_COLLAPSE_BITS = 0.25


def learn(bench: Bench, name: str, setup: LearnedSetup, source: Source) -> tuple[Autoencoder, dict[str, Any]]:
    config, bits = bench.config, bench.config.autoencoder.bits_per_symbol
    with seeded(config.seed, "autoencoder"):
        model = Autoencoder(config.autoencoder).to(choose_device(config.training.device))
    layout = block_layout(config.code, bits)
    plan = TrainingPlan(
        model,
        layout,
        config.frame,
        config.training,
        config.channel_model,
        config.training_snr_db,
        config.seed,
    )
    trainers = [WarmUp(plan), *setup.transmitter_trainers(plan), ReceiverTuning(plan)]
    untrained_bmi = bmi_in_gaussian_noise(plan)
    record = TrainingLoop(bench, name, trainers, source, Record(points=model.constellation())).run()
    record.note_sent(model.constellation())
    if bench.inputs.captures and not record.figures:
        raise DataError(
            f"No capture in {bench.inputs.captures} was sent with Gray QAM, so {name} has nothing to learn from."
        )

    summary: dict[str, Any] = {"tx_updates": record.tx_updates, "history": record.history()}
    _require_no_collapse(name, plan, untrained_bmi, summary["history"])
    for fitting in [trainer for trainer in trainers if isinstance(trainer, ChannelFitting)][-1:]:
        captures = source.held_out(Proposal(qam(bits), FRAMES_PER_CAPTURE, time_domain=True), "channel", 1)
        summary["channel_model"] = score(fitting.model, join_pairs([pairs_of(capture) for capture in captures]))
        summary["channel_model"]["sample_rate_hz"] = captures[0].settings.sample_rate_hz
        save_model(bench.folder.weights(f"{name}-channel"), fitting.model, {})
    return model, summary


def _require_no_collapse(name: str, plan: TrainingPlan, untrained_bmi: float, history: dict[str, Any]) -> None:
    """Weights may diverge and stay finite. A poor link lowers only the measured BMI, and an odd one only the other."""
    seen = [value for key, rows in history.items() if key.endswith("/bmi") for _, value in rows]
    best, final = max([untrained_bmi, *seen]), max([bmi_in_gaussian_noise(plan), *seen[-1:]])
    if not final > best - max(best / 2, _LEAST_COLLAPSE_BITS):
        raise TrainingError(
            f"Training diverged: the BMI of {name} fell from {best:.2f} to {final:.2f} bits, so it was not stored. "
            "Lower training.tx_learning_rate or training.rx_learning_rate."
        )


def predicted_bmi(summary: dict[str, Any]) -> float | None:
    """What the last steps through the channel model reached."""
    rows = next((rows for key, rows in reversed(summary["history"].items()) if key.startswith("offline")), None)
    return float(np.mean([value for _, value in rows[-max(1, len(rows) // 5) :]])) if rows else None


def load_trained(bench: Bench, name: str, path: Path) -> tuple[Transceiver, dict[str, Any]]:
    model, summary = load_autoencoder(path)
    if model.bits != (wanted := bench.config.autoencoder.bits_per_symbol):
        raise ConfigError(
            f"{path} has {model.bits} bits a symbol, but autoencoder.bits_per_symbol = {wanted}. Change the setting."
        )
    save_model(bench.folder.weights(name), model, summary)
    return model.to(choose_device(bench.config.training.device)).transceiver(bench.config.autoencoder.decoder), summary
