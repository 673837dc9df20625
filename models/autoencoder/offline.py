"""Trainers that need no radio, because their channel is a differentiable model."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from testbed.models.autoencoder.autoencoder import Autoencoder
from testbed.models.autoencoder.differentiable import Channel, grid_through, random_taps
from testbed.models.autoencoder.objective import Losses, Objective
from testbed.models.autoencoder.plan import TrainingPlan
from testbed.models.steps import Number
from testbed.models.torch_tools import DecayingAdam, seeded
from testbed.models.transceiver.parts import Parts
from testbed.models.transceiver.receivers import SymbolReceiver
from testbed.radio.waveform.streams import derive_seed

_WARMUP_RATE = 5e-3
_PROBE_FRAMES, _PROGRESS_FRAMES, _PROGRESS_POINTS = 2, 12, 8
# A step through the decoder draws its codewords from so many frames, which stay on the device.
_CODED_FRAMES = 1024


def random_labels(plan: TrainingPlan, frames: int) -> Tensor:
    design = plan.model.design
    return torch.randint(2**design.bits, (frames, design.frame.data_points), device=plan.model.device)


def losses_in_white_noise(plan: TrainingPlan, objective: Objective, frames: int = _PROBE_FRAMES) -> Losses:
    """Of the model as it stands, at the training SNR. Every call draws the same labels and noise."""
    with seeded(plan.seed, "probe"):
        labels = random_labels(plan, frames)
        grid = grid_through(plan.model, torch.clone, labels, plan.snr_db, plan.antennas)
        return objective(plan.receiver, grid, labels)


@torch.no_grad()
def bmi_in_white_noise(plan: TrainingPlan, frames: int = _PROBE_FRAMES) -> float:
    objective = plan.objective(0)
    plan.model.eval()
    bmi = float(objective.bmi(losses_in_white_noise(plan, objective, frames)))
    plan.model.train()
    return bmi


def progress_figures(plan: TrainingPlan, step: int, steps: int) -> dict[str, float]:
    """Now and then, the BMI at one SNR beside that of Gray QAM. A step's own BMI follows the annealing."""
    if step % -(-steps // _PROGRESS_POINTS) and step < steps - 1:
        return {}
    plain = replace(plan, model=Autoencoder("qam-csi", Parts(), plan.model.design).to(plan.model.device))
    return {
        "white_noise_bmi": bmi_in_white_noise(plan, _PROGRESS_FRAMES),
        "white_noise_baseline_bmi": bmi_in_white_noise(plain, _PROGRESS_FRAMES),
    }


class WarmUp:
    """Teaches a new receiver to demap on simulated multipath, so that no airtime is spent on that."""

    name, lag, gathers = "warm-up", 0, 0

    def __init__(self, plan: TrainingPlan) -> None:
        self._plan, self._objective, self.receiver = plan, plan.objective(0), plan.receiver_optimiser(_WARMUP_RATE)
        usual = plan.recipe.warmup_steps if self.receiver.parameters else 0
        self.steps: int = usual if plan.training.warmup_steps is None or not usual else plan.training.warmup_steps
        self._descend = plan.step(self._descent)

    def state(self) -> list[Any]:
        return [self._plan.model, self.receiver]

    def propose(self, step: int) -> None:
        return None

    def update(self, step: int, found: Any) -> dict[str, float]:
        with seeded(self._plan.seed, self.name, step):
            self._descend(step / self.steps)
        return {}

    def _descent(self, progress: Number) -> None:
        plan, labels = self._plan, random_labels(self._plan, 1)
        with torch.no_grad():
            snr_db = plan.snr_db_at(torch.rand(1, device=labels.device))
            grid = grid_through(plan.model, random_taps, labels, snr_db, plan.antennas)
        self.receiver.descend(self._objective(plan.receiver, grid, labels).receiver.mean(), progress)


class ThroughChannel:
    """Trains all parts end to end through OFDM and a time-domain channel."""

    lag, gathers = 0, 0

    def __init__(self, plan: TrainingPlan, channel: Channel, name: str = "offline") -> None:
        self.name, self.steps = name, plan.training.offline_steps
        self._plan, self._channel, self._objective = plan, channel, plan.objective()
        self.receiver, self.transmitter = plan.receiver_optimiser(), plan.transmitter_optimisers()
        self._descend = plan.step(self._descent)

    def state(self) -> list[Any]:
        return [self._plan.model, self.receiver, *self.transmitter]

    def propose(self, step: int) -> None:
        return None

    def update(self, step: int, found: Any) -> dict[str, float]:
        plan, progress = self._plan, step / self.steps
        stands_in = not plan.training.decoder_iterations and progress < plan.recipe.stand_in_until
        with seeded(plan.seed, self.name, step):
            bmi = self._descend(plan.annealed_snr_db(progress), progress, stands_in)
        return ({} if step % 20 else {"bmi": float(bmi)}) | progress_figures(plan, step, self.steps)

    def _descent(self, snr_db: Number, progress: Number, stands_in: bool) -> Any:
        plan, labels = self._plan, self._labels()
        grid = grid_through(plan.model, self._channel, labels, snr_db, plan.antennas)
        receiver = SymbolReceiver(plan.model.receiver.gaussian) if stands_in else plan.receiver
        losses = self._objective(receiver, grid, labels)
        self._move(losses, 0.0, self.transmitter if stands_in else [*self.transmitter, self.receiver], progress)
        return self._objective.bmi(losses)

    def _move(self, losses: Losses, penalty: Tensor | float, learning: list[DecayingAdam], progress: Number) -> None:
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

    def _labels(self) -> Tensor:
        labels = random_labels(self._plan, self._plan.batch_frames)
        if self._plan.training.decoder_iterations:
            chosen = torch.randint(_CODED_FRAMES, (len(labels),), device=labels.device)
            labels[:, : self._coded_labels.shape[1]] = self._coded_labels[chosen]
        return labels

    @cached_property
    def _coded_labels(self) -> Tensor:
        placement = self._plan.model.design.placement
        coded = placement.layout.draw(_CODED_FRAMES * placement.blocks, derive_seed(self._plan.seed, self.name))[1]
        return torch.tensor(coded.reshape(_CODED_FRAMES, -1), device=self._plan.model.device)
