"""The Wasserstein critic with gradient penalty, which trains the WGAN and can refine the twin."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from testbed.models.channels.settings import ChannelModelSettings
from testbed.models.steps import Number
from testbed.models.torch_tools import DecayingAdam, random_crops

SEQUENCE = 16
BETAS = (0.5, 0.9)

_BATCH = 64
# Received samples on each side that the critic judges together.
_REACH = 1


def windows_of(samples: Tensor, reach: int) -> Tensor:
    """Complex [sequence, reach + sample + reach] to real [sequence, sample, feature]."""
    return torch.view_as_real(samples).unfold(1, 2 * reach + 1, 1).flatten(2)


def perceptron(inputs: int, width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, width),
        nn.LeakyReLU(0.2),
        nn.Linear(width, width),
        nn.LeakyReLU(0.2),
        nn.Linear(width, outputs),
    )


class Critic(nn.Module):
    def __init__(self, settings: ChannelModelSettings, memory: int) -> None:
        super().__init__()
        self._settings, self._memory = settings, memory
        self.layers = perceptron(2 * (2 * memory + 1) + 2 * (2 * _REACH + 1), settings.hidden_units, 1)

    def forward(self, windows: Tensor, received: Tensor) -> Tensor:
        scores: Tensor = self.layers(torch.cat([windows[:, _REACH:-_REACH], windows_of(received, _REACH)], dim=-1))
        return scores.sum(dim=(1, 2)) / math.sqrt(SEQUENCE)

    def optimiser(self) -> DecayingAdam:
        return DecayingAdam(self.parameters(), 2 * self._settings.learning_rate, BETAS)

    def contest(
        self,
        generate: Callable[[Tensor], Tensor],
        sent: Tensor,
        received: Tensor,
        optimisers: list[DecayingAdam],
        progress: Number,
    ) -> Tensor:
        """Several critic updates and one of the generator, on [frame, sample] data. Returns the distance.

        `generate` maps [sequence, memory + sample + memory] to [sequence, sample].
        """
        generator, critic = optimisers
        # The generator stands still while the critic learns, so all its draws are made at once.
        sent, received = random_crops(
            sent, received, (self._settings.critic_steps + 1) * _BATCH, SEQUENCE + 2 * self._memory
        )
        all_windows, reals = windows_of(sent, self._memory), received[_BATCH:, self._memory : -self._memory]
        with torch.no_grad():
            fakes = generate(sent[_BATCH:])
        batches = (each.split(_BATCH) for each in (all_windows[_BATCH:], reals, fakes))
        for windows, real, fake in zip(*batches, strict=True):
            between = (real + torch.rand(_BATCH, 1, device=real.device) * (fake - real)).requires_grad_()
            (slope,) = torch.autograd.grad(self(windows, between).sum(), between, create_graph=True)
            penalty = (torch.view_as_real(slope).norm(dim=(1, 2)) - 1).square().mean()
            real_score, fake_score = self(windows.repeat(2, 1, 1), torch.cat([real, fake])).chunk(2)
            distance: Tensor = (real_score - fake_score).mean()
            critic.descend(self._settings.gradient_penalty * penalty - distance, progress)
        generator.descend(-self(all_windows[:_BATCH], generate(sent[:_BATCH])).mean(), progress)
        return distance.detach()
