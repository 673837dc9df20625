"""Training a receiver on captures, with fresh noise in every pass, and validating it on others."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from testbed.captures.errors import TrainingError
from testbed.models.autoencoder.bridge import copy_of
from testbed.models.autoencoder.plan import TrainingPlan
from testbed.models.torch_tools import has_collapsed, require_finite, seeded
from testbed.models.trainer import FRAMES_PER_CAPTURE, Proposal
from testbed.radio.waveform.demodulation import FoundFrames
from testbed.radio.waveform.grid import Grid
from testbed.radio.waveform.payload import payload_of
from testbed.radio.waveform.receiver import equalise
from testbed.radio.waveform.streams import derive_seed

_VALIDATION_EVERY = 6
_VALIDATIONS = 10
# Frames that are shuffled together, and the most that validate.
_POOL_FRAMES = 600


def examples_of(
    captures: Sequence[FoundFrames], snrs_db: Sequence[float], seed: int, device: torch.device
) -> tuple[Grid, Tensor]:
    """The frames, each capture at its SNR, and their labels [frame, data point]."""
    noisy = [
        each.at_snr(snr, derive_seed(seed, index))
        for index, (each, snr) in enumerate(zip(captures, snrs_db, strict=True))
    ]
    labels = np.concatenate([payload_of(each.request).labels[each.indices] for each in captures])
    return Grid.join([equalise(each).grid for each in noisy]).to(device), torch.tensor(labels, device=device).long()


class _BestSoFar(nn.Module):
    bmi: Tensor

    def __init__(self, receiver: Any) -> None:
        super().__init__()
        self.receiver = copy_of(receiver)[0]
        self.register_buffer("bmi", torch.tensor(-torch.inf))


class ReceiverTraining:
    """It ends with the weights that did best on the validation captures, which may be those that it began with."""

    name, lag = "tuning", 2

    def __init__(self, plan: TrainingPlan) -> None:
        self._plan, self._objective, self._validating = plan, plan.objective(), plan.objective(0)
        self.receiver, self._best = plan.receiver_optimiser(), _BestSoFar(plan.model.receiver)
        self.gathers = plan.training.tuning_captures if self.receiver.parameters else 0
        one_pass = -(-self.gathers * FRAMES_PER_CAPTURE // plan.batch_frames)
        self._descents = self.gathers and (plan.training.receiver_steps or max(plan.recipe.receiver_steps, one_pass))
        self.steps = self.gathers + self._descents
        self._captures: list[FoundFrames] = []
        self._pool: tuple[int, Grid, Tensor] | None = None
        self._validation: tuple[Grid, Tensor] | None = None

    def state(self) -> list[Any]:
        return [self._plan.model, self.receiver, self._best]

    def propose(self, step: int) -> Proposal | None:
        return Proposal(self._plan.model.modulator()) if step < self.gathers else None

    def update(self, step: int, found: FoundFrames | None) -> dict[str, float]:
        if found is not None:
            self._captures.append(found)
        if found is not None or not self._captures:
            return {}
        descent = step - self.gathers
        figures = self._validate() if descent % -(-self._descents // _VALIDATIONS) == 0 else {}
        with seeded(self._plan.seed, self.name, step):
            losses = self._objective(self._plan.receiver, *self._batch(descent))
        self.receiver.descend(losses.receiver.mean(), descent / self._descents)
        return self._finish() if step == self.steps - 1 else figures

    def _split(self) -> tuple[list[FoundFrames], list[FoundFrames]]:
        """For training and for validation. A single capture has to serve both."""
        kept = max(1, len(self._captures) // _VALIDATION_EVERY)
        return self._captures[:-kept] or self._captures, self._captures[-kept:]

    def _batch(self, descent: int) -> tuple[Grid, Tensor]:
        plan, captures = self._plan, self._split()[0]
        frames = max(1, sum(each.indices.size for each in captures) // len(captures))
        size = min(len(captures), max(1, _POOL_FRAMES // frames))
        number, place = divmod(descent, max(1, size * frames // plan.batch_frames))
        if self._pool is None or self._pool[0] != number:
            rng = np.random.default_rng(derive_seed(plan.seed, self.name, number))
            order = np.random.default_rng(plan.seed).permutation(len(captures))
            chosen = order.take(range(number * size, (number + 1) * size), mode="wrap")
            snrs_db = plan.snr_db_at((rng.permutation(size) + rng.random(size)) / size)
            grid, labels = examples_of(
                [captures[each] for each in chosen], snrs_db, int(rng.integers(2**62)), plan.model.device
            )
            shuffled = torch.tensor(rng.permutation(len(labels)), device=labels.device)
            self._pool = number, grid[shuffled], labels[shuffled]
        _, grid, labels = self._pool
        batch = (place * plan.batch_frames + torch.arange(plan.batch_frames, device=labels.device)) % len(labels)
        return grid[batch], labels[batch]

    @torch.no_grad()
    def _validate(self) -> dict[str, float]:
        plan, best = self._plan, self._best
        require_finite(self.receiver.parameters, f"the receiver of {plan.model.name}")
        if self._validation is None:
            captures = self._split()[1]
            captures = captures[: max(1, _POOL_FRAMES // captures[0].indices.size)]
            snrs_db, seed = [plan.validation_snr_db] * len(captures), derive_seed(plan.seed, "validation")
            self._validation = examples_of(captures, snrs_db, seed, plan.model.device)
        grid, labels = self._validation
        plan.model.eval()
        with seeded(plan.seed, "validation"):
            batches = torch.arange(len(labels), device=labels.device).split(4 * plan.batch_frames)
            total = sum(
                self._validating.bmi(self._validating(plan.receiver, grid[each], labels[each])) * len(each)
                for each in batches
            )
        plan.model.train()
        if (bmi := float(total) / len(labels)) > best.bmi:
            best.bmi.fill_(bmi)
            best.receiver.load_state_dict(plan.model.receiver.state_dict())
        return {"bmi": bmi}

    def _finish(self) -> dict[str, float]:
        figures, model = self._validate(), self._plan.model
        if has_collapsed(float(self._best.bmi), figures["bmi"]):
            raise TrainingError(
                f"Training diverged: the BMI of {model.name} fell from {self._best.bmi:.2f} to {figures['bmi']:.2f} "
                "bits, so it was not stored. Lower training.rx_learning_rate."
            )
        model.receiver.load_state_dict(self._best.receiver.state_dict())
        return figures
