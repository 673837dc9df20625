"""A channel model with the physics built in: distortion, then random taps that may move, then signal-dependent noise.

The WGAN has to learn what a convolution is. Here only its taps are unknown, so least squares finds them.
"""

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor, nn

from testbed.models.channels.adversarial import BETAS, SEQUENCE, Critic
from testbed.models.channels.distortion import Distortion
from testbed.models.channels.fading import TapDistribution, plain_taps, pooled_taps
from testbed.models.channels.filters import filtered, interior
from testbed.models.channels.motion import TapMotion, moving_part
from testbed.models.channels.settings import ChannelModelSettings
from testbed.models.steps import Number
from testbed.models.torch_tools import DecayingAdam

# One for each turn of taps and distortion, as less of the distortion is left to mislead the taps.
_RIDGES = (1e-2, 1e-3, 1e-4)
_COLOUR_BINS = 33
_MAX_FRAME = 2**17
_CHUNK_SAMPLES = 2**17
# The distortion is the same in all frames, so a part of them shows it. The taps' distribution needs them all.
_DISTORTION_SAMPLES = 2**18
# The fit is close already, and a generator's usual steps would shake it loose.
_REFINEMENT_SHARE = 0.02


class Twin(nn.Module):
    colour: Tensor

    def __init__(self, settings: ChannelModelSettings) -> None:
        super().__init__()
        self._settings, self._reach, self.steps = settings, settings.twin_memory, settings.adversarial_steps
        self.distortion, self.taps = Distortion(), TapDistribution(self._reach)
        self.motion = TapMotion(self._reach)
        self.dc = nn.Parameter(torch.zeros(2))
        # Deviations of the noise that is always there, and of that which grows with the received amplitude.
        self.noise = nn.Parameter(torch.zeros(2))
        self.register_buffer("colour", torch.zeros(_COLOUR_BINS, 2))
        self.critic = Critic(settings, self._reach)

    def forward(self, sent: Tensor) -> Tensor:
        bent = self.distortion(sent)
        clean = self.motion(bent) if self.motion.moves else filtered(bent, self.taps(len(sent)))
        steady, growing = filtered(
            torch.randn(2, *sent.shape, dtype=sent.dtype, device=sent.device), torch.view_as_complex(self.colour)
        )
        received: Tensor = (
            clean + torch.view_as_complex(self.dc) + self.noise[0] * steady + self.noise[1] * clean.abs() * growing
        )
        return received

    def optimisers(self) -> list[DecayingAdam]:
        own = [*self.distortion.parameters(), *self.taps.parameters(), self.dc, self.noise]
        return [DecayingAdam(own, _REFINEMENT_SHARE * self._settings.learning_rate, BETAS), self.critic.optimiser()]

    def fit_step(self, sent: Tensor, received: Tensor, optimisers: list[DecayingAdam], progress: Number) -> Tensor:
        if (short := 2 * self._reach + SEQUENCE - sent.shape[1]) > 0:
            sent, received = nn.functional.pad(sent, (0, short)), nn.functional.pad(received, (0, short))
        inner = slice(self._reach, -self._reach)
        return self.critic.contest(lambda given: self(given)[:, inner], sent, received, optimisers, progress)

    @torch.no_grad()
    def solve(self, sent: Tensor, received: Tensor) -> Tensor:
        """Taps and distortion in turn, each by least squares given the other. Returns the residual power."""
        sent, received, reach = sent[:, :_MAX_FRAME], received[:, :_MAX_FRAME], min(self._reach, sent.shape[1] // 8)
        if (moving := moving_part(sent, received, plain_taps(sent, received, reach, _RIDGES[0]))) is not None:
            received = received - moving
        kept, some = interior(sent.shape[1], reach), slice(None, None, -(-sent.numel() // _DISTORTION_SAMPLES))
        dc, bent = 0j, sent[some]
        for ridge in _RIDGES:
            taps = plain_taps(bent, received[some] - dc, reach, ridge)
            self.distortion.fit(sent[some], received[some] - dc, taps, is_last=ridge == _RIDGES[-1])
            bent = self._bent(sent[some])
            dc = complex((received[some] - filtered(bent, taps))[:, kept].mean())
        bent = bent if len(bent) == len(sent) else self._bent(sent)
        taps = plain_taps(bent, received - dc, reach, 1e-7)
        if len(sent) > 1:
            noise_power = float((received - dc - filtered(bent, taps))[:, kept].abs().square().mean()) + 1e-10
            taps = pooled_taps(bent, received - dc, reach, noise_power)
        clean = filtered(bent, taps)
        residual = (received - clean - dc)[:, kept]
        self.taps.fit(nn.functional.pad(taps, (self._reach - reach,) * 2))
        self.motion.fit(bent, taps, moving)
        self.dc.copy_(torch.tensor([dc.real, dc.imag]))
        # In short frames the taps have absorbed a good part of the noise.
        absorbed = 0.5 * (2 * reach + 1) / residual.shape[1]
        self._fit_noise(clean[some, kept], residual[some] / (1 - absorbed) ** 0.5)
        return residual.abs().square().mean()

    def _bent(self, sent: Tensor) -> Tensor:
        return torch.cat([self.distortion(part) for part in sent.split(max(1, _CHUNK_SAMPLES // sent.shape[1]))])

    def _fit_noise(self, clean: Tensor, residual: Tensor) -> None:
        strength, error = (each.abs().square().flatten().numpy(force=True) for each in (clean, residual))
        terms = np.stack([np.ones_like(strength), strength], axis=1)
        # Weighted, since a power's scatter grows with its mean.
        weights = 1 / (1 + strength)
        variances = nnls(terms * weights[:, None], error * weights)[0]
        variances *= error.mean() / (variances @ terms.mean(axis=0) + 1e-30)
        self.noise.copy_(torch.from_numpy(np.sqrt(variances)))
        pieces = residual.flatten().unfold(0, _COLOUR_BINS, _COLOUR_BINS) * torch.hann_window(
            _COLOUR_BINS, device=clean.device
        )
        density = torch.fft.fft(pieces).abs().square().mean(dim=0) + 1e-30
        colour = torch.fft.fftshift(torch.fft.ifft((density / density.mean()).sqrt())).flip(0)
        self.colour.copy_(torch.view_as_real(colour))
