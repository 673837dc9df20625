"""The classical channel estimate: a response for each frame and antenna, and a common phase for each symbol.

Where a comb of pilots shows that the channel moves within frames, each symbol gets a response of its own. With
scattered pilots or none, it always does.
"""

from dataclasses import dataclass, replace

import numpy as np

from testbed.captures.schema import Array
from testbed.radio.waveform.denoising import denoise_responses
from testbed.radio.waveform.motion import Motion, MovingChannel, moves
from testbed.radio.waveform.numerology import TRAINING_SYMBOLS
from testbed.radio.waveform.signals import mean_power, phasor, power
from testbed.radio.waveform.synchronisation import Timing
from testbed.radio.waveform.tracking import residual_drift, smooth_phase

_TRAINING, _PAYLOAD = slice(TRAINING_SYMBOLS), slice(TRAINING_SYMBOLS, None)
_CLEARLY_FASTER = 1.5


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
    distortion: float = 0.0
    """The power of the pilots' errors beyond the noise."""
    motion: Motion | None = None
    """If the channel moves. Then `response` is that of the training symbols."""

    @property
    def responses(self) -> Array:
        """[frame, antenna, symbol or 1, used subcarrier]"""
        return self.motion.responses if self.motion else self.response[:, :, None]


class ChannelEstimator:
    """For the frames of one capture. Their antennas share one clock."""

    def __init__(self, values: Array, known: Array, noise: Array, timing: Timing) -> None:
        """`values` is [frame, antenna, symbol, subcarrier], `known` has no antennas, and `noise` only those."""
        self._noise, self._timing, plan = noise, timing, timing.plan
        self._has_comb = plan.frame.pilots == "comb"
        training = values[:, :, _TRAINING] * known[:, None, _TRAINING].conj()
        pilots = values[:, :, _PAYLOAD, plan.pilots] * known[:, None, _PAYLOAD, plan.pilots].conj()

        elapsed = (plan.windows - plan.windows[_TRAINING].mean()) / plan.frame.symbol_length
        # Without a comb, the drift that the synchroniser leaves is followed as part of the channel's motion.
        carrier = clock = 0.0
        if self._has_comb:
            evenly_spaced = np.concatenate([training[:, :, 1:, plan.pilots], pilots], axis=2)
            series = evenly_spaced.reshape(-1, *evenly_spaced.shape[2:])
            carrier, clock = residual_drift(series, plan.used[plan.pilots])
        # [symbol]: the phase that the remaining carrier offset adds, in radians.
        self.carrier_phases: Array = 2 * np.pi * carrier * elapsed
        # [symbol, subcarrier]: that and the remaining clock offset, as a factor.
        self.drift = phasor(elapsed[:, None] * (carrier + clock * plan.used))
        undrift, one = self.drift.conj(), np.ones((1, 1, 1, 1), np.float32)
        self._training = PilotObservation(_TRAINING, slice(None), training * undrift[_TRAINING], one)
        weights = one if self._has_comb else one * plan.is_pilot[:, plan.pilots]
        self._pilots = PilotObservation(_PAYLOAD, plan.pilots, pilots * undrift[_PAYLOAD, plan.pilots], weights)
        self.without_drift: Array = values * undrift
        self._turns_a_frame = (carrier + clock * plan.used) * plan.frame.length / plan.frame.symbol_length
        self._moving: MovingChannel | None = None

    def from_pilots(self) -> ChannelEstimate:
        first = self._response([self._training], np.zeros((len(self.without_drift), len(self.drift))))
        observations, pilots = [self._training, self._pilots], self._timing.plan.pilots
        phases = self._common_phases(observations, first[:, :, None])
        seen = np.concatenate([self._training.products[..., pilots], self._pilots.products], axis=2)
        if not self._has_comb or moves(seen * _unturning(phases), first[..., pilots]):
            return self._following(observations, self._first_motion(observations, phases))
        return self._with_distortion(ChannelEstimate(self._response([self._training], phases), phases))

    def from_data(self, earlier: ChannelEstimate, means: Array, weights: Array) -> ChannelEstimate:
        """With the data as further pilots: their expected values and weights, both [frame, data point]."""
        plan, data = self._timing.plan, self._timing.plan.data
        is_data, shape = ~plan.is_pilot[:, data], (len(means), -1, data.size)
        if not is_data.all():
            nearest = plan.last_data_point[_PAYLOAD, data]
            means, weights = means[:, nearest], weights[:, nearest] * is_data
        means, weights = means.reshape(shape), weights.reshape(shape)
        products = self.without_drift[:, :, _PAYLOAD].take(data, axis=-1) * (weights * means.conj())[:, None]
        decoded = PilotObservation(_PAYLOAD, data, products, (weights * power(means))[:, None])
        observations = [self._training, self._pilots, decoded]
        if earlier.motion:
            return self._following(observations, earlier.motion)
        phases = self._common_phases(observations, earlier.responses)
        return self._with_distortion(ChannelEstimate(self._response(observations, phases), phases))

    def _on_the_grid(self, observations: list[PilotObservation]) -> tuple[Array, Array]:
        products, weights = np.zeros_like(self.without_drift), np.zeros(self.without_drift.shape, np.float32)
        for each in observations:
            place = ..., each.symbols, each.subcarriers
            products[place] += each.products
            weights[place] += each.weights
        return products, weights

    def _first_motion(self, observations: list[PilotObservation], phases: Array) -> Motion:
        """Phase noise passes for a fast channel. Then the channel is much slower without the common phases."""
        products, weights = self._on_the_grid(observations)
        choices = [products, products * _unturning(phases)]
        raw, steadied = (MovingChannel(each, self._noise, self._timing, self._turns_a_frame) for each in choices)
        has_phase_noise = raw.doppler > _CLEARLY_FASTER * steadied.doppler
        self._moving = steadied if has_phase_noise else raw
        return self._moving.estimate(choices[has_phase_noise], weights)

    def _following(self, observations: list[PilotObservation], earlier: Motion) -> ChannelEstimate:
        assert self._moving
        phases, (products, weights) = (
            self._common_phases(observations, earlier.responses),
            self._on_the_grid(observations),
        )
        motion = self._moving.estimate(products * _unturning(phases), weights)
        moving = ChannelEstimate(motion.responses[:, :, _TRAINING].mean(axis=2), phases, motion=motion)
        return self._with_distortion(moving)

    def _common_phases(self, observations: list[PilotObservation], responses: Array) -> Array:
        shape, noise = (len(responses), len(self.drift)), self._noise[:, None]
        correlations, strengths = np.zeros(shape, complex), np.zeros(shape)
        for each in observations:
            there = _at(responses, each)
            matched = there / noise[..., each.subcarriers]
            correlations[:, each.symbols] += np.vecdot(matched, each.products).sum(axis=1)
            strengths[:, each.symbols] += (power(there) / noise[..., each.subcarriers] * each.weights).sum(axis=(1, 3))
        return smooth_phase(correlations, strengths)

    def _response(self, observations: list[PilotObservation], phases: Array) -> Array:
        shape, unturn = (len(phases), *self._noise.shape), _unturning(phases).swapaxes(2, 3)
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

    def _with_distortion(self, estimate: ChannelEstimate) -> ChannelEstimate:
        known = self._pilots if self._pilots.products.size else self._training
        errors = known.products * _unturning(estimate.phases[:, known.symbols])
        errors -= _at(estimate.responses, known) * known.weights
        noise = float(self._noise[:, known.subcarriers].mean())
        return replace(estimate, distortion=max(0.0, mean_power(errors) / float(known.weights.mean()) - noise))


def _unturning(phases: Array) -> Array:
    return phasor(-phases[:, None, :, None] / (2 * np.pi))


def _at(responses: Array, observation: PilotObservation) -> Array:
    symbols = observation.symbols if responses.shape[2] > 1 else slice(None)
    return responses[:, :, symbols, observation.subcarriers]
