"""The twin's Doppler: taps that move within a frame and on into the next, by Clarke's model."""

import math
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor, nn

from testbed.models.channels.fading import common_phases
from testbed.models.channels.filters import filtered, ridge_solve

# The taps move along so many principal directions, as polynomials in time of so many terms.
_DIRECTIONS, _TERMS = 16, 6
_LEAST_FRAMES, _TRIAL_FRAMES, _FRAMES_AT_ONCE = 8, 64, 8
# Of what steady taps leave unexplained. Less is not worth a model.
_LEAST_SHARE = 0.25
_RAYS, _KNOTS = 32, 64
# In cycles a frame.
_DOPPLERS = np.geomspace(1e-3, 1.5, 200)


def _principal(taps: Tensor) -> tuple[Tensor, Tensor]:
    """Directions [direction, tap] of [frame, tap], and the deviation along each."""
    powers, axes = torch.linalg.eigh(taps.mT @ taps.conj() / len(taps))
    return axes.mT[-_DIRECTIONS:], powers[-_DIRECTIONS:].clamp(min=0).sqrt()


def _explained_by_motion(sent: Tensor, received: Tensor, directions: Tensor) -> tuple[Tensor, float]:
    """[frame, sample]: what the polynomials explain beyond their constants. Also the power that they leave."""
    times = torch.linspace(-1, 1, sent.shape[1], device=sent.device)
    legendre = torch.linalg.qr(torch.vander(times, _TERMS, increasing=True))[0].mT * len(times) ** 0.5
    parts, left = [], 0.0
    for some_sent, some_received in zip(sent.split(_FRAMES_AT_ONCE), received.split(_FRAMES_AT_ONCE), strict=True):
        terms = (legendre[:, None] * filtered(some_sent[:, None], directions)[:, None]).flatten(1, 2)
        target = (terms.conj() @ some_received[..., None])[..., 0]
        weights = ridge_solve(terms.conj() @ terms.mT, target, 1e-5)[:, None]
        parts.append((weights[..., len(directions) :] @ terms[:, len(directions) :])[:, 0])
        left += float((some_received - (weights @ terms)[:, 0]).abs().square().sum())
    return torch.cat(parts), left / (sent.numel() - len(sent) * _TERMS * len(directions))


def moving_part(sent: Tensor, received: Tensor, taps: Tensor) -> Tensor | None:
    """What motion adds to [frame, sample], beyond each frame's mean `taps`. None if the channel stands still."""
    if len(sent) < _LEAST_FRAMES or sent.shape[1] < 8 * _TERMS * _DIRECTIONS:
        return None
    directions, some = _principal(taps)[0], slice(None, None, -(-len(sent) // _TRIAL_FRAMES))
    part, noise = _explained_by_motion(sent[some], received[some], directions)
    gained = float(part.abs().square().mean()) - noise * _TERMS * _DIRECTIONS / sent.shape[1]
    return _explained_by_motion(sent, received, directions)[0] if gained > _LEAST_SHARE * (gained + noise) else None


def _steady_share(dopplers: Any) -> Any:
    """Of a Clarke process's power, in its mean over a frame. The shifts are in cycles a frame."""
    lags = (np.arange(256) + 0.5) / 256
    return (2 * (1 - lags) * special.j0(2 * np.pi * np.multiply.outer(dopplers, lags))).mean(axis=-1)


def _standing_still(motion: "TapMotion", state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Twins of format versions 1 and 2 had no Doppler."""
    for name, buffer in motion.named_buffers():
        state.setdefault(prefix + name, torch.zeros_like(buffer))
    motion.moves = bool(state[f"{prefix}doppler"])


class TapMotion(nn.Module):
    """A line of sight, if there is one, and Gaussian taps around it. The frames of a batch follow each other."""

    doppler: Tensor
    """The largest shift, in cycles a sample."""
    line_of_sight: Tensor
    scattered: Tensor

    def __init__(self, reach: int) -> None:
        super().__init__()
        # Kept on the host, so that a step need not ask the device.
        self.moves = False
        self.register_buffer("doppler", torch.zeros(()))
        self.register_buffer("line_of_sight", torch.zeros(2 * reach + 1, 2))
        self.register_buffer("scattered", torch.zeros(min(_DIRECTIONS, 2 * reach + 1), 2 * reach + 1, 2))
        self.register_load_state_dict_pre_hook(_standing_still)  # type: ignore[no-untyped-call]

    def forward(self, sent: Tensor) -> Tensor:
        (frames, length), device, shape = sent.shape, sent.device, (len(self.scattered), _RAYS)
        times = length * (torch.arange(frames, device=device)[:, None] + torch.linspace(0, 1, _KNOTS, device=device))
        shifts = 2 * math.pi * self.doppler * torch.cos(2 * math.pi * torch.rand(shape, device=device))
        amplitudes = torch.randn(shape, dtype=sent.dtype, device=device) / _RAYS**0.5
        turn = torch.randn((), dtype=sent.dtype, device=device).sgn()
        received = filtered(sent, turn * torch.view_as_complex(self.line_of_sight))
        for taps, its_shifts, its_amplitudes in zip(self.scattered, shifts, amplitudes, strict=True):
            knots = torch.view_as_real(torch.exp(1j * times[..., None] * its_shifts) @ its_amplitudes).mT
            real, imag = nn.functional.interpolate(knots, length, mode="linear", align_corners=True).unbind(1)
            received = received + torch.complex(real, imag) * filtered(sent, torch.view_as_complex(taps))
        return received

    @torch.no_grad()
    def fit(self, sent: Tensor, taps: Tensor, moving: Tensor | None) -> None:
        """From each frame's mean taps, and the `moving_part`. The faster the channel, the less stays in the mean."""
        self.moves = moving is not None
        if moving is None:
            self.doppler.zero_()
            return
        turns, is_steady = common_phases(taps)
        taps = taps * torch.exp(-1j * turns[:, None])
        line_of_sight = taps.mean(dim=0) * is_steady
        ratio = moving.abs().square().mean() / filtered(sent, taps - line_of_sight).abs().square().mean()
        doppler = np.interp(float(ratio), 1 / _steady_share(_DOPPLERS) - 1, _DOPPLERS)
        directions, deviations = _principal((taps - line_of_sight) / float(_steady_share(doppler)) ** 0.5)
        padding = ((len(self.line_of_sight) - taps.shape[1]) // 2,) * 2
        scattered = nn.functional.pad(
            directions * deviations[:, None], (*padding, 0, len(self.scattered) - len(directions))
        )
        self.line_of_sight.copy_(torch.view_as_real(nn.functional.pad(line_of_sight, padding)))
        self.scattered.copy_(torch.view_as_real(scattered))
        self.doppler.fill_(float(doppler) / sent.shape[1])
