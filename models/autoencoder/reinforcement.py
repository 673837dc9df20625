"""Training any mapper over the air by policy gradient, and its receiver on the same frames."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from testbed.models.autoencoder.offline import progress_figures
from testbed.models.autoencoder.on_captures import examples_of
from testbed.models.autoencoder.plan import TrainingPlan
from testbed.models.steps import Number
from testbed.models.torch_tools import seeded
from testbed.models.trainer import Proposal
from testbed.models.transceiver.mapping import reach_of
from testbed.radio.waveform.demodulation import FoundFrames
from testbed.radio.waveform.grid import Grid
from testbed.radio.waveform.payload import exploration_noise
from testbed.radio.waveform.streams import derive_seed

# The axes of [frame, payload symbol, data subcarrier] over which a value's effect on the losses spreads.
_AXES_OF_REACH = {"place": (), "symbol": (2,), "frame": (1, 2)}


class _Trial(nn.Module):
    """The mapper's weights as they were sent in one step."""

    step: Tensor

    def __init__(self, weights: list[Tensor]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(each.detach().clone() for each in weights).requires_grad_(False)
        self.register_buffer("step", torch.tensor(-1))


class PolicyGradient:
    """Each measurement trains the receiver, whose losses then move the mapper once.

    With x = sqrt(1 - s^2) v + s w sent for the mapper's value v, the gradient of the loss L is
    E[(L - baseline) grad log p(x | v)], and grad log p(x | v) is proportional to Re(conj(w) grad v).
    """

    name, gathers = "rl", 0

    def __init__(self, plan: TrainingPlan) -> None:
        self.steps, self.lag = plan.training.tx_updates, plan.training.lag
        self._plan, self._model, self._objective = plan, plan.model, plan.objective()
        self.receiver, self.mapper = plan.receiver_optimiser(), plan.transmitter_optimisers(plan.recipe.rl_betas)[0]
        self._trials = nn.ModuleList(_Trial(self.mapper.parameters) for _ in range(self.lag + 1))
        self._receive = plan.step(self._reception)

    def state(self) -> list[Any]:
        return [self._model, self.receiver, self.mapper, self._trials]

    @contextmanager
    def _as_sent_in(self, step: int) -> Iterator[None]:
        trial: Any = self._trials[step % len(self._trials)]
        weights = self.mapper.parameters
        newest = [each.detach().clone() for each in weights]
        with torch.no_grad():
            if trial.step != step:
                # Its result will arrive `lag` updates from now, so it is made where momentum will have led by then.
                trial.step.fill_(step)
                for sent, each in zip(trial.weights, weights, strict=True):
                    sent.copy_(each + self.lag * self.mapper.momentum_step(each, step / self.steps))
            torch._foreach_copy_(weights, list(trial.weights))
        try:
            yield
        finally:
            with torch.no_grad():
                torch._foreach_copy_(weights, newest)

    def propose(self, step: int) -> Proposal:
        training = self._plan.training
        with self._as_sent_in(step):
            frames = training.update_frames(self._model.design.bits)
            return Proposal(self._model.modulator(), frames, training.exploration_std)

    def update(self, step: int, found: FoundFrames | None) -> dict[str, float]:
        assert found is not None
        plan, design, explored = self._plan, self._model.design, self._plan.training.exploration_std**2
        # Exploration is noise too, so less is added, and the mapper is shaped for the training SNR itself.
        snr_db = plan.annealed_snr_db(step / self.steps)
        snr_db -= 10 * math.log10(max(1 - explored - explored * 10 ** (snr_db / 10), 0.25))
        grid, labels = examples_of([found], [snr_db], derive_seed(plan.seed, self.name, step), self._model.device)
        # To the receiver, exploration is just more noise around smaller values.
        grid = grid.replace(
            equalised=grid.equalised / math.sqrt(1 - explored),
            equalised_noise=(grid.equalised_noise + explored) / (1 - explored),
        )
        with self._as_sent_in(step), seeded(plan.seed, self.name, step):
            losses, bmi = self._train_receiver(step, grid, labels)
            labels = labels.view(len(labels), design.frame.payload_symbols, -1)
            noise = torch.tensor(exploration_noise(found.request)[found.indices], device=labels.device)
            scores = (noise.view(labels.shape).conj() * self._model.values(labels[:, None])[:, 0]).real
            self.mapper.find_gradients((self._advantages(losses, labels) * scores).mean())
        self.mapper.step(step / self.steps)
        return {"bmi": bmi} | progress_figures(plan, step, self.steps)

    def _train_receiver(self, step: int, grid: Grid, labels: Tensor) -> tuple[Tensor, float]:
        """One pass over the frames. Returns each symbol's loss [frame, data point], from before it was learned from."""
        plan, by_symbol, information = self._plan, [], []
        batches = torch.arange(len(labels), device=labels.device).split(plan.batch_frames)
        for index, frames in enumerate(batches):
            learns = bool(self.receiver.parameters) and index % plan.recipe.rl_receiver_every == 0
            losses, bmi = self._receive(
                grid[frames], labels[frames], (step + index / len(batches)) / self.steps, learns
            )
            by_symbol.append(self._by_frame(losses, len(frames)))
            information.append(bmi * len(frames))
        return torch.cat(by_symbol), float(torch.stack(information).sum()) / len(labels)

    def _reception(self, grid: Grid, labels: Tensor, progress: Number, learns: bool) -> tuple[Tensor, Tensor]:
        with torch.set_grad_enabled(learns):
            losses = self._objective(self._plan.receiver, grid, labels)
        if learns:
            self.receiver.descend(losses.receiver.mean(), progress)
        return losses.transmitter.detach(), self._objective.bmi(losses)

    def _by_frame(self, losses: Tensor, frames: int) -> Tensor:
        """[word, symbol] to [frame, data point], with NaN at the points that no word fills."""
        frame = self._model.design.frame
        rows = losses.reshape(frames // frame.span(frames), -1)
        spare = frame.span(frames) * frame.data_points - rows.shape[1]
        return torch.cat([rows, rows.new_full((len(rows), spare), math.nan)], dim=1).view(frames, -1)

    def _advantages(self, losses: Tensor, labels: Tensor) -> Tensor:
        """[frame, payload symbol, data subcarrier]: the loss that each value is held to account for."""
        design, losses = self._model.design, losses.view(labels.shape)
        # Some labels and some subcarriers are harder than others wherever the values move.
        counted = torch.where(losses.isnan(), 2**design.bits, labels)
        means = losses.new_zeros(2**design.bits + 1).scatter_reduce(
            0, counted.flatten(), losses.flatten(), "mean", include_self=False
        )
        excess = (losses - means[counted]).nan_to_num()
        excess = excess - excess.mean(dim=(0, 1))
        axes = _AXES_OF_REACH[reach_of(self._model.modulator().mapper, design.placement.plan, design.bits)]
        return excess.sum(dim=axes, keepdim=True) if axes else excess
