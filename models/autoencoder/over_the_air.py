"""Trainers that learn from measured symbols: the receiver by gradient, the transmitter by reinforcement."""

import math
from typing import Any

import torch
from torch import Tensor

from testbed.models.autoencoder.objective import Objective
from testbed.models.autoencoder.plan import TrainingPlan
from testbed.models.torch_tools import DecayingAdam, seeded
from testbed.models.trainer import FRAMES_PER_CAPTURE, Blocks, Proposal

# With Adam's usual momentum, 16 points stay in the local optimum beside QAM for about one seed in twenty.
_RESTLESS = (0.7, 0.9)
# A receiver tuned at one SNR alone would not learn what its noise input means.
_TUNING_OFFSETS_DB = (0.0, 2.0, -1.0, 1.0)


class ReceiverTuning:
    name, lag, _learns_every = "tuning", 2, 1

    def __init__(self, plan: TrainingPlan) -> None:
        self.steps = plan.training.tuning_captures
        self._plan, self._model = plan, plan.model
        self._objective = Objective(plan.model, plan.layout, plan.training.decoder_iterations)
        self.receiver = DecayingAdam(plan.model.demapper.parameters(), plan.training.rx_learning_rate)

    def state(self) -> list[Any]:
        return [self._model, self.receiver]

    def propose(self, step: int) -> Proposal:
        offset_db = _TUNING_OFFSETS_DB[step % len(_TUNING_OFFSETS_DB)]
        return Proposal(self._model.constellation(), FRAMES_PER_CAPTURE, snr_offset_db=offset_db)

    def update(self, step: int, data: Blocks) -> dict[str, float]:
        return {"bmi": self._train_receiver(step, data, exploration_std=0.0)[1]}

    def _points_sent(self, data: Blocks) -> Tensor:
        return torch.tensor(data.constellation, device=self._model.device)

    def _train_receiver(self, step: int, data: Blocks, exploration_std: float) -> tuple[Tensor, float]:
        """One pass over the blocks. Returns each symbol's loss, from before the step that learned from it."""
        # To the receiver, exploration is just more noise around smaller points.
        kept = 1 - exploration_std**2
        arrays = (
            data.symbols / math.sqrt(kept),
            (data.noise + exploration_std**2) / kept,
            data.labels.astype(int),
        )
        size = self._plan.training.batch_blocks
        batches = list(
            zip(*(torch.from_numpy(array).to(self._model.device).split(size) for array in arrays), strict=True)
        )
        points, by_symbol, information = self._points_sent(data), [], []
        with seeded(self._plan.seed, self.name, step):
            for index, batch in enumerate(batches):
                with torch.set_grad_enabled(learns := index % self._learns_every == 0):
                    losses = self._objective(points, *batch)
                if learns:
                    self.receiver.descend(losses.receiver, (step + index / len(batches)) / self.steps)
                by_symbol.append(losses.by_symbol.detach())
                information.append(losses.bmi * len(batch[0]))
        return torch.cat(by_symbol), float(torch.stack(information).sum()) / len(data.labels)


class PolicyGradient(ReceiverTuning):
    """Each measurement trains the receiver, whose losses then move the points once."""

    name = "rl"

    def __init__(self, plan: TrainingPlan) -> None:
        super().__init__(plan)
        self.steps, self.lag = plan.training.tx_updates, plan.training.lag
        self.transmitter = (
            plan.transmitter_optimiser(_RESTLESS) if plan.model.bits == 4 else plan.transmitter_optimiser()
        )
        # A correction to Gaussian likelihoods needs far fewer symbols than the policy gradient does.
        self._learns_every = 1 if plan.model.prior_fed else 4

    def state(self) -> list[Any]:
        return [*super().state(), self.transmitter]

    def propose(self, step: int) -> Proposal:
        training = self._plan.training
        # Its result will arrive `lag` updates from now, so the trial is made where momentum will have led by then.
        ahead = self.lag * self.transmitter.momentum_step(self._model.table, step / self.steps)
        frames = training.update_frames(self._model.bits)
        # Exploration is noise too, so less is added, and the points are shaped for the training SNR itself.
        offset_db = self._plan.annealing_offset_db(step / self.steps)
        level, explored = 10 ** (-(self._plan.snr_db + offset_db) / 10), training.exploration_std**2
        offset_db -= 10 * math.log10(max(1 - explored - explored / level, 0.25))
        return Proposal(self._model.constellation(ahead), frames, training.exploration_std, offset_db)

    def update(self, step: int, data: Blocks) -> dict[str, float]:
        std, points = self._plan.training.exploration_std, self._model.points()
        # The gradient is that at the points which were sent, which with a lag are not today's.
        points = self._points_sent(data) + (points - points.detach())
        losses, bmi = self._train_receiver(step, data, std)
        labels = torch.from_numpy(data.labels.astype(int)).to(points.device).flatten()
        sent, losses = torch.from_numpy(data.sent).to(points.device).flatten(), losses.flatten()
        # Some points are harder than others wherever they move, so each is judged against its own mean.
        baseline = losses.new_zeros(len(points)).scatter_reduce(0, labels, losses, "mean", include_self=False)
        explored = torch.view_as_real(sent) - math.sqrt(1 - std**2) * torch.view_as_real(points).index_select(0, labels)
        log_probability = -explored.square().sum(dim=1) / std**2
        self.transmitter.descend(((losses - baseline[labels]) * log_probability).mean(), step / self.steps)
        return {"bmi": bmi}
