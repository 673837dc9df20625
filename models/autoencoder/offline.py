"""Trainers that need no radio, because their channel is a differentiable model."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from testbed.models.autoencoder.objective import Objective
from testbed.models.autoencoder.plan import TrainingPlan
from testbed.models.torch_tools import DecayingAdam, seeded
from testbed.radio.waveform import ofdm
from testbed.radio.waveform.numerology import numerology
from testbed.radio.waveform.receiver import MAX_NOISE_LEVEL
from testbed.radio.waveform.streams import derive_seed

# [sequence, sample] to the same, with the strongest echo undelayed.
Channel = Callable[[Tensor], Tensor]

_WARMUP_BLOCKS = 4
_WARMUP_RATE = 5e-3
_WARMUP_SPREAD_DB = 6.0
_MIN_OFDM_SYMBOLS = 6
# A network that corrects Gaussian likelihoods has little to add while the points are still far from their places,
# and would take most of the time. So it joins after this share of the steps.
_NETWORK_FROM = 0.85


def _draw_labels(plan: TrainingPlan, blocks: int, name: str, step: int) -> Tensor:
    _, labels = plan.layout.draw(blocks, derive_seed(plan.seed, name, step))
    return torch.from_numpy(labels.astype(int)).to(plan.model.device)


def bmi_in_gaussian_noise(plan: TrainingPlan) -> float:
    """Of the model as it stands, at the training SNR."""
    labels, objective = _draw_labels(plan, _WARMUP_BLOCKS, "probe", 0), Objective(plan.model, plan.layout, 0)
    with seeded(plan.seed, "probe"), torch.no_grad():
        sent = (points := plan.model.points())[labels]
        noise = torch.full_like(sent.real, 10 ** (-plan.snr_db / 10))
        return float(objective(points, sent + noise.sqrt() * torch.randn_like(sent), noise, labels).bmi)


class WarmUp:
    """Teaches a new prior-fed network to demap in Gaussian noise, so that no airtime is spent on that."""

    name, lag = "warm-up", 0

    def __init__(self, plan: TrainingPlan) -> None:
        self.steps = plan.training.warmup_steps if plan.model.prior_fed else 0
        self._plan, self._objective = plan, Objective(plan.model, plan.layout, decoder_iterations=0)
        self.receiver = DecayingAdam(plan.model.demapper.parameters(), _WARMUP_RATE)

    def state(self) -> list[Any]:
        return [self._plan.model, self.receiver]

    def propose(self, step: int) -> None:
        return None

    def update(self, step: int, data: None) -> dict[str, float]:
        plan, labels = self._plan, _draw_labels(self._plan, _WARMUP_BLOCKS, self.name, step)
        with seeded(plan.seed, self.name, step):
            points = plan.model.points().detach()
            sent = points[labels]
            noise = 10 ** (-(plan.snr_db + _WARMUP_SPREAD_DB * torch.randn_like(sent.real)) / 10)
            losses = self._objective(points, sent + noise.sqrt() * torch.randn_like(sent), noise, labels)
        self.receiver.descend(losses.receiver, step / self.steps)
        return {}


class ThroughChannel:
    """Trains points and demapper end to end through OFDM and a time-domain channel."""

    lag = 0

    def __init__(self, plan: TrainingPlan, channel: Channel, name: str = "offline") -> None:
        self.name, self.steps = name, plan.training.offline_steps
        self._plan, self._channel = plan, channel
        self._objective = Objective(plan.model, plan.layout, plan.training.decoder_iterations)
        self.receiver = DecayingAdam(plan.model.demapper.parameters(), plan.training.rx_learning_rate)
        self.transmitter = plan.transmitter_optimiser()
        self._numerology = numerology(plan.frame)
        self._used = torch.from_numpy(self._numerology.used % plan.frame.fft_size).to(plan.model.device)
        self._data = self._used[self._numerology.data]

    def state(self) -> list[Any]:
        return [self._plan.model, self.receiver, self.transmitter]

    def propose(self, step: int) -> None:
        return None

    def update(self, step: int, data: None) -> dict[str, float]:
        plan = self._plan
        progress, blocks = step / self.steps, plan.training.batch_blocks
        gaussian = progress < _NETWORK_FROM and not (plan.model.prior_fed or plan.training.decoder_iterations)
        with seeded(plan.seed, self.name, step):
            points = plan.model.points()
            if plan.training.decoder_iterations:
                labels = _draw_labels(plan, blocks, self.name, step)
            else:
                labels = torch.randint(len(points), (blocks, plan.layout.symbols), device=points.device)
            sent = torch.view_as_complex(torch.view_as_real(points).index_select(0, labels.flatten()))
            snr_db = plan.snr_db + plan.annealing_offset_db(progress)
            losses = self._objective(points, *self._equalised(sent.view(labels.shape), snr_db), labels, gaussian)
        self.transmitter.find_gradients(losses.by_symbol.mean(), keep_graph=not gaussian)
        if not gaussian:
            self.receiver.descend(losses.receiver, progress)
        self.transmitter.step(progress)
        return {"bmi": float(losses.bmi)} if step % 20 == 0 else {}

    def _equalised(self, sent: Tensor, snr_db: float) -> tuple[Tensor, Tensor]:
        """[block, symbol] through the channel, with noise added up to `snr_db`."""
        frame, (blocks, count) = self._plan.frame, sent.shape
        rows = max(_MIN_OFDM_SYMBOLS, math.ceil(count / len(self._data)))
        # Pilots and spare places are filled too, since an amplifier responds to the whole signal.
        phases = 2 * math.pi * torch.rand(blocks, rows, len(self._used), device=sent.device)
        grid = sent.new_zeros(blocks, rows, frame.fft_size)
        grid[..., self._used] = torch.polar(torch.ones_like(phases), phases)
        data = torch.cat([sent, grid[..., self._data].flatten(1)[:, count:]], dim=1).view(blocks, rows, -1)
        grid[..., self._data] = data
        samples = self._channel(ofdm.modulate(grid, frame.prefix) * self._numerology.amplitude)
        heard = ofdm.demodulate(samples, frame.fft_size, frame.prefix, frame.prefix // 2)[..., self._data]

        with torch.no_grad():
            response = (heard * data.conj()).sum(dim=1, keepdim=True) / data.abs().square().sum(dim=1, keepdim=True)
            gains = response.abs().square()
            present = (heard - response * data).abs().square().mean() * rows / (rows - 1)
            added = (gains.mean() / 10 ** (snr_db / 10) - present).clamp(min=0)
        symbols = (heard + added.sqrt() * torch.randn_like(heard)) / response
        noise = ((present + added) / gains).clamp(max=MAX_NOISE_LEVEL).expand(symbols.shape)
        return symbols.flatten(1)[:, :count], noise.flatten(1)[:, :count]


def random_taps(sent: Tensor, count: int = 5) -> Tensor:
    """The paper's simulated channel: Rayleigh taps of equal power, drawn anew for each sequence."""
    taps = torch.randn(len(sent), count, 1, dtype=sent.dtype, device=sent.device) / math.sqrt(count)
    return (nn.functional.pad(sent, (count // 2, (count - 1) // 2)).unfold(1, count, 1) @ taps)[..., 0]
