"""Training a receiver on captures, with fresh noise in every pass, and validating it on others."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from testbed.captures.errors import TrainingError
from testbed.models.autoencoder.bridge import copy_of, on_tensors
from testbed.models.autoencoder.plan import TrainingPlan
from testbed.models.channels.fitting import ChannelModel
from testbed.models.channels.generated import generated_samples
from testbed.models.decoding.idd import decode_grid
from testbed.models.decoding.placement import placement_of
from testbed.models.steps import Number
from testbed.models.torch_tools import has_collapsed, require_finite, seeded
from testbed.models.trainer import FRAMES_PER_CAPTURE, Proposal
from testbed.models.transceiver.chain import Transceiver, exact_transceiver
from testbed.radio.waveform.demodulation import FoundFrames, frames_in
from testbed.radio.waveform.grid import Grid
from testbed.radio.waveform.payload import payload_of
from testbed.radio.waveform.receiver import Reception, equalise
from testbed.radio.waveform.streams import derive_seed

_VALIDATION_EVERY = 6
_MOST_VALIDATIONS, _LEAST_STEPS_BETWEEN = 10, 40
# Frames that are shuffled together, and the most that validate.
_POOL_FRAMES = 600
# Making up a frame costs more than learning from it, so each is used with several draws of the noise.
_NOISE_DRAWS = 4


def examples_of(
    captures: Sequence[FoundFrames],
    snrs_db: Sequence[float],
    seed: int,
    device: torch.device,
    grid_of: Callable[[int, Reception], Grid] = lambda _, reception: reception.grid,
) -> tuple[Grid, Tensor]:
    """The frames, each capture at its SNR, and their labels [frame, data point]."""
    grids = [
        grid_of(index, equalise(each.at_snr(snr, derive_seed(seed, index))))
        for index, (each, snr) in enumerate(zip(captures, snrs_db, strict=True))
    ]
    labels = np.concatenate([payload_of(each.request).labels[each.indices] for each in captures])
    return Grid.join(grids).to(device), torch.tensor(labels, device=device).long()


class _OnPools:
    """Descends on batches from a pool of frames, which stays on the device until each has been used."""

    name: str

    def __init__(self, plan: TrainingPlan) -> None:
        self._plan, self._objective, self.receiver = plan, plan.objective(), plan.receiver_optimiser()
        self._pool: tuple[int, Grid, Tensor] | None = None
        self._step = plan.step(self._descent)

    def _descend(
        self, descent: int, descents: int, pool_frames: int, captures_of: Callable[[int], list[FoundFrames]]
    ) -> None:
        """`captures_of` gives those of each pool, by its number."""
        plan = self._plan
        number, place = divmod(descent, plan.recipe.pool_passes * max(1, pool_frames // plan.batch_frames))
        if self._pool is None or self._pool[0] != number:
            self._pool = number, *self._shuffled(captures_of(number), number)
        _, grid, labels = self._pool
        batch = (place * plan.batch_frames + torch.arange(plan.batch_frames, device=labels.device)) % len(labels)
        with seeded(plan.seed, self.name, descent):
            self._step(grid[batch], labels[batch], descent / descents)

    def _descent(self, grid: Grid, labels: Tensor, progress: Number) -> None:
        self.receiver.descend(self._objective(self._plan.receiver, grid, labels).receiver.mean(), progress)

    def _shuffled(self, captures: list[FoundFrames], number: int) -> tuple[Grid, Tensor]:
        plan, size = self._plan, len(captures)
        rng = np.random.default_rng(derive_seed(plan.seed, self.name, number))
        snrs_db = plan.snr_db_at((rng.permutation(size) + rng.random(size)) / size)
        grid, labels = examples_of(captures, snrs_db, int(rng.integers(2**62)), plan.model.device, self._grid_of)
        shuffled = torch.tensor(rng.permutation(len(labels)), device=labels.device)
        return grid[shuffled], labels[shuffled]

    @cached_property
    def _classical(self) -> Transceiver | None:
        """Where the mapper is a table of points."""
        points = self._plan.model.modulator().constellation
        return None if points is None else exact_transceiver(points)

    def _grid_of(self, index: int, reception: Reception) -> Grid:
        """A share of the captures comes as in a second try, with the channel refined from the classical decoding."""
        share, settings = self._plan.chosen("refined_share"), self._plan.model.design.settings
        if int((index + 1) * share) == int(index * share) or not settings.refine or self._classical is None:
            return reception.grid
        placement = placement_of(reception.found.request, reception.indices)
        beliefs = decode_grid(self._classical.receiver, reception.grid, placement, settings)[2]
        return reception.refined(*self._classical.modulator.moments(beliefs, placement)).grid


class GeneratedTraining(_OnPools):
    """Trains the receiver on captures that a channel model makes up, so that it sees far more frames than were sent."""

    lag, gathers = 0, 0

    def __init__(self, plan: TrainingPlan, channel: ChannelModel, name: str) -> None:
        super().__init__(plan)
        self.name, self._channel, self.steps = name, channel, int(plan.chosen("generated_steps"))
        self._captures = lru_cache(1)(self._generate)

    def state(self) -> list[Any]:
        return [self._plan.model, self.receiver]

    def propose(self, step: int) -> None:
        return None

    def update(self, step: int, found: Any) -> dict[str, float]:
        self._descend(step, self.steps, _POOL_FRAMES, lambda number: self._captures(number // _NOISE_DRAWS))
        return {}

    def _generate(self, number: int) -> list[FoundFrames]:
        plan, design, modulator = self._plan, self._plan.model.design, self._plan.model.modulator()
        seeds = (derive_seed(plan.seed, self.name, number, each) for each in range(_POOL_FRAMES // FRAMES_PER_CAPTURE))
        requests = (modulator.request(seed=seed, frame=design.frame, code=design.code) for seed in seeds)
        found = (frames_in(generated_samples(self._channel, each, plan.antennas), each) for each in requests)
        if not (captures := list(filter(None, found))):
            raise TrainingError(
                "No frame is found in what the channel model gives, so its fit has failed. "
                'Raise channel_model.captures, or set trained_by to "captures".'
            )
        return captures


class _BestSoFar(nn.Module):
    bmi: Tensor

    def __init__(self, receiver: Any) -> None:
        super().__init__()
        self.receiver = copy_of(receiver)[0]
        self.register_buffer("bmi", torch.tensor(-torch.inf))


class ReceiverTraining(_OnPools):
    """It ends with the weights that did best on the validation captures, which may be those that it began with."""

    name, lag = "tuning", 2

    def __init__(self, plan: TrainingPlan) -> None:
        super().__init__(plan)
        self._validating, self._best = plan.objective(0), _BestSoFar(plan.model.receiver)
        self.gathers: int = plan.chosen("tuning_captures") if self.receiver.parameters else 0
        one_pass = -(-self.gathers * FRAMES_PER_CAPTURE // plan.batch_frames)
        self._descents = self.gathers and (plan.training.receiver_steps or max(plan.recipe.receiver_steps, one_pass))
        self.steps = self.gathers + self._descents
        self._captures: list[FoundFrames] = []

    def state(self) -> list[Any]:
        return [self._plan.model, self.receiver, self._best]

    def propose(self, step: int) -> Proposal | None:
        return Proposal(self._plan.model.modulator()) if step < self.gathers else None

    def update(self, step: int, found: FoundFrames | None) -> dict[str, float]:
        if found is not None:
            self._captures.append(found)
        if found is not None or not self._captures:
            return {}
        descent, captures = step - self.gathers, self._split()[0]
        between = max(-(-self._descents // _MOST_VALIDATIONS), _LEAST_STEPS_BETWEEN)
        figures = {} if descent % between else self._validate()
        frames = max(1, sum(each.indices.size for each in captures) // len(captures))
        size = min(len(captures), max(1, _POOL_FRAMES // frames))

        def captures_of(number: int) -> list[FoundFrames]:
            order = np.random.default_rng(self._plan.seed).permutation(len(captures))
            return [captures[each] for each in order.take(range(number * size, (number + 1) * size), mode="wrap")]

        self._descend(descent, self._descents, size * frames, captures_of)
        return self._finish() if step == self.steps - 1 else figures

    def _split(self) -> tuple[list[FoundFrames], list[FoundFrames]]:
        """For training and for validation. A single capture has to serve both."""
        kept = max(1, len(self._captures) // _VALIDATION_EVERY)
        return self._captures[:-kept] or self._captures, self._captures[-kept:]

    @cached_property
    def _validation(self) -> tuple[Grid, Tensor]:
        plan, captures = self._plan, self._split()[1]
        captures = captures[: max(1, _POOL_FRAMES // captures[0].indices.size)]
        snrs_db, seed = [plan.validation_snr_db] * len(captures), derive_seed(plan.seed, "validation")
        return examples_of(captures, snrs_db, seed, plan.model.device, self._grid_of)

    @cached_property
    def _baseline(self) -> dict[str, float]:
        """What the exact demapper makes of the same frames."""
        if self._classical is None:
            return {}
        return {"baseline_bmi": self._validation_bmi(on_tensors(self._classical.receiver, self._plan.model.device))}

    @torch.no_grad()
    def _validation_bmi(self, receiver: Any) -> float:
        (grid, labels), objective = self._validation, self._validating
        with seeded(self._plan.seed, "validation"):
            batches = torch.arange(len(labels), device=labels.device).split(2 * self._plan.batch_frames)
            total = sum(objective.bmi(objective(receiver, grid[each], labels[each])) * len(each) for each in batches)
        return float(total) / len(labels)

    def _validate(self) -> dict[str, float]:
        plan, best = self._plan, self._best
        require_finite(self.receiver.parameters, f"the receiver of {plan.model.name}")
        plan.model.eval()
        bmi = self._validation_bmi(plan.receiver)
        plan.model.train()
        if bmi > best.bmi:
            best.bmi.fill_(bmi)
            best.receiver.load_state_dict(plan.model.receiver.state_dict())
        return {"bmi": bmi} | self._baseline

    def _finish(self) -> dict[str, float]:
        figures, model = self._validate(), self._plan.model
        if has_collapsed(float(self._best.bmi), figures["bmi"]):
            raise TrainingError(
                f"Training diverged: the BMI of {model.name} fell from {self._best.bmi:.2f} to {figures['bmi']:.2f} "
                "bits, so it was not stored. Lower training.rx_learning_rate."
            )
        model.receiver.load_state_dict(self._best.receiver.state_dict())
        return figures
