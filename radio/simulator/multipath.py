"""Multipath between every transmit and receive antenna, as filters that may change with time."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from testbed.captures.errors import ConfigError
from testbed.captures.request import FrameFormat
from testbed.captures.schema import Array
from testbed.radio.simulator.measured import measured_taps
from testbed.radio.simulator.settings import SimSettings, Tap, complex_taps
from testbed.radio.waveform.delay_profiles import delay_profile, steering
from testbed.radio.waveform.numerology import numerology
from testbed.radio.waveform.resampling import REACH, sinc_kernel
from testbed.radio.waveform.signals import complex_noise, mean_power, phasor

# From a time in samples to [receive antenna, transmit antenna, tap].
TapsAt = Callable[[float], Array]

_SINUSOIDS = 32
# Taps are held while the fastest path turns this far, which errs by less than -45 dB.
_HOLD_TURNS = 0.003
_LONGEST_HOLD = 8192
_LEAST_GAIN = 1e-4
# In one array of rays, or of delayed samples.
_MAX_VALUES = 2**24


def unit_gain(taps: Array, oversampling: int = 1) -> Array:
    """Scale [..., tap] together, to a mean power gain of 1 over the default frame's data subcarriers."""
    plan = numerology(FrameFormat())
    peak = np.abs(taps).max()
    taps = taps if 1e-6 < peak < 1e6 else taps / max(peak, np.finfo(peak.dtype).tiny)
    response = taps @ steering(plan.used[plan.data], np.arange(taps.shape[-1]), plan.frame.fft_size * oversampling).T
    if mean_power(response) <= _LEAST_GAIN * mean_power(taps):
        raise ConfigError("The simulator's taps cancel on every data subcarrier, so nothing would arrive. Change them.")
    return np.asarray(taps / np.sqrt(mean_power(response)), np.complex64)


def fixed_taps(taps: list[Tap], oversampling: int = 1) -> Array:
    return unit_gain(np.array(complex_taps(taps)), oversampling)


class Multipath:
    def __init__(
        self, sim: SimSettings, sample_rate_hz: float, shape: tuple[int, int], seed: int, oversampling: int = 1
    ) -> None:
        """`shape` is (receive antennas, transmit antennas)."""
        self._sim, self._shape, self._seed = sim, shape, seed
        self._doppler = sim.doppler_hz / sample_rate_hz
        if sim.tap_powers_db:
            powers = 10 ** (np.array(sim.tap_powers_db) / 10)
            self._powers, self._path_taps = powers / powers.sum(), np.eye(powers.size)
        elif sim.fades:
            delays_s, self._powers = delay_profile(sim.channel)
            delays = delays_s * sample_rate_hz
            self._path_taps = sinc_kernel(np.arange(1 - REACH, delays[-1] + REACH) - delays[:, None])
        elif sim.response_file:
            self._snapshots = unit_gain(
                measured_taps(sim.response_file, sample_rate_hz, shape, sim.arrays), oversampling
            )
        else:
            # Antennas hear the same echoes, each pair with a phase of its own.
            turns = np.random.default_rng(seed).random((1, *shape, 1))
            self._snapshots = fixed_taps(sim.taps or [1.0], oversampling) * phasor(turns - turns.flat[0])
        self._rays = _SINUSOIDS if self._doppler else 1
        if sim.fades and shape[0] * shape[1] * self._powers.size * self._rays > _MAX_VALUES:
            raise ConfigError(f"The fading channel would have over {_MAX_VALUES} rays. List fewer channels or taps.")
        self.length: int = (self._path_taps if sim.fades else self._snapshots).shape[-1]

    def apply(self, sent: Array, frame_starts: Array, rng: np.random.Generator, users: slice = slice(None)) -> Array:
        """[those transmit antennas, length - 1 + sample] to [receive antenna, sample]."""
        count = sent.shape[1] - self.length + 1
        history = sliding_window_view(sent, count, axis=1)[:, ::-1]
        longest = min(_LONGEST_HOLD, _MAX_VALUES // (len(sent) * self.length))
        hold = max(1, int(min(_HOLD_TURNS / (self._doppler + 1e-30), longest)))
        redraws = list(frame_starts) if self._sim.redraw == "frame" else []
        # A channel that is never redrawn still moves between captures if it has Doppler.
        epoch = rng.random() * 1e9
        received = np.empty((self._shape[0], count), np.complex64)
        for first, last in pairwise([0, *redraws, count]):
            taps_at = self._draw(np.random.default_rng(self._seed) if self._sim.redraw == "never" else rng)
            for start in range(first, last, hold):
                stop = min(start + hold, last)
                taps = taps_at(epoch + (start + stop) / 2)[:, users].reshape(len(received), -1)
                received[:, start:stop] = taps @ np.ascontiguousarray(history[..., start:stop]).reshape(
                    -1, stop - start
                )
        return received

    def _draw(self, rng: np.random.Generator) -> TapsAt:
        if not self._sim.fades:
            snapshot: Array = self._snapshots[rng.integers(len(self._snapshots))]
            return lambda _: snapshot
        # Clarke's model: each path is a sum of Gaussian rays from random directions.
        shape = (*self._shape, self._powers.size, self._rays)
        amplitudes = complex_noise(shape, 1 / self._rays, rng)
        shifts = self._doppler * np.cos(2 * np.pi * rng.random(shape))
        steady = np.zeros(shape[:-1], np.complex64)
        if self._sim.rician_k_db != "off":
            k_factor = 10 ** (self._sim.rician_k_db / 10)
            amplitudes[:, :, 0] /= np.sqrt(k_factor + 1)
            turns = np.random.default_rng(self._seed).random(self._shape)
            steady[:, :, 0] = np.sqrt(k_factor / (k_factor + 1)) * phasor(turns)
        path_taps = (np.sqrt(self._powers)[:, None] * self._path_taps).astype(np.complex64)
        return lambda time: (steady + (amplitudes * phasor(shifts * time)).sum(axis=-1)) @ path_taps
