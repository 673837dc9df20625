"""What every uplink receiver is given."""

# ruff: noqa: RUF009  (OnDemand is a descriptor, not a default)

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from testbed.captures.schema import Array
from testbed.models.uplink.channel import ChannelState
from testbed.models.uplink.observation import Observation
from testbed.radio.waveform.grid import Grid, OnDemand
from testbed.radio.waveform.signals import mean_power, power


@dataclass(frozen=True, eq=False, repr=False)
class UplinkGrid(Grid):
    """A `Grid` with a stream for each user, and with the pilot symbols between the training symbols and the data.

    `values`, `channel` and `noise` are Bussgang's linear model of the converters' output, so `noise` includes their
    distortion. `samples` are that output as it was, with the carrier offset still in it. The exact model is

        windows = quantised(carrier * IFFT(timing * sum over streams of input_channel * sent) + noise of input_noise)
    """

    thresholds: Any = OnDemand()
    """[frame, antenna, threshold] of I and of Q, in the unit of `samples`. One bit has 0, and full resolution none."""
    windows: Any = OnDemand()
    """[frame, antenna, symbol, sample]: the `samples` in each symbol's FFT window."""
    carrier: Any = OnDemand()
    """[frame, symbol, sample]: the phasors by which carrier offset and phase turned them."""
    timing: Any = OnDemand()
    """[frame, symbol, subcarrier]: the phasors by which each window's place turned what was sent."""
    input_channel: Any = OnDemand()
    """[frame, stream, antenna, subcarrier]: the estimate of the channel in front of the converters."""
    input_noise: Any = OnDemand()
    """[frame, antenna]: the power of the noise there, with the error of that estimate."""


def grid_of(seen: Observation, state: ChannelState) -> UplinkGrid:
    """A batch of this one frame."""
    plan, share = seen.plan, seen.distortion_share
    output = power(seen.windows[:, plan.pilot_symbols.start :]).mean(axis=(1, 2))
    total = power(state.response).sum(axis=(0, 2)) / plan.frame.fft_size + state.noise
    gains = np.sqrt((1 - share) * output / total if share else np.ones_like(total))
    linear = state.response * gains[:, None]
    scale = np.float32((mean_power(linear) + 1e-30) ** -0.5)
    linear, noise = (linear * scale).astype(np.complex64), (gains**2 * state.noise + share * output) * scale**2
    noise, values = np.maximum(noise, 1e-9).astype(np.float32), seen.values * scale
    equalise = cache(lambda: lmmse(values, linear, noise))
    shape = (1, *linear.shape[:2], *plan.is_data.shape)
    return UplinkGrid(
        values=values[None],
        known=seen.known[None],
        is_data=plan.is_data,
        noise=np.broadcast_to(noise[:, None], (1, len(noise), plan.used.size)),
        samples=lambda: seen.samples[None] * scale,
        channel=np.broadcast_to(linear[:, :, None], shape),
        equalised=lambda: equalise()[0][None],
        equalised_noise=lambda: equalise()[1][None],
        thresholds=seen.thresholds[None] * scale,
        windows=lambda: seen.windows[None] * scale,
        carrier=seen.carrier[None],
        timing=seen.timing[None],
        input_channel=(state.response * scale).astype(np.complex64)[None],
        input_noise=np.maximum(state.noise * scale**2, 1e-9).astype(np.float32)[None],
    )


def lmmse(values: Array, channel: Array, noise: Array) -> tuple[Array, Array]:
    """Unbiased symbols and their error power, both [user, symbol, subcarrier].

    `values` is [antenna, symbol, subcarrier], `channel` [user, antenna, subcarrier] and `noise` [antenna].
    """
    matched = (channel.conj() / noise[:, None]).transpose(2, 0, 1).astype(complex)
    covariance = np.linalg.inv(matched @ channel.T + np.eye(len(channel)))
    errors = np.diagonal(covariance, 0, 1, 2).real.clip(1e-9, 1 - 1e-6)[..., None]
    symbols = (covariance @ matched / (1 - errors)).astype(np.complex64) @ values.transpose(2, 0, 1)
    levels = np.broadcast_to(errors / (1 - errors), symbols.shape).astype(np.float32)
    return np.ascontiguousarray(symbols.transpose(1, 2, 0)), np.ascontiguousarray(levels.transpose(1, 2, 0))
