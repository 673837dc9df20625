"""A user's own module as a channel model: fitted by least squares, with Gaussian noise for the rest."""

import torch
from torch import Tensor, nn

from testbed.models.channels.settings import ChannelModelSettings
from testbed.models.steps import Number
from testbed.models.torch_tools import DecayingAdam, random_crops

_LEARNING_RATE = 0.02
_BATCH = 16
_SEQUENCE = 128


class Regression(nn.Module):
    noise_power: Tensor

    def __init__(self, mean: nn.Module, settings: ChannelModelSettings) -> None:
        super().__init__()
        self.mean, self._settings, self.steps = mean, settings, settings.steps
        self.register_buffer("noise_power", torch.ones(()))

    def forward(self, sent: Tensor) -> Tensor:
        received: Tensor = self.mean(sent) + self.noise_power.sqrt() * torch.randn_like(sent)
        return received

    def optimisers(self) -> list[DecayingAdam]:
        return [DecayingAdam(self.mean.parameters(), _LEARNING_RATE)]

    def fit_step(self, sent: Tensor, received: Tensor, optimisers: list[DecayingAdam], progress: Number) -> Tensor:
        memory = self._settings.memory
        sent, received = random_crops(sent, received, _BATCH, min(sent.shape[1], _SEQUENCE + 2 * memory))
        error: Tensor = (self.mean(sent) - received)[:, memory:-memory].abs().square().mean()
        optimisers[0].descend(error, progress)
        self.noise_power.lerp_(error.detach(), 0.1)
        return error.detach()
