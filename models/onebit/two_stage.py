"""The two-stage networks of Balevi and Andrews. Each stage trains all of its networks as one batch."""

import math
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


def _stacked(values: Array, device: torch.device) -> Tensor:
    return torch.from_numpy(np.concatenate([values.real, values.imag], axis=-1).astype(np.float32)).to(device)


def _unstacked(values: Tensor) -> Array:
    require_finite([values], "the channel estimate")
    return torch.complex(*values.chunk(2, dim=-1)).numpy(force=True)


def _layer(count: int, inputs: int, outputs: int, device: torch.device) -> list[Tensor]:
    """Weights and biases of `count` independent linear layers, drawn as torch draws one."""
    bound = 1 / math.sqrt(inputs)
    shapes = [(count, inputs, outputs), (count, 1, outputs)]
    return [torch.empty(shape, device=device).uniform_(-bound, bound).requires_grad_() for shape in shapes]


def stage_one(signs: Array, pilots: Array, context: Context) -> Array:
    """For each user and antenna, a network learns to map a pilot symbol x to diag(F r x^H)."""
    if "stage-one" in context.cache:
        return context.cache["stage-one"]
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

    def predict(values: Tensor) -> Tensor:
        for depth, (weights, biases) in enumerate(layers):
            values = torch.baddbmm(biases, values.relu() if depth else values, weights)
        return values

    optimiser = DecayingAdam([tensor for layer in layers for tensor in layer], settings.stage_one_rate)
    for step in range(settings.stage_one_steps):
        optimiser.descend((predict(inputs) - targets).square().mean(dim=(1, 2)).sum(), step / settings.stage_one_steps)
    with torch.no_grad():
        # Each random pilot comes with its negative, which cancels the odd part of the output exactly.
        mean = predict(torch.cat([fresh, -fresh]).expand(len(targets), -1, -1)).mean(dim=1)
    context.cache["stage-one"] = _unstacked(mean).reshape(users, antennas, size) * (energy > 0)
    return context.cache["stage-one"]


class _DeepDecoder(nn.Module):
    """One untrained network for each user, as groups of one convolution."""

    noise: Tensor

    def __init__(self, users: int, outputs: int, size: int, settings: NetworkSettings) -> None:
        super().__init__()
        width, upsamplings = users * settings.stage_two_channels, settings.stage_two_upsamplings
        # The time axis doubles in the last layers only, unless it is long enough to need them all.
        in_time = min(upsamplings, math.ceil(math.log2(settings.stage_two_slices)))
        start = max(2, math.ceil(size / 2**upsamplings)), math.ceil(settings.stage_two_slices / 2**in_time)
        # Centred, since on positive input alone all of so few ReLUs may start dead.
        self.register_buffer("noise", 2 * torch.rand(1, width, *start) - 1)
        layers: list[nn.Module] = []
        for depth in range(upsamplings + 1):
            layers.append(nn.Conv2d(width, width, 1, groups=users, bias=False))
            if depth < upsamplings:
                layers.append(
                    nn.Upsample(scale_factor=(2, 2 if depth >= upsamplings - in_time else 1), mode="bilinear")
                )
            layers += [nn.ReLU(), nn.BatchNorm2d(width, track_running_stats=False)]
        self.layers = nn.Sequential(*layers, nn.Conv2d(width, users * outputs, 1, groups=users))

    def forward(self) -> Tensor:
        """[user * output, subcarrier, time]"""
        return torch.as_tensor(self.layers(self.noise)[0])


def stage_two(estimate: Array, context: Context) -> Array:
    """Denoise [user, antenna, subcarrier] by fitting a small untrained network to each user's estimates."""
    users, antennas, size = estimate.shape
    device, settings = choose_device(context.device), context.networks
    scale = math.sqrt(mean_power(estimate)) + 1e-20
    # Upsampling makes neighbours alike, so they must be neighbours in frequency.
    ordered = fft.fftshift(estimate / scale, axes=-1).swapaxes(1, 2)
    targets = _stacked(ordered, device).transpose(1, 2)[..., None]
    used = torch.from_numpy(ordered.any(axis=2)).to(device)[:, None, :, None]
    with seeded(context.seed, "stage two"):
        network = _DeepDecoder(users, 2 * antennas, size, settings).to(device)

    def output() -> Tensor:
        values: Tensor = network()[:, :size].unflatten(0, (users, -1)) * used
        return values

    optimiser = DecayingAdam(network.parameters(), settings.stage_two_rate)
    for step in range(settings.stage_two_steps):
        optimiser.descend((output() - targets).square().mean(dim=(1, 2, 3)).sum(), step / settings.stage_two_steps)
    return np.asarray(fft.ifftshift(_unstacked(output()[..., 0].transpose(1, 2)).swapaxes(1, 2), axes=-1) * scale)
