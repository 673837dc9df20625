"""Repeated clipping and filtering of whole frames: as the textbook has it, and with every round learned."""

import numpy as np
import torch
from torch import Tensor, nn

from testbed.captures.request import FrameFormat
from testbed.models.amplifier.envelopes import clipped
from testbed.radio.waveform.constants import constant_like
from testbed.radio.waveform.oversampling import STOPBAND_EDGE, channel_filter

_ROUNDS = 8
# Over the rms amplitude: a mild clipping, from which the search begins.
_FIRST_THRESHOLD = 1.6
_FILTER_KNOTS = 20


def _clip_and_filter(frames: Tensor, thresholds: Tensor, filters: Tensor) -> Tensor:
    """x <- x - filter(x - clip(x)), with [round] thresholds and filters [round, FFT bin]."""
    for threshold, gains in zip(thresholds, filters, strict=True):
        frames = frames - torch.fft.ifft(torch.fft.fft(frames - clipped(frames, threshold)) * gains)
    return frames


class ClippingAndFiltering(nn.Module):
    """Armstrong's method with the channel's own filter. Its two parameters are the threshold, and the factor by
    which each round overshoots to make up for what the filter takes back."""

    def __init__(self, frame: FrameFormat) -> None:
        super().__init__()
        self._frame = frame
        self.log_threshold = nn.Parameter(torch.tensor(np.log(_FIRST_THRESHOLD), dtype=torch.float32))
        self.log_overshoot = nn.Parameter(torch.zeros(()))

    def forward(self, frames: Tensor) -> Tensor:
        gains = constant_like(channel_filter(self._frame), frames) * self.log_overshoot.exp()
        return _clip_and_filter(frames, self.log_threshold.exp().expand(_ROUNDS), gains.expand(_ROUNDS, -1))


class LearnedPeakReduction(nn.Module):
    """The same, unrolled: each round has its own threshold and filter. No filter reaches the neighbouring channels."""

    interpolation: Tensor

    def __init__(self, frame: FrameFormat) -> None:
        super().__init__()
        self._frame = frame
        frequencies = np.abs(np.fft.fftfreq(frame.radio_length, 1 / frame.oversampling))
        places = frequencies / STOPBAND_EDGE * (_FILTER_KNOTS - 1) - np.arange(_FILTER_KNOTS)[:, None]
        self.register_buffer("interpolation", torch.tensor((1 - np.abs(places)).clip(0)).float(), persistent=False)
        # The first of each is common to all rounds, so that they can move together.
        self.log_thresholds = nn.Parameter(torch.zeros(1 + _ROUNDS))
        self.log_gains = nn.Parameter(torch.zeros(1 + _ROUNDS, _FILTER_KNOTS))

    def forward(self, frames: Tensor) -> Tensor:
        thresholds = _FIRST_THRESHOLD * (self.log_thresholds[0] + self.log_thresholds[1:]).exp()
        gains = (2 * (self.log_gains[0] + self.log_gains[1:])).exp() @ self.interpolation
        return _clip_and_filter(frames, thresholds, gains * constant_like(channel_filter(self._frame), frames))
