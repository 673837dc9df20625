"""`deep-rx`: receivers that look at the whole grid, and so can learn faults that no model names."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from testbed.models.autoencoder.networks import Constellation
from testbed.models.decoding.demapping import gaussian_log_likelihoods
from testbed.models.torch_tools import starting_at_zero
from testbed.models.transceiver.receivers import llrs_from
from testbed.radio.waveform import ofdm
from testbed.radio.waveform.grid import Grid
from testbed.radio.waveform.signals import power_of

_ROUNDS, _WIDTH, _TERMS, _PLACE_FEATURES = 3, 24, 6, 9
# Deviations of the Gaussian windows over which a term's coefficient is estimated, in symbols and in subcarriers.
_OVER_SYMBOLS, _OVER_SUBCARRIERS = (0.6, 2.0, 5.0, 100.0), (0.5, 3.0)
# Of a coefficient, which is then expected to be below about 0.2.
_PRIOR_PRECISION = 20
_LARGE_WIDTH, _DILATIONS = 64, ((1, 1), (2, 2), (4, 3), (6, 5), (3, 2), (1, 1))


def _windows(length: int, deviations: tuple[float, ...], like: Tensor) -> Tensor:
    """[place, window and place]"""
    places = torch.arange(length, device=like.device)
    return torch.cat([torch.exp(-(((places[:, None] - places) / each) ** 2) / 2) for each in deviations], dim=1)


def _local_estimates(products: Tensor, weights: Tensor, deviations: tuple[float, ...]) -> Tensor:
    """Regularised least squares under each window: [frame, term, place] to [frame, term, window, place]."""
    windows = _windows(products.shape[-1], deviations, weights)
    sums = torch.complex(products.real @ windows, products.imag @ windows)
    return (sums / (weights @ windows + _PRIOR_PRECISION)).view(*sums.shape[:-1], len(deviations), -1)


def _level(noise: Tensor) -> Tensor:
    return (noise.log() / 2 + 1).clamp(-2.5, 2.5)


def _channels(*planes: Tensor) -> Tensor:
    """Real or complex [frame, symbol, subcarrier] as a convolution's input, with the channels last in memory."""
    parts = [(each.real, each.imag) if each.is_complex() else (each,) for each in torch.broadcast_tensors(*planes)]
    return torch.stack([each.float() for part in parts for each in part], dim=-1).movedim(-1, 1)


class _Round(nn.Module):
    """One step on each term's coefficient, and a convolutional correction of the symbols and their noise levels."""

    def __init__(self) -> None:
        super().__init__()
        steps = _TERMS * (len(_OVER_SYMBOLS) + len(_OVER_SUBCARRIERS) + 2)
        self.steps = nn.Sequential(
            nn.Linear(3 + _TERMS, _WIDTH), nn.ReLU(True), starting_at_zero(nn.Linear(_WIDTH, steps))
        )
        self.convolutions = nn.Sequential(
            nn.Conv2d(_PLACE_FEATURES, _WIDTH, 3, padding=1),
            nn.ReLU(True),
            nn.Conv2d(_WIDTH, _WIDTH, 3, padding=(2, 1), dilation=(2, 1)),
            nn.ReLU(True),
            starting_at_zero(nn.Conv2d(_WIDTH, 3, 1)),
        )

    def coefficients(self, terms: Tensor, errors: Tensor, noise: Tensor, variances: Tensor) -> Tensor:
        """[frame, term, symbol, subcarrier]: by how much more each term explains the errors."""
        products, weights = terms.conj() * (errors / noise)[:, None], power_of(terms.detach()) / noise[:, None]
        over_symbols = _local_estimates(products.sum(dim=3), weights.sum(dim=3), _OVER_SYMBOLS)
        over_subcarriers = _local_estimates(products.sum(dim=2), weights.sum(dim=2), _OVER_SUBCARRIERS)
        shares = [(each / noise).mean(dim=(1, 2)).clamp(max=4) for each in (variances, power_of(errors))]
        summary = torch.stack([_level(1 / (1 / noise).mean(dim=(1, 2))), *shares], dim=1)
        sizes = (1 + 3e3 * power_of(over_symbols[:, :, -2].detach()).mean(dim=-1)).log()
        steps = self.steps(torch.cat([summary, sizes], dim=1)).view(len(terms), _TERMS, -1, 1)
        in_time, in_frequency, steady = steps.split([len(_OVER_SYMBOLS), len(_OVER_SUBCARRIERS), 2], dim=2)
        by_symbol = (in_time * over_symbols).sum(dim=2) + 0.05 * torch.complex(*steady.unbind(2))
        return torch.as_tensor(by_symbol[..., None] + (in_frequency * over_subcarriers).sum(dim=2)[:, :, None])


class DeepReceiver(nn.Module):
    """It corrects the classical receiver's symbols and noise levels, and starts as exactly that receiver.

    A small convolution cannot span what couples distant subcarriers. So each round also offers the lowest terms of
    any widely linear, nonlinear or time-varying system, built from its soft symbols. The network learns which of them
    matter, and how fast their coefficients change.
    """

    def __init__(self, mapper: Constellation) -> None:
        super().__init__()
        self.mapper, self.rounds = mapper, nn.ModuleList(_Round() for _ in range(_ROUNDS))

    def label_log_likelihoods(self, grid: Grid) -> Tensor:
        points, known = self.mapper.points(), grid.known[:, 0]
        symbols, noise = received, given_noise = grid.equalised[:, 0], grid.equalised_noise[:, 0]
        matched = grid.channel[:, 0].conj() / grid.noise[:, :, None]
        image = (matched * grid.values.flip(-1).conj()).sum(1) / ((matched * grid.channel[:, 0]).real.sum(1) + 1)
        coefficients: Any = 0
        for each in self.rounds:
            assert isinstance(each, _Round)
            means, variances = _moments(symbols, noise, points)
            means, variances = torch.where(grid.is_data, means, known), variances * grid.is_data
            errors, trust = symbols - means, 1 / (1 + 4 * noise)
            terms = _terms(means, received * trust + means * (1 - trust), image)
            coefficients = coefficients + each.coefficients(terms, errors, noise, variances)
            deviation = noise.sqrt()
            relative = errors / (deviation + 0.2 * errors.abs())
            planes = means, relative, _level(given_noise), _level(noise), (variances / noise).clamp(max=4), grid.is_data
            real, imag, gain = each.convolutions(_channels(*planes, power_of(relative) / 2)).unbind(1)
            symbols = received - (coefficients * terms).sum(dim=1) + 0.3 * deviation * torch.complex(real, imag)
            noise = given_noise * gain.clamp(-4, 4).exp()
        return torch.as_tensor(gaussian_log_likelihoods(symbols[:, None], noise[:, None], points))

    def forward(self, grid: Grid, priors: Tensor | None = None) -> Any:
        return llrs_from(self.label_log_likelihoods(grid), priors)


def _moments(symbols: Tensor, noise: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the variance of the point that was sent."""
    probabilities = gaussian_log_likelihoods(symbols, noise, points).flatten(1, 2).mT.softmax(dim=1)
    moments = torch.stack([points.real, points.imag, power_of(points)]) @ probabilities
    real, imag, energy = moments.unflatten(2, symbols.shape[1:]).unbind(1)
    return torch.complex(real, imag), (energy - real**2 - imag**2).clamp(min=0)


def _terms(means: Tensor, estimates: Tensor, image: Tensor) -> Tensor:
    """[frame, term, symbol, subcarrier]: a gain, the mirror images of what was sent and of what arrived, the third
    order, and a phase that changes within a symbol."""
    used = means.shape[-1]
    samples = ofdm.in_time(means, size := used // 52 * 96)
    ramp = torch.linspace(-1.7, 1.7, size, device=means.device)
    strength = power_of(samples)
    bent = ofdm.on_subcarriers(torch.stack([samples * (strength - 2 * strength.mean()), samples * ramp], dim=1), used)
    mirrored = [each.flip(-1).conj() for each in (means, estimates - means)]
    return torch.cat([torch.stack([means, *mirrored, image], dim=1), bent], dim=1)


class LargeDeepReceiver(nn.Module):
    """A residual network from the raw grid, which is given no estimate of the channel. It needs a GPU to train."""

    def __init__(self, bits: int, bfloat16: bool) -> None:
        super().__init__()
        width, self._bfloat16 = _LARGE_WIDTH, bfloat16
        self.stem, self.head = nn.Conv2d(13, width, 3, padding=1), nn.Conv2d(width, 2**bits, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.GroupNorm(1, width),
                nn.Conv2d(width, 2 * width, 3, padding=dilation, dilation=dilation),
                nn.GLU(dim=1),
                starting_at_zero(nn.Conv2d(width, width, 3, padding=1)),
            )
            for dilation in _DILATIONS
        )

    def label_log_likelihoods(self, grid: Grid) -> Tensor:
        values, known = grid.values, grid.known.expand_as(grid.values)
        training = (values * known.conj())[:, :, :4].mean(dim=2, keepdim=True)
        planes = (
            values,
            values.flip(-1),
            values * known.conj(),
            training,
            values * training.conj(),
            _level(grid.noise)[:, :, None],
        )
        features = _channels(*(each.flatten(0, 1) for each in (*planes, known.abs(), power_of(training))))
        # A cached copy of the weights would be frozen into a CUDA graph.
        with (
            torch.autocast(values.device.type, torch.bfloat16, cache_enabled=False) if self._bfloat16 else nullcontext()
        ):
            hidden = self.stem(features)
            for index, block in enumerate(self.blocks):
                hidden = hidden + block(hidden)
                # The first half of the network sees each antenna by itself, so any number of them will do.
                if index == len(self.blocks) // 2:
                    hidden = hidden.unflatten(0, values.shape[:2]).mean(dim=1)
            scores: Tensor = self.head(hidden)
        return scores.float().movedim(1, -1)[:, None]

    def forward(self, grid: Grid, priors: Tensor | None = None) -> Any:
        return llrs_from(self.label_log_likelihoods(grid), priors)
