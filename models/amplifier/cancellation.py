"""A receiver that rebuilds the transmitter's distortion from its own soft decisions, and takes it out."""

from typing import Any

import torch
from torch import Tensor, nn

from testbed.models.amplifier.envelopes import envelope
from testbed.models.torch_tools import starting_at_zero
from testbed.models.transceiver.receivers import llrs_from
from testbed.radio.waveform import ofdm
from testbed.radio.waveform.grid import Grid
from testbed.radio.waveform.signals import power_of

_ROUNDS = 3
_WIDTH = 24
_FEATURES = 6


class DistortionCanceller(nn.Module):
    """Each round goes from soft symbols back to time, where clipping is a function of the envelope. There a small
    network estimates the distortion and what remains of it. It starts as the exact demapper."""

    def __init__(self, mapper: Any, fft_size: int) -> None:
        """`mapper` is a module whose `points()` gives its table."""
        super().__init__()
        # Twice oversampled, so that peaks between the samples show.
        self.mapper, self._size = mapper, 2 * fft_size
        self.networks = nn.ModuleList(
            nn.Sequential(
                nn.Linear(_FEATURES, _WIDTH),
                nn.ReLU(True),
                nn.Linear(_WIDTH, _WIDTH),
                nn.ReLU(True),
                starting_at_zero(nn.Linear(_WIDTH, 3)),
            )
            for _ in range(_ROUNDS)
        )

    def label_log_likelihoods(self, grid: Grid) -> Tensor:
        points = self.mapper.points()
        moments = torch.stack([points.real, points.imag, power_of(points)])
        received, level = grid.equalised, 1 / (1 / grid.equalised_noise).mean(dim=-1, keepdim=True)
        symbols, noise, deviation = received, grid.equalised_noise, level.sqrt()
        # Weak subcarriers say little of the distortion, and would bring their noise to all others.
        trust = 2 * level / (level + grid.equalised_noise)
        for network in self.networks:
            real, imag, energy = (_scores(symbols, noise, moments).softmax(dim=-1) @ moments.T).unbind(-1)
            means = torch.where(grid.is_data, torch.complex(real, imag), grid.known)
            variance = ((energy - real**2 - imag**2).clamp(min=0) * grid.is_data).mean(dim=-1, keepdim=True)
            rebuilt, rest = (ofdm.in_time(each, self._size) for each in (means, trust * (received - means)))
            amplitude = envelope(rebuilt)
            direction = rebuilt / amplitude
            relative = rest * direction.conj() / deviation
            features = [
                2 * amplitude - 2,
                2 * envelope(rebuilt + rest) - 2,
                relative.real,
                relative.imag,
                (variance / level).clamp(max=3),
                (level.log() / 2 + 1.5).clamp(-1.5, 1.5),
            ]
            along, across, remaining = network(torch.stack(torch.broadcast_tensors(*features), dim=-1)).unbind(-1)
            symbols = received - ofdm.on_subcarriers(
                torch.complex(along, across) * direction * deviation, means.shape[-1]
            )
            noise = grid.equalised_noise * remaining.mean(dim=-1, keepdim=True).clamp(-4, 4).exp()
        return _scores(symbols, noise, moments)

    def forward(self, grid: Grid, priors: Tensor | None = None) -> Any:
        return llrs_from(self.label_log_likelihoods(grid), priors)


def _scores(symbols: Tensor, noise: Tensor, moments: Tensor) -> Tensor:
    """[..., label]: -|y - p|^2 / noise without the term common to all points p, as one matrix product."""
    return torch.stack([2 * symbols.real / noise, 2 * symbols.imag / noise, -1 / noise], dim=-1) @ moments
