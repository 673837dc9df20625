"""A conditional Wasserstein GAN with gradient penalty, for p(received | sent) on time-domain samples.

The generator learns from the critic alone: there is no squared-error term and no fitted filter in it.
"""

import math

import torch
from torch import Tensor, nn

from testbed.models.channels.settings import ChannelModelSettings
from testbed.models.torch_tools import DecayingAdam, random_crops

_BATCH = 64
_SEQUENCE = 16
# Latent numbers that hold for a whole sequence, which is how a random channel could be told.
_SEQUENCE_LATENTS = 8
# Received samples on each side that the critic judges together.
_CRITIC_REACH = 1
_BETAS = (0.5, 0.9)


def _windows(samples: Tensor, reach: int) -> Tensor:
    """Complex [sequence, reach + sample + reach] to real [sequence, sample, feature]."""
    return torch.view_as_real(samples).unfold(1, 2 * reach + 1, 1).flatten(2)


def _perceptron(inputs: int, width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, width),
        nn.LeakyReLU(0.2),
        nn.Linear(width, width),
        nn.LeakyReLU(0.2),
        nn.Linear(width, outputs),
    )


class Wgan(nn.Module):
    """Generator and critic both slide along the sequence, so they work at any length."""

    def __init__(self, settings: ChannelModelSettings) -> None:
        super().__init__()
        self._settings, self._memory = settings, settings.memory
        seen = 2 * (2 * settings.memory + 1)
        self.skip = nn.Linear(seen + 2, 2, bias=False)
        self.generator = _perceptron(seen + 2 + _SEQUENCE_LATENTS, settings.hidden_units, 2)
        self.critic = _perceptron(seen + 2 * (2 * _CRITIC_REACH + 1), settings.hidden_units, 1)
        nn.init.zeros_(self.skip.weight)

    def forward(self, sent: Tensor) -> Tensor:
        """Draw [sequence, sample] for the given [sequence, sample]. Both have a power of about 1."""
        return self._generate(_windows(nn.functional.pad(sent, (self._memory, self._memory)), self._memory))

    def _generate(self, windows: Tensor) -> Tensor:
        sequences, length, _ = windows.shape
        inputs = torch.cat([windows, torch.randn(sequences, length, 2, device=windows.device)], dim=-1)
        latents = torch.randn(sequences, 1, _SEQUENCE_LATENTS, device=windows.device).expand(-1, length, -1)
        return torch.view_as_complex(self.skip(inputs) + 0.3 * self.generator(torch.cat([inputs, latents], dim=-1)))

    def _judge(self, windows: Tensor, received: Tensor) -> Tensor:
        features = torch.cat([windows[:, _CRITIC_REACH:-_CRITIC_REACH], _windows(received, _CRITIC_REACH)], dim=-1)
        scores: Tensor = self.critic(features)
        return scores.sum(dim=(1, 2)) / math.sqrt(_SEQUENCE)

    def optimisers(self) -> list[DecayingAdam]:
        rate = self._settings.learning_rate
        return [
            DecayingAdam([*self.skip.parameters(), *self.generator.parameters()], rate, _BETAS),
            DecayingAdam(self.critic.parameters(), 2 * rate, _BETAS),
        ]

    def fit_step(self, sent: Tensor, received: Tensor, optimisers: list[DecayingAdam], progress: float) -> Tensor:
        """One generator update on [frame, sample] data. Returns the critic's Wasserstein distance."""
        generator, critic = optimisers
        for _ in range(self._settings.critic_steps):
            windows, real = self._batch(sent, received)
            with torch.no_grad():
                fake = self._generate(windows)
            between = (real + torch.rand(_BATCH, 1, device=real.device) * (fake - real)).requires_grad_()
            (slope,) = torch.autograd.grad(self._judge(windows, between).sum(), between, create_graph=True)
            penalty = (torch.view_as_real(slope).norm(dim=(1, 2)) - 1).square().mean()
            real_score, fake_score = self._judge(windows.repeat(2, 1, 1), torch.cat([real, fake])).chunk(2)
            distance = (real_score - fake_score).mean()
            critic.descend(self._settings.gradient_penalty * penalty - distance, progress)
        windows, _ = self._batch(sent, received)
        generator.descend(-self._judge(windows, self._generate(windows)).mean(), progress)
        return distance.detach()

    def _batch(self, sent: Tensor, received: Tensor) -> tuple[Tensor, Tensor]:
        sent, received = random_crops(sent, received, _BATCH, _SEQUENCE + 2 * self._memory)
        return _windows(sent, self._memory), received[:, self._memory : -self._memory]
