"""The Wasserstein critic with gradient penalty, which trains the WGAN and can refine the twin."""

import math
from collections.abc import Callable
from typing import Any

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
_RECEIVED_FEATURES = 2 * (2 * _REACH + 1)
_LEAK = 0.2


def windows_of(samples: Tensor, reach: int) -> Tensor:
    """Complex [..., reach + sample + reach] to real [..., sample, feature]."""
    return torch.view_as_real(samples).unfold(-2, 2 * reach + 1, 1).flatten(-2)


def perceptron(inputs: int, width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, width),
        nn.LeakyReLU(_LEAK),
        nn.Linear(width, width),
        nn.LeakyReLU(_LEAK),
        nn.Linear(width, outputs),
    )


class Critic(nn.Module):
    def __init__(self, settings: ChannelModelSettings, memory: int) -> None:
        super().__init__()
        self._settings, self._memory = settings, memory
        self.layers = perceptron(2 * (2 * memory + 1) + _RECEIVED_FEATURES, settings.hidden_units, 1)

    def forward(self, windows: Tensor, received: Tensor) -> Tensor:
        """[..., sequence], for the same sent windows and any number of received [..., sequence, sample]."""
        scores = self._first_layer(windows, received)
        for layer in list(self.layers)[1:]:
            scores = layer(scores)
        return scores.sum(dim=(-2, -1)) / math.sqrt(SEQUENCE)

    def _first_layer(self, windows: Tensor, received: Tensor) -> Tensor:
        first: Any = self.layers[0]
        of_sent, of_received = first.weight.split([windows.shape[-1], _RECEIVED_FEATURES], dim=1)
        seen = nn.functional.linear(windows[:, _REACH:-_REACH], of_sent, first.bias)
        return seen + nn.functional.linear(windows_of(received, _REACH), of_received)

    def slopes(self, windows: Tensor, received: Tensor) -> Tensor:
        """[sequence, sample, (I, Q)]: the gradient of the score by the received samples.

        The network is piecewise linear, so this is a product of its weights. That is far quicker to differentiate
        again than what autograd would build.
        """
        layers: Any = self.layers
        with torch.no_grad():
            second = layers[2](layers[1](first := self._first_layer(windows, received)))
            inner, outer = (each.sign_().clamp_(min=_LEAK) for each in (first, second))
        by_window = (outer @ (layers[4].weight.mT * layers[2].weight) * inner) @ layers[0].weight[
            :, -_RECEIVED_FEATURES:
        ]
        lags = by_window.unflatten(-1, (2, -1)).unbind(-1)
        shifted = [nn.functional.pad(each, (0, 0, lag, 2 * _REACH - lag)) for lag, each in enumerate(lags)]
        return torch.stack(shifted).sum(dim=0) / math.sqrt(SEQUENCE)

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
            between = real + torch.rand(_BATCH, 1, device=real.device) * (fake - real)
            penalty = (self.slopes(windows, between).norm(dim=(1, 2)) - 1).square().mean()
            real_score, fake_score = self(windows, torch.stack([real, fake]))
            distance: Tensor = (real_score - fake_score).mean()
            critic.descend(self._settings.gradient_penalty * penalty - distance, progress)
        generator.descend(-self(all_windows[:_BATCH], generate(sent[:_BATCH])).mean(), progress)
        return distance.detach()
