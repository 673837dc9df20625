"""A conditional Wasserstein GAN with gradient penalty, for p(received | sent) on time-domain samples.

The generator learns from the critic alone: there is no squared-error term and no fitted filter in it.
"""

import torch
from torch import Tensor, nn

from testbed.models.channels.adversarial import BETAS, Critic, perceptron, windows_of
from testbed.models.channels.settings import ChannelModelSettings
from testbed.models.steps import Number
from testbed.models.torch_tools import DecayingAdam

# Latent numbers that hold for a whole sequence, which is how a random channel could be told.
_SEQUENCE_LATENTS = 8


class Wgan(nn.Module):
    """Generator and critic both slide along the sequence, so they work at any length."""

    def __init__(self, settings: ChannelModelSettings) -> None:
        super().__init__()
        self._settings, self._memory, self.steps = settings, settings.memory, settings.steps
        seen = 2 * (2 * settings.memory + 1)
        self.skip = nn.Linear(seen + 2, 2, bias=False)
        self.generator = perceptron(seen + 2 + _SEQUENCE_LATENTS, settings.hidden_units, 2)
        self.critic = Critic(settings, settings.memory)
        nn.init.zeros_(self.skip.weight)

    def forward(self, sent: Tensor) -> Tensor:
        return self._generate(nn.functional.pad(sent, (self._memory, self._memory)))

    def _generate(self, sent: Tensor) -> Tensor:
        windows = windows_of(sent, self._memory)
        sequences, length, _ = windows.shape
        inputs = torch.cat([windows, torch.randn(sequences, length, 2, device=windows.device)], dim=-1)
        latents = torch.randn(sequences, 1, _SEQUENCE_LATENTS, device=windows.device).expand(-1, length, -1)
        return torch.view_as_complex(self.skip(inputs) + 0.3 * self.generator(torch.cat([inputs, latents], dim=-1)))

    def optimisers(self) -> list[DecayingAdam]:
        generator = [*self.skip.parameters(), *self.generator.parameters()]
        return [DecayingAdam(generator, self._settings.learning_rate, BETAS), self.critic.optimiser()]

    def fit_step(self, sent: Tensor, received: Tensor, optimisers: list[DecayingAdam], progress: Number) -> Tensor:
        return self.critic.contest(self._generate, sent, received, optimisers, progress)
