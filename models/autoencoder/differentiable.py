"""The chain in torch: from labels, through a channel model and added noise, to the grid that a receiver gets."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from testbed.captures.request import HEADER_SYMBOLS, IDLE_SYMBOLS
from testbed.captures.schema import Array
from testbed.models.autoencoder.autoencoder import Autoencoder
from testbed.models.autoencoder.bridge import on_tensors
from testbed.models.transceiver.modulator import at_unit_power, shaped
from testbed.radio.waveform import ofdm
from testbed.radio.waveform.constants import constant_like
from testbed.radio.waveform.framing import frames_of
from testbed.radio.waveform.grid import Grid
from testbed.radio.waveform.numerology import TRAINING_SYMBOLS, Numerology
from testbed.radio.waveform.oversampling import decimated_frames
from testbed.radio.waveform.receiver import combine_antennas
from testbed.radio.waveform.signals import power_of

# [sequence, sample] to the same, with the strongest echo undelayed.
Channel = Callable[[Tensor], Tensor]

_LONG_SYMBOLS = TRAINING_SYMBOLS - HEADER_SYMBOLS
_MOVING_TERMS, _SMOOTHING_ROUNDS = 4, 8


def random_taps(sent: Tensor, count: int = 5) -> Tensor:
    """The paper's simulated channel: Rayleigh taps of equal power, drawn anew for each sequence."""
    taps = torch.randn(len(sent), count, 1, dtype=sent.dtype, device=sent.device) / math.sqrt(count)
    return (nn.functional.pad(sent, (count // 2, (count - 1) // 2)).unfold(1, count, 1) @ taps)[..., 0]


def _known_symbols(frames: int, plan: Numerology, like: Tensor) -> Tensor:
    """[frame, 1, symbol, subcarrier], with headers and pilots drawn anew."""
    signs = torch.randint(2, (frames, 1, *plan.is_data.shape, 2), device=like.device)
    known = torch.view_as_complex((1 - 2 * signs) * math.sqrt(0.5)) * ~constant_like(plan.is_data, like)
    known[:, :, :_LONG_SYMBOLS] = constant_like(plan.long_training, like)
    return torch.as_tensor(known)


@cache
def _smoother(plan: Numerology) -> Array:
    """[symbol, symbol]: the projection on polynomials in time, which follow a moving channel."""
    basis = np.linalg.qr(np.vander(plan.windows / plan.frame.length, min(_MOVING_TERMS, plan.windows.size // 3)))[0]
    return np.asarray(basis @ basis.T, np.complex64)


def _modulated(grid: Tensor, plan: Numerology) -> Tensor:
    lower, upper = grid[:, :, _LONG_SYMBOLS:].chunk(2, dim=-1)
    empty = plan.frame.fft_size - plan.used.size - 1
    return torch.as_tensor(frames_of(torch.cat([nn.functional.pad(upper, (1, empty)), lower], dim=-1), plan))


def _demodulated(samples: Tensor, plan: Numerology) -> Tensor:
    size, prefix, advance, half = plan.frame.fft_size, plan.frame.prefix, plan.frame.prefix // 2, plan.used.size // 2
    first, body = int(plan.windows[0]), samples[..., plan.preamble.size : -IDLE_SYMBOLS * (size + prefix)]
    long = [samples[..., first - prefix + start :][..., : size + prefix] for start in (0, size)]
    spectra = ofdm.demodulate(torch.cat([*long, body], dim=-1), size, prefix, advance)
    return torch.cat([spectra[..., -half:], spectra[..., 1 : half + 1]], dim=-1)


@dataclass(frozen=True)
class Transmission:
    known: Tensor
    sent: Tensor
    """[frame, 1, symbol, subcarrier]: `known` with the mapper's values."""
    unshaped: Tensor
    """[frame, 1, radio sample], as a shaper gets them."""
    samples: Tensor
    """As sent, on the converter's scale."""


def transmission_of(model: Autoencoder, labels: Tensor) -> Transmission:
    """For labels [frame, data point], at the model's drive."""
    plan, frames = model.design.placement.plan, len(labels)
    values = model.values(labels.view(frames, 1, plan.frame.payload_symbols, -1))
    known = _known_symbols(frames, plan, values)
    sent = known.flatten(1).index_copy(1, constant_like(plan.data_places, values), values.flatten(1)).view(known.shape)
    shaper, modulated = on_tensors(model.shaper, model.device), _modulated(sent, plan)
    return Transmission(known, sent, at_unit_power(modulated, plan), shaped(modulated, shaper, plan, model.drive.db))


def grid_through(model: Autoencoder, channel: Channel, labels: Tensor, snr_db: float | Tensor, antennas: int) -> Grid:
    """For labels [frame, data point]. Each antenna gets a draw of the channel."""
    transmission = transmission_of(model, labels)
    arrived = channel(transmission.samples.expand(-1, antennas, -1).flatten(0, 1)).unflatten(0, (-1, antennas))
    plan, moves = model.design.placement.plan, getattr(channel, "moves", False)
    return grid_of(transmission, arrived, plan, snr_db, moves=moves)


def grid_of(
    transmission: Transmission,
    arrived: Tensor,
    plan: Numerology,
    snr_db: float | Tensor,
    with_distortion: bool = True,
    moves: bool = False,
) -> Grid:
    """From [frame, antenna, radio sample], with noise added up to `snr_db`, which may be one for each frame.

    `with_distortion` counts whatever error has arrived as part of that noise. The gradient takes the noise as fixed,
    so it sees what more power gains.

    The channel's shape over frequency, and over time if it `moves`, is estimated before the noise is added, since a
    real receiver's estimate, denoised over many frames, is almost as good. Its level and phase come from the noisy
    training symbols, so a shaper cannot gain by weakening those.
    """
    known, sent, (frames, antennas, _) = transmission.known, transmission.sent, arrived.shape
    arrived = decimated_frames(arrived, plan.frame)
    clean = _demodulated(arrived, plan)

    with torch.no_grad():
        looks, weights = clean * sent.conj(), power_of(sent)
        response = looks.sum(dim=2, keepdim=True) / weights.sum(dim=2, keepdim=True)
        for _ in range(_SMOOTHING_ROUNDS * moves):
            response = response + constant_like(_smoother(plan), looks) @ ((looks - response * weights) / (weights + 1))
        scale = (power_of(response).mean() + 1e-30).rsqrt()
        present = power_of(clean - response * sent).mean() * scale**2 * sent.shape[2] / (sent.shape[2] - 1)
        wanted = 10 ** (-snr_db / 10)
        added = (wanted - with_distortion * present).clamp(min=0).reshape(-1, 1, 1)
        noise = added.sqrt() * torch.randn_like(arrived)
        level, response = (present + added + 1e-12).expand(frames, antennas, plan.used.size), scale * response
    noisy = scale * clean + _demodulated(noise, plan)
    expected, training = (
        response[:, :, :TRAINING_SYMBOLS] * known[:, :, :TRAINING_SYMBOLS],
        noisy[:, :, :TRAINING_SYMBOLS],
    )
    gains = (training * expected.conj()).sum(dim=(2, 3), keepdim=True)
    response = response * gains / (power_of(expected).sum(dim=(2, 3), keepdim=True) + 1e-30)
    symbols, errors = combine_antennas(noisy, response, level[:, :, None])
    return Grid(
        values=noisy,
        known=known,
        is_data=constant_like(plan.is_data, sent),
        noise=level,
        samples=scale * arrived + noise,
        channel=response.expand_as(noisy)[:, None],
        equalised=symbols,
        equalised_noise=errors.expand(symbols.shape).contiguous(),
    )
