"""The transmitter, a table of points, and the two learned receivers."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from array_api_compat import array_namespace
from torch import Tensor, nn

from testbed.captures.schema import Array
from testbed.models.autoencoder.settings import AutoencoderSettings
from testbed.models.decoding.demapping import (
    WithExactPriors,
    combine_priors,
    gaussian_log_likelihoods,
)
from testbed.models.decoding.frames import Transceiver
from testbed.models.decoding.table import Table
from testbed.models.torch_tools import require_finite
from testbed.radio.waveform.constellation import qam

_LEVELS = (-2.0, 3.0)
# The table reaches this far beyond the outer points, which is two deviations of the noise at threshold.
_MARGIN = 1.5


class Autoencoder(nn.Module):
    """Starts from Gray QAM.

    The "likelihood" network corrects the Gaussian log-likelihoods of the current points, so it starts
    as the exact demapper. The "prior-fed" network maps a symbol, its SNR and the priors to LLRs.
    """

    def __init__(self, settings: AutoencoderSettings) -> None:
        super().__init__()
        self.settings, self.bits = settings, settings.bits_per_symbol
        self.prior_fed = settings.demapper == "prior-fed"
        self.table = nn.Parameter(torch.view_as_real(torch.from_numpy(qam(self.bits))))
        inputs, outputs = (3 + self.bits, self.bits) if self.prior_fed else (3, 2**self.bits)
        width = settings.hidden_units
        last = nn.Linear(width, outputs)
        self.demapper = nn.Sequential(
            nn.Linear(inputs, width), nn.ReLU(True), nn.Linear(width, width), nn.ReLU(True), last
        )
        if not self.prior_fed:
            nn.init.zeros_(last.weight)
            nn.init.zeros_(last.bias)

    @property
    def device(self) -> torch.device:
        return self.table.device

    def points(self, shift: Tensor | float = 0.0) -> Tensor:
        """[label], with mean 0 and power 1."""
        moved = self.table + shift
        centred = moved - moved.mean(dim=0)
        return torch.view_as_complex(centred * centred.square().sum(dim=1).mean().rsqrt())

    def constellation(self, shift: Tensor | float = 0.0) -> Array:
        """The points as they are sent."""
        require_finite([points := self.points(shift), *self.parameters()], "the autoencoder")
        return points.numpy(force=True)

    def features(self, symbols: Any, noise: Any) -> Any:
        """[..., (I, Q, noise level)], of arrays or tensors."""
        xp = array_namespace(symbols)
        # Scaled so that neighbouring points, and the SNRs near threshold, differ by about 1 at any size.
        shrink = 2 ** (self.bits / 4) / (1 + noise)
        level = ((xp.log(noise) + 0.35 * self.bits) / 2).clip(*_LEVELS)
        return xp.stack([symbols.real * shrink, symbols.imag * shrink, level], axis=-1)

    def observe(self, symbols: Tensor, noise: Tensor, points: Tensor) -> Tensor:
        features = self.features(symbols, noise)
        if self.prior_fed:
            # LLRs grow with the SNR. Giving the output that scale spares the network a multiplication.
            return torch.cat([features, (1 + 1 / noise[..., None]) / 2 ** (0.75 * self.bits - 1)], dim=-1)
        scores: Tensor = gaussian_log_likelihoods(symbols, noise, points) + self.demapper(features)
        return scores.transpose(1, 2)

    def extrinsic(self, evidence: Tensor, priors: Tensor) -> Tensor:
        if not self.prior_fed:
            return cast(Tensor, combine_priors(evidence, priors))
        inputs = torch.cat([evidence[..., :-1], torch.tanh(priors / 2).transpose(1, 2)], dim=-1)
        return cast(Tensor, self.demapper(inputs) * evidence[..., -1:]).transpose(1, 2)

    def transceiver(self, decoder: str) -> Transceiver:
        """Points and receiver on NumPy arrays, for as long as the weights stay as they are."""
        points, on_arrays = self.constellation(), _OnArrays(self)
        if self.prior_fed:
            return Transceiver(points, on_arrays)
        reach = 2 ** (self.bits / 4) * float(np.abs(points.view(np.float32)).max()) + _MARGIN
        table = Table(on_arrays.network, points.size, reach, _LEVELS)

        def demap(symbols: Array, noise: Array) -> Array:
            scores: Array = gaussian_log_likelihoods(symbols, noise, points)
            features = self.features(symbols, noise)
            if decoder == "sum-product":
                return np.asarray(scores + on_arrays.network(features))
            scores += table.at(features.reshape(-1, 3)).reshape(scores.shape)
            return scores

        return Transceiver(points, WithExactPriors(demap, points.size))


@dataclass(frozen=True)
class _OnArrays:
    model: Autoencoder

    def _tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(array)).to(self.model.device)

    def network(self, features: Array) -> Array:
        with torch.inference_mode():
            return np.asarray(self.model.demapper(self._tensor(features)).numpy(force=True))

    def observe(self, symbols: Array, noise: Array) -> Array:
        with torch.inference_mode():
            return self.model.observe(self._tensor(symbols), self._tensor(noise), self.model.points()).numpy(force=True)

    def extrinsic(self, evidence: Array, priors: Array) -> Array:
        with torch.inference_mode():
            return self.model.extrinsic(self._tensor(evidence), self._tensor(priors)).numpy(force=True)
