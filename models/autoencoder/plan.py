"""What all trainers of one setup share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from testbed.models.amplifier.drive_search import EmissionLimit
from testbed.models.autoencoder.autoencoder import Autoencoder, weights_of
from testbed.models.autoencoder.bridge import on_tensors
from testbed.models.autoencoder.objective import Objective
from testbed.models.autoencoder.settings import Recipe, TrainingSettings
from testbed.models.channels.settings import ChannelModelSettings
from testbed.models.steps import Result, Step
from testbed.models.torch_tools import DecayingAdam

# The share of the steps for which annealing holds, and at which it has faded out.
_ANNEALING_HELD, _ANNEALING_OVER = 0.45, 0.7
# Without a range, a receiver is trained from this far below the training SNR, and over this span.
_BELOW_DB, _SPAN_DB = 1.5, 24.0


@dataclass(frozen=True)
class TrainingPlan:
    model: Autoencoder
    recipe: Recipe
    training: TrainingSettings
    channel_model: ChannelModelSettings
    snr_db: float
    seed: int
    antennas: int = 1
    limit: EmissionLimit | None = None

    @property
    def receiver(self) -> Any:
        return on_tensors(self.model.receiver, self.model.device)

    @property
    def batch_frames(self) -> int:
        return -(-int(self.chosen("batch_blocks")) // self.model.design.placement.blocks)

    def chosen(self, name: str) -> Any:
        return self.training.chosen(name, self.recipe)

    def step(self, function: Callable[..., Result]) -> Step[Result]:
        return Step(function, self.model.device, self.training.cuda_graphs)

    def objective(self, decoder_iterations: int | None = None) -> Objective:
        iterations = self.training.decoder_iterations if decoder_iterations is None else decoder_iterations
        return Objective(self.model.design.placement, iterations, self.model.device)

    @property
    def _network_rate(self) -> float:
        return float(self.chosen("rx_learning_rate"))

    def receiver_optimiser(self, rate: float | None = None) -> DecayingAdam:
        return DecayingAdam(self.model.receiver_weights(), rate or self._network_rate)

    def transmitter_optimisers(self, betas: tuple[float, float] = (0.9, 0.999)) -> list[DecayingAdam]:
        """The mapper's and the shaper's."""
        of_mapper = weights_of(self.model.mapper)
        return [
            DecayingAdam(of_mapper, self.chosen("tx_learning_rate"), betas),
            DecayingAdam(self.model.transmitter_weights()[len(of_mapper) :], self._network_rate, betas),
        ]

    def annealed_snr_db(self, progress: float) -> float:
        below_db: float = self.chosen("annealing_db")
        share = (_ANNEALING_OVER - progress) / (_ANNEALING_OVER - _ANNEALING_HELD)
        return self.snr_db - below_db * min(max(share, 0.0), 1.0)

    def snr_db_at(self, quantile: Any) -> Any:
        """The SNRs at which a receiver is trained. One that saw only the threshold would fail on a good link."""
        if self.training.snr_range_db:
            low, high = self.training.snr_range_db
            return low + (high - low) * quantile
        return self.snr_db - _BELOW_DB + _SPAN_DB * quantile**3

    @property
    def validation_snr_db(self) -> float:
        return float(min(max(self.snr_db, self.snr_db_at(0)), self.snr_db_at(1)))
