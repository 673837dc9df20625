"""The two-stage networks of Balevi and Andrews. Each stage trains many networks at once, as a batch."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from scipy import fft
from torch import Tensor, nn

from testbed.captures.errors import ConfigError
from testbed.captures.schema import Array
from testbed.models.onebit.settings import Context, NetworkSettings
from testbed.models.torch_tools import DecayingAdam, choose_device, require_finite, seeded
from testbed.radio.waveform.signals import mean_power, power

_RANDOM_PILOTS = 256
# With gradients and Adam's state, this many take 4 GB.
_MAX_WEIGHTS = 2**28
# Stage one waits for memory, unless it trains no more weights at a time than stay in a processor's cache.
_CACHED_WEIGHTS = 2**18


def _stacked(values: Array, device: torch.device) -> Tensor:
    return torch.from_numpy(np.concatenate([values.real, values.imag], axis=-1).astype(np.float32)).to(device)


def _unstacked(values: Tensor) -> Array:
    require_finite([values], "the channel estimate")
    return torch.complex(*values.chunk(2, dim=-1)).numpy(force=True)


def _layer(count: int, inputs: int, outputs: int, device: torch.device) -> list[Tensor]:
    """Weights and biases of `count` independent linear layers, drawn as torch draws one."""
    bound = 1 / math.sqrt(inputs)
    shapes = [(count, inputs, outputs), (count, 1, outputs)]
    return [torch.empty(shape, device=device).uniform_(-bound, bound) for shape in shapes]


def stage_one(signs: Array, pilots: Array, context: Context) -> Array:
    """For each user and antenna, a network learns to map a pilot symbol x to diag(F r x^H)."""
    (users, symbols, size), antennas = pilots.shape, len(signs)
    if users * antennas * 32 * size**2 > _MAX_WEIGHTS:
        raise ConfigError(
            f"Stage one would need over {_MAX_WEIGHTS} weights. Use fewer antennas, users or subcarriers."
        )
    device, settings = choose_device(context.device), context.networks
    # Scaled so that the mean label is the least-squares estimate, also for users who send in turn.
    energy = power(pilots).mean(axis=1, keepdims=True)
    labels = fft.fft(signs, norm="ortho") * (pilots.conj() / np.where(energy > 0, energy, np.inf))[:, None]
    targets = _stacked(labels.reshape(-1, symbols, size), device)
    inputs = _stacked(pilots / math.sqrt(mean_power(pilots)), device).repeat_interleave(antennas, dim=0)

    with seeded(context.seed, "stage one"):
        layers = [_layer(len(targets), *pair, device) for pair in pairwise([2 * size, 4 * size, 4 * size, 2 * size])]
        # A random output at the start would stay in the answer for every pilot that training never saw.
        for tensor in layers[-1]:
            nn.init.zeros_(tensor)
        fresh = torch.randn(_RANDOM_PILOTS // 2, 2 * size, device=device).sign() * math.sqrt(0.5)

    # Each random pilot comes with its negative, which cancels the odd part of the output exactly.
    fresh, means = torch.cat([fresh, -fresh]), []
    count = max(1, _CACHED_WEIGHTS // (32 * size**2)) if device.type == "cpu" else len(targets)
    for first in range(0, len(targets), count):
        some = slice(first, first + count)
        own = [[tensor[some].requires_grad_() for tensor in layer] for layer in layers]
        means.append(_mean_output(own, inputs[some], targets[some], fresh, settings))
    return np.asarray(_unstacked(torch.cat(means)).reshape(users, antennas, size) * (energy > 0))


def _mean_output(
    layers: list[list[Tensor]], inputs: Tensor, targets: Tensor, fresh: Tensor, settings: NetworkSettings
) -> Tensor:
    """Train the networks, and average each one's output over the `fresh` pilots."""

    def hidden(values: Tensor) -> Tensor:
        for weights, biases in layers[:-1]:
            values = torch.baddbmm(biases, values, weights).relu_()
        return values

    weights, biases = layers[-1]
    optimiser = DecayingAdam([tensor for layer in layers for tensor in layer], settings.stage_one_rate)
    for step in range(settings.stage_one_steps):
        loss = nn.functional.mse_loss(torch.baddbmm(biases, hidden(inputs), weights), targets) * len(targets)
        optimiser.descend(loss, step / settings.stage_one_steps)
    with torch.no_grad():
        return torch.baddbmm(biases, hidden(fresh.expand(len(targets), -1, -1)).mean(dim=1, keepdim=True), weights)


def _doubling(length: int, device: torch.device) -> Tensor:
    """[length, 2 * length]: linear interpolation as a matrix."""
    return torch.as_tensor(nn.functional.interpolate(torch.eye(length, device=device)[None], None, 2, "linear")[0])


class _DeepDecoders:
    """One untrained network for each seed and user. Activations are [network, channel, time, subcarrier]."""

    def __init__(
        self, seeds: Sequence[int], users: int, outputs: int, size: int, settings: NetworkSettings, device: torch.device
    ) -> None:
        width, upsamplings = settings.stage_two_channels, settings.stage_two_upsamplings
        subcarriers, slices = (
            max(2, math.ceil(size / 2**upsamplings)),
            math.ceil(settings.stage_two_slices / 2**upsamplings),
        )
        shapes, drawn = [(width, width)] * (upsamplings + 1) + [(outputs, width), (outputs, 1)], []
        for seed in seeds:
            with seeded(seed, "stage two"):
                # Centred, since on positive input alone all of so few ReLUs may start dead.
                noise = 2 * torch.rand(users, width, subcarriers, slices).mT - 1
                drawn.append(
                    [noise, *(torch.empty(users, *shape).uniform_(-1, 1) / math.sqrt(width) for shape in shapes)]
                )
        self._noise, *weights = (torch.cat(each).to(device) for each in zip(*drawn, strict=True))
        *self._mixers, self._output, self._bias = weights
        channels = len(self._noise) * width
        self._norms = [
            (torch.ones(channels, device=device), torch.zeros(channels, device=device)) for _ in self._mixers
        ]
        self.parameters = [
            each.requires_grad_() for each in (*weights, *(part for norm in self._norms for part in norm))
        ]
        # Upsampling one time slice would only make copies of it, which stay equal to the end.
        self._doublings = [
            (_doubling(subcarriers * 2**depth, device), _doubling(slices * 2**depth, device).T if slices > 1 else None)
            for depth in range(upsamplings)
        ]

    def __call__(self) -> Tensor:
        """[network, output, time, subcarrier]"""
        values = self._noise
        for depth, (mixer, norm) in enumerate(zip(self._mixers, self._norms, strict=True)):
            values = (mixer @ values.flatten(2)).view(values.shape)
            if depth < len(self._doublings):
                in_frequency, in_time = self._doublings[depth]
                values = (values if in_time is None else in_time @ values) @ in_frequency
            by_channel = values.relu().view(1, len(norm[0]), -1)
            values = nn.functional.batch_norm(by_channel, None, None, *norm, training=True).view(values.shape)
        return torch.baddbmm(self._bias, self._output, values.flatten(2)).view(len(values), -1, *values.shape[2:])


def stage_two(estimates: Array, contexts: Sequence[Context]) -> Array:
    """Denoise [sounding, user, antenna, subcarrier] by fitting a small untrained network to each user's estimates."""
    _, users, antennas, size = estimates.shape
    device, settings = choose_device(contexts[0].device), contexts[0].networks
    scales = np.sqrt(power(estimates).mean(axis=(1, 2, 3), keepdims=True)) + 1e-20
    # Upsampling makes neighbours alike, so they must be neighbours in frequency.
    ordered = fft.fftshift(estimates / scales, axes=-1).reshape(-1, antennas, size).swapaxes(1, 2)
    targets = _stacked(ordered, device).mT[:, :, None].contiguous()
    used = torch.from_numpy(ordered.any(axis=2)).to(device, torch.float32)[:, None, None]
    networks = _DeepDecoders([context.seed for context in contexts], users, 2 * antennas, size, settings, device)
    optimiser = DecayingAdam(networks.parameters, settings.stage_two_rate)
    for step in range(settings.stage_two_steps):
        output = networks()[..., :size] * used
        loss = nn.functional.mse_loss(output, targets.expand_as(output)) * len(targets)
        optimiser.descend(loss, step / settings.stage_two_steps)
    fitted = _unstacked((networks()[..., :size] * used)[:, :, 0].mT).swapaxes(1, 2).reshape(estimates.shape)
    return np.asarray(fft.ifftshift(fitted, axes=-1) * scales)
