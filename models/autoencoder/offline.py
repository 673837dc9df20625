"""Trainers that need no radio, because their channel is a differentiable model."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from testbed.models.autoencoder.differentiable import Channel, grid_through, random_taps
from testbed.models.autoencoder.objective import Losses, Objective
from testbed.models.autoencoder.plan import TrainingPlan
from testbed.models.torch_tools import DecayingAdam, seeded
from testbed.radio.waveform.streams import derive_seed

_WARMUP_RATE = 5e-3
_PROBE_FRAMES = 2


def random_labels(plan: TrainingPlan, frames: int) -> Tensor:
    design = plan.model.design
    return torch.randint(2**design.bits, (frames, design.frame.data_points), device=plan.model.device)


def losses_in_white_noise(plan: TrainingPlan, objective: Objective) -> Losses:
    """Of the model as it stands, at the training SNR."""
    with seeded(plan.seed, "probe"):
        labels = random_labels(plan, _PROBE_FRAMES)
        grid = grid_through(plan.model, torch.clone, labels, plan.snr_db, plan.antennas)
        return objective(plan.receiver, grid, labels)


class WarmUp:
    """Teaches a new receiver to demap on simulated multipath, so that no airtime is spent on that."""

    name, lag, gathers = "warm-up", 0, 0

    def __init__(self, plan: TrainingPlan) -> None:
        self._plan, self._objective, self.receiver = plan, plan.objective(0), plan.receiver_optimiser(_WARMUP_RATE)
        usual = plan.recipe.warmup_steps if self.receiver.parameters else 0
        self.steps: int = usual if plan.training.warmup_steps is None or not usual else plan.training.warmup_steps

    def state(self) -> list[Any]:
        return [self._plan.model, self.receiver]

    def propose(self, step: int) -> None:
        return None

    def update(self, step: int, found: Any) -> dict[str, float]:
        plan = self._plan
        with seeded(plan.seed, self.name, step):
            labels = random_labels(plan, 1)
            with torch.no_grad():
                snr_db = plan.snr_db_at(torch.rand(1, device=labels.device))
                grid = grid_through(plan.model, random_taps, labels, snr_db, plan.antennas)
            losses = self._objective(plan.receiver, grid, labels)
        self.receiver.descend(losses.receiver.mean(), step / self.steps)
        return {}


class ThroughChannel:
    """Trains all parts end to end through OFDM and a time-domain channel."""

    lag, gathers = 0, 0

    def __init__(self, plan: TrainingPlan, channel: Channel, name: str = "offline") -> None:
        self.name, self.steps = name, plan.training.offline_steps
        self._plan, self._channel, self._objective = plan, channel, plan.objective()
        self.receiver, self.transmitter = plan.receiver_optimiser(), plan.transmitter_optimisers()

    def state(self) -> list[Any]:
        return [self._plan.model, self.receiver, *self.transmitter]

    def propose(self, step: int) -> None:
        return None

    def update(self, step: int, found: Any) -> dict[str, float]:
        plan, progress = self._plan, step / self.steps
        stand_in = plan.recipe.stand_in(plan.model, progress) if not plan.training.decoder_iterations else None
        with seeded(plan.seed, self.name, step):
            labels = self._labels(step)
            grid = grid_through(plan.model, self._channel, labels, plan.annealed_snr_db(progress), plan.antennas)
            losses = self._objective(stand_in or plan.receiver, grid, labels)
        self._descend(losses, 0.0, self.transmitter if stand_in else [*self.transmitter, self.receiver], progress)
        return {"bmi": float(self._objective.bmi(losses))} if step % 20 == 0 else {}

    def _descend(self, losses: Losses, penalty: Tensor | float, learning: list[DecayingAdam], progress: float) -> None:
        # One pass back serves all, unless the receiver has a loss of its own.
        apart = self.receiver in learning and losses.receiver is not losses.transmitter
        for optimiser in learning:
            optimiser.forget_gradients()
        weights = [each for optimiser in (self.transmitter if apart else learning) for each in optimiser.parameters]
        (losses.transmitter.mean() + penalty).backward(inputs=weights, retain_graph=apart)
        if apart:
            self.receiver.find_gradients(losses.receiver.mean())
        for optimiser in learning:
            optimiser.step(progress)

    def _labels(self, step: int) -> Tensor:
        plan, placement = self._plan, self._plan.model.design.placement
        labels = random_labels(plan, plan.batch_frames)
        if plan.training.decoder_iterations:
            coded = placement.layout.draw(len(labels) * placement.blocks, derive_seed(plan.seed, self.name, step))[1]
            by_frame = torch.from_numpy(coded.reshape(len(labels), -1).astype(np.int64))
            labels[:, : by_frame.shape[1]] = by_frame.to(labels.device)
        return labels
