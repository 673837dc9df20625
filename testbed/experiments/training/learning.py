"""Training a setup that has weights, and everything else about setups that needs torch."""

from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np
import torch

from testbed.captures.errors import ConfigError, DataError, TrainingError
from testbed.config.schema import Config
from testbed.experiments.bench import Bench
from testbed.experiments.drives import within_limit
from testbed.experiments.frames import all_found_in
from testbed.experiments.training.loop import TrainingLoop
from testbed.experiments.training.sources import Source
from testbed.models.amplifier.drive_search import EmissionLimit
from testbed.models.autoencoder.autoencoder import Autoencoder, weights_of
from testbed.models.autoencoder.methods import require_trainable, trainers_of
from testbed.models.autoencoder.offline import bmi_in_white_noise
from testbed.models.autoencoder.plan import TrainingPlan
from testbed.models.autoencoder.setups import SETUPS, setup_for
from testbed.models.channels.fitting import ChannelFitting, join_pairs, pairs_of
from testbed.models.channels.scoring import score
from testbed.models.torch_tools import choose_device, has_collapsed, seeded
from testbed.models.trainer import Proposal
from testbed.models.transceiver.chain import Transceiver
from testbed.run_files.checkpoint import TrainingRecord
from testbed.run_files.weights import load_autoencoder, save_channel_model

_NUDGE = 1e-3


def new_model(config: Config, name: str) -> Autoencoder:
    with seeded(config.seed, "autoencoder"):
        model = Autoencoder(name, SETUPS[name].build(config.design), config.design, SETUPS[name].parts_of)
    return model.to(choose_device(config.training.device))


def new_plan(config: Config, name: str, antennas: int, limit: EmissionLimit | None = None) -> TrainingPlan:
    model, recipe = new_model(config, name), setup_for(name, config.design).recipe(config.design)
    plan = TrainingPlan(
        model, recipe, config.training, config.channel_model, config.training_snr_db, config.seed, antennas, limit
    )
    # Lazy layers get their weights in their first call.
    bmi_in_white_noise(plan)
    return plan


def before_training(config: Config, name: str, antennas: int) -> Transceiver:
    """For a dry run. Its weights are nudged, since a last layer of zeros would pass for one that ignores its input."""
    plan = new_plan(config, name, antennas)
    with seeded(config.seed, "nudge"), torch.no_grad():
        for each in weights_of(plan.model):
            each.add_(_NUDGE * torch.randn_like(each))
    return plan.model.transceiver("8-bit")


def require_learning(config: Config, name: str, antennas: int) -> None:
    require_trainable(str(setup_for(name, config.design).trained_by), new_plan(config, name, antennas))


def learn(bench: Bench, name: str, source: Source) -> tuple[Autoencoder, dict[str, Any]]:
    if limit := bench.limit:
        limit = replace(limit, plain_drive_db=limit.frame.backoff_db - within_limit(bench).config.frame.backoff_db)
    plan = new_plan(bench.config, name, source.antennas, limit)
    model, trainers, untrained_bmi = (
        plan.model,
        trainers_of(str(setup_for(name, plan.model.design).trained_by), plan),
        bmi_in_white_noise(plan),
    )
    record = TrainingLoop(
        bench, name, trainers, source, TrainingRecord(transmitter_sha256=model.modulator().sha256)
    ).run()
    record.note_sent((modulator := model.modulator()).sha256)
    if bench.inputs.captures and not record.figures:
        raise DataError(
            f"No capture in {bench.inputs.captures} was sent by the transmitter of {name}, which is Gray QAM unless "
            "it has a mapper or a shaper, so it has nothing to learn from."
        )

    summary: dict[str, Any] = {"tx_updates": record.tx_updates, "history": record.history()}
    _require_no_collapse(plan, untrained_bmi, summary["history"])
    for fitting in [trainer for trainer in trainers if isinstance(trainer, ChannelFitting)][-1:]:
        captures = source.held_out(Proposal(modulator, any_transmitter=True), "channel", 1)
        summary["channel_model"] = score(fitting.model, join_pairs(list(map(pairs_of, all_found_in(captures)))))
        summary["channel_model"]["sample_rate_hz"] = captures[0].settings.sample_rate_hz
        save_channel_model(bench.folder.weights(f"{name}-channel"), fitting.model)
    return model, summary


def _require_no_collapse(plan: TrainingPlan, untrained_bmi: float, history: dict[str, Any]) -> None:
    """A poor link lowers only the measured BMI, and an odd one only that in white noise."""
    seen = [value for key, rows in history.items() if key.endswith("/bmi") for _, value in rows]
    best, final = max([untrained_bmi, *seen]), max([bmi_in_white_noise(plan), *seen[-1:]])
    if has_collapsed(best, final):
        raise TrainingError(
            f"Training diverged: the BMI of {plan.model.name} fell from {best:.2f} to {final:.2f} bits, so it was not "
            "stored. Lower training.tx_learning_rate or training.rx_learning_rate."
        )


def predicted_bmi(summary: dict[str, Any]) -> float | None:
    """What the last steps through the channel model reached."""
    rows = next((rows for key, rows in reversed(summary["history"].items()) if fnmatch(key, "offline*/bmi")), None)
    return float(np.mean([value for _, value in rows[-max(1, len(rows) // 5) :]])) if rows else None


def weight_count(model: Autoencoder) -> int:
    """Real numbers in the parts that can learn."""
    return sum(each.numel() * (1 + each.is_complex()) for each in weights_of(model))


def load_trained(config: Config, path: Path) -> tuple[Autoencoder, dict[str, Any]]:
    model, summary = load_autoencoder(path)
    if model.design.bits != (wanted := config.design.bits):
        raise ConfigError(
            f"{path} has {model.design.bits} bits a symbol, but autoencoder.bits_per_symbol = {wanted}. "
            "Change the setting."
        )
    trained, frame = model.design.frame, config.frame
    if model.shaper is not None and (trained.length, trained.oversampling) != (frame.length, frame.oversampling):
        raise ConfigError(
            f"The shaper in {path} was trained for frames of {trained.length} samples at frame.oversampling = "
            f"{trained.oversampling}. Remove the frame settings that differ, or train it again."
        )
    return model.to(choose_device(config.training.device)), summary | {"weights": weight_count(model)}
