"""The built-in learned parts: a table of points, and two demapper networks."""

import copy
from typing import Any

import numpy as np
import torch
from array_api_compat import array_namespace
from torch import Tensor, nn

from testbed.captures.schema import Array
from testbed.models.autoencoder.lookup import LookupTable
from testbed.models.decoding.demapping import gaussian_log_likelihoods
from testbed.models.torch_tools import starting_at_zero
from testbed.models.transceiver.receivers import SymbolReceiver, llrs_from
from testbed.radio.waveform.constellation import qam
from testbed.radio.waveform.grid import Grid

_LEVELS = (-2.0, 3.0)
# The lookup table reaches this far beyond the outer points, which is two deviations of the noise at threshold.
_MARGIN = 1.5


class Constellation(nn.Module):
    """A mapper that is one table of points, with mean 0 and power 1. It starts from Gray QAM."""

    def __init__(self, bits: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.view_as_real(torch.from_numpy(qam(bits))))

    def points(self) -> Tensor:
        """[label]"""
        centred = self.table - self.table.mean(dim=0)
        return torch.view_as_complex(centred * centred.square().sum(dim=1).mean().rsqrt())

    def forward(self, labels: Tensor) -> Tensor:
        # The gradient of indexing is several times slower for complex numbers.
        pairs = torch.view_as_real(self.points()).index_select(0, labels.flatten())
        return torch.view_as_complex(pairs).view(labels.shape)


def _perceptron(inputs: int, width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, width), nn.ReLU(True), nn.Linear(width, width), nn.ReLU(True), nn.Linear(width, outputs)
    )


def _features(grid: Grid, bits: int) -> Any:
    """[..., (I, Q, noise level)], of arrays or tensors."""
    symbols, noise = grid.equalised, grid.equalised_noise
    xp = array_namespace(symbols)
    # Scaled so that neighbouring points, and the SNRs near threshold, differ by about 1 at any size.
    shrink = 2 ** (bits / 4) / (1 + noise)
    level = ((xp.log(noise) + 0.35 * bits) / 2).clip(*_LEVELS)
    return xp.stack([symbols.real * shrink, symbols.imag * shrink, level], axis=-1)


class LikelihoodDemapper(nn.Module):
    """Corrects the Gaussian log-likelihoods of the mapper's points, so it starts as the exact demapper."""

    def __init__(self, mapper: Constellation, bits: int, width: int) -> None:
        super().__init__()
        self.mapper, self.bits, self.network = mapper, bits, _perceptron(3, width, 2**bits)
        starting_at_zero(self.network[-1])

    def gaussian(self, grid: Grid) -> Any:
        return gaussian_log_likelihoods(grid.equalised, grid.equalised_noise, self.mapper.points())

    def label_log_likelihoods(self, grid: Grid) -> Any:
        return self.gaussian(grid) + self.network(_features(grid, self.bits))

    def forward(self, grid: Grid, priors: Tensor | None = None) -> Any:
        return llrs_from(self.label_log_likelihoods(grid), priors)

    def tabulated(self) -> SymbolReceiver:
        """The same on NumPy arrays, with the network read from a table."""
        points, network = self.mapper.points().numpy(force=True), copy.deepcopy(self.network).cpu()
        reach = 2 ** (self.bits / 4) * float(np.abs(points.view(np.float32)).max()) + _MARGIN
        table = LookupTable(lambda at: network(torch.from_numpy(at)).numpy(force=True), points.size, reach, _LEVELS)

        def log_likelihoods(grid: Grid) -> Array:
            scores: Array = gaussian_log_likelihoods(grid.equalised, grid.equalised_noise, points)
            scores += table.at(_features(grid, self.bits).reshape(-1, 3)).reshape(scores.shape)
            return scores

        return SymbolReceiver(log_likelihoods)


class PriorFedDemapper(nn.Module):
    """The paper's network, from a symbol, its SNR and the priors to LLRs. It runs in every iteration."""

    def __init__(self, bits: int, width: int) -> None:
        super().__init__()
        self.bits, self.network = bits, _perceptron(3 + bits, width, bits)

    def forward(self, grid: Grid, priors: Tensor | None = None) -> Any:
        features = _features(grid, self.bits)
        beliefs = features.new_zeros(*features.shape[:-1], self.bits) if priors is None else torch.tanh(priors / 2)
        # LLRs grow with the SNR. Giving the output that scale spares the network a multiplication.
        scale = (1 + 1 / grid.equalised_noise[..., None]) / 2 ** (0.75 * self.bits - 1)
        return self.network(torch.cat([features, beliefs], dim=-1)) * scale
