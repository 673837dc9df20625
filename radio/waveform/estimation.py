"""The classical channel estimate: a response for each frame and antenna, and a common phase for each symbol."""

from dataclasses import dataclass

import numpy as np

from testbed.captures.schema import Array
from testbed.radio.waveform.denoising import denoise_responses
from testbed.radio.waveform.numerology import TRAINING_SYMBOLS
from testbed.radio.waveform.signals import mean_power, phasor, power
from testbed.radio.waveform.synchronisation import Timing
from testbed.radio.waveform.tracking import residual_drift, smooth_phase

_TRAINING, _PAYLOAD = slice(TRAINING_SYMBOLS), slice(TRAINING_SYMBOLS, None)


@dataclass(frozen=True)
class PilotObservation:
    """Received values times the conjugate of what was sent, on a rectangle of the grid."""

    symbols: slice
    subcarriers: slice | Array
    products: Array
    """[frame, antenna, symbol, subcarrier], each times its weight."""
    weights: Array
    """Broadcasts to that. A pilot has 1."""


@dataclass(frozen=True)
class ChannelEstimate:
    response: Array
    """[frame, antenna, used subcarrier]"""
    phases: Array
    """[frame, symbol]: the phase common to all subcarriers and antennas, beyond the drift, in radians."""
    distortion: float
    """The power of the pilots' errors beyond the noise."""


class ChannelEstimator:
    """For the frames of one capture. Their antennas share one clock."""

    def __init__(self, values: Array, known: Array, noise: Array, timing: Timing) -> None:
        """`values` is [frame, antenna, symbol, subcarrier], `known` has no antennas, and `noise` only those."""
        self._noise, self._timing, plan = noise, timing, timing.plan
        training = values[:, :, _TRAINING] * known[:, None, _TRAINING].conj()
        pilots = values[:, :, _PAYLOAD, plan.pilots] * known[:, None, _PAYLOAD, plan.pilots].conj()

        elapsed = (plan.windows - plan.windows[_TRAINING].mean()) / plan.frame.symbol_length
        evenly_spaced = np.concatenate([training[:, :, 1:, plan.pilots], pilots], axis=2)
        carrier, clock = residual_drift(evenly_spaced.reshape(-1, *evenly_spaced.shape[2:]), plan.used[plan.pilots])
        # [symbol]: the phase that the remaining carrier offset adds, in radians.
        self.carrier_phases: Array = 2 * np.pi * carrier * elapsed
        # [symbol, subcarrier]: that and the remaining clock offset, as a factor.
        self.drift = phasor(elapsed[:, None] * (carrier + clock * plan.used))
        undrift, one = self.drift.conj(), np.ones((1, 1, 1, 1), np.float32)
        self._training = PilotObservation(_TRAINING, slice(None), training * undrift[_TRAINING], one)
        self._pilots = PilotObservation(_PAYLOAD, plan.pilots, pilots * undrift[_PAYLOAD, plan.pilots], one)
        self.without_drift: Array = values * undrift

    def from_pilots(self) -> ChannelEstimate:
        first = self._response([self._training], np.zeros((len(self.without_drift), len(self.drift))))
        phases = self._common_phases([self._training, self._pilots], first)
        return self._estimate(self._response([self._training], phases), phases)

    def from_data(self, earlier: ChannelEstimate, means: Array, weights: Array) -> ChannelEstimate:
        """With the data as further pilots: their expected values and weights, [frame, payload symbol, subcarrier]."""
        data = self._timing.plan.data
        products = self.without_drift[:, :, _PAYLOAD].take(data, axis=-1) * (weights * means.conj())[:, None]
        decoded = PilotObservation(_PAYLOAD, data, products, (weights * power(means))[:, None])
        observations = [self._training, self._pilots, decoded]
        phases = self._common_phases(observations, earlier.response)
        return self._estimate(self._response(observations, phases), phases)

    def _common_phases(self, observations: list[PilotObservation], response: Array) -> Array:
        shape = (len(response), len(self.drift))
        correlations, strengths = np.zeros(shape, complex), np.zeros(shape)
        matched, gains = (response / self._noise)[:, :, None], (power(response) / self._noise)[:, :, None]
        for each in observations:
            correlations[:, each.symbols] += np.vecdot(matched[..., each.subcarriers], each.products).sum(axis=1)
            strengths[:, each.symbols] += (gains[..., each.subcarriers] * each.weights).sum(axis=(1, 3))
        return smooth_phase(correlations, strengths)

    def _response(self, observations: list[PilotObservation], phases: Array) -> Array:
        shape, unturn = (len(phases), *self._noise.shape), phasor(-phases / (2 * np.pi))[:, None, None]
        sums, weights = np.zeros(shape, np.complex64), np.zeros(shape, np.float32)
        for each in observations:
            sums[..., each.subcarriers] += (unturn[..., each.symbols] @ each.products)[:, :, 0]
            weights[..., each.subcarriers] += np.broadcast_to(each.weights, each.products.shape).sum(axis=2)
        # Scaled so that all frames and antennas have noise of power 1, as the denoiser assumes.
        deviations = np.sqrt((1 / weights).mean(axis=-1, keepdims=True) * self._noise.mean(axis=-1, keepdims=True))
        rows = (sums / (weights * deviations)).reshape(-1, shape[-1])
        return np.asarray(
            denoise_responses(rows, 1.0, self._timing.plan, self._timing.advance).reshape(shape) * deviations
        )

    def _estimate(self, response: Array, phases: Array) -> ChannelEstimate:
        pilots, unturn = self._timing.plan.pilots, phasor(-phases[:, None, _PAYLOAD, None] / (2 * np.pi))
        errors = self._pilots.products * unturn - response[:, :, None, pilots]
        return ChannelEstimate(response, phases, max(0.0, mean_power(errors) - float(self._noise[:, pilots].mean())))
