"""What all trainers of one setup share."""

from dataclasses import dataclass

from testbed.captures.request import FrameFormat
from testbed.models.autoencoder.networks import Autoencoder
from testbed.models.autoencoder.settings import TrainingSettings
from testbed.models.channels.settings import ChannelModelSettings
from testbed.models.torch_tools import DecayingAdam
from testbed.radio.waveform.payload import BlockLayout

# By bits a symbol. Steps this large are what carry the points out of the local optimum beside QAM.
_TX_LEARNING_RATES = {2: 0.02, 3: 0.15, 4: 0.1, 5: 0.15, 6: 0.12, 7: 0.08, 8: 0.05}
_ANNEALING_DB = {4: 2.0}
# The share of the steps for which it holds, and at which it has faded out.
_ANNEALING_HELD, _ANNEALING_OVER = 0.45, 0.7


@dataclass(frozen=True)
class TrainingPlan:
    model: Autoencoder
    layout: BlockLayout
    frame: FrameFormat
    training: TrainingSettings
    channel_model: ChannelModelSettings
    snr_db: float
    seed: int

    def transmitter_optimiser(self, betas: tuple[float, float] = (0.9, 0.999)) -> DecayingAdam:
        return DecayingAdam(
            [self.model.table], self.training.tx_learning_rate or _TX_LEARNING_RATES[self.model.bits], betas
        )

    def annealing_offset_db(self, progress: float) -> float:
        """Relative to the training SNR."""
        start_db = (
            _ANNEALING_DB.get(self.model.bits, 0.0)
            if self.training.annealing_db is None
            else self.training.annealing_db
        )
        return -start_db * min(max((_ANNEALING_OVER - progress) / (_ANNEALING_OVER - _ANNEALING_HELD), 0.0), 1.0)
