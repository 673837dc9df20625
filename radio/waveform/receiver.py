"""From a capture of coded frames to the grid that receivers get. The payload that was sent is never looked at."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from testbed.captures.request import CodedFrames
from testbed.captures.schema import Array
from testbed.radio.waveform.demodulation import FoundFrames, frames_in
from testbed.radio.waveform.estimation import ChannelEstimate, ChannelEstimator
from testbed.radio.waveform.framing import known_symbols
from testbed.radio.waveform.grid import Grid
from testbed.radio.waveform.levels import Levels
from testbed.radio.waveform.numerology import TRAINING_SYMBOLS
from testbed.radio.waveform.signals import mean_power, phasor, power_of
from testbed.radio.waveform.synchronisation import Timing
from testbed.radio.waveform.tracking import blind_phases

# A subcarrier this far below the noise carries nothing; the bound keeps arithmetic finite.
MAX_NOISE_LEVEL = 1e4
MIN_NOISE_LEVEL = 1e-6


def combine_antennas(values: Any, channel: Any, noise: Any, distortion: Any = 0.0) -> tuple[Any, Any]:
    """Maximum-ratio combining along axis 1, of arrays or tensors: the unbiased symbols and their errors' power.

    x = sum(conj(h) y / N) / sum(|h|^2 / N), with the error 1 / sum(|h|^2 / N). Distortion arises in the
    transmitter or scales with the signal, so it adds to that whatever the channel.
    """
    snr = (power_of(channel) / noise).sum(1)[:, None] + 1e-10
    symbols = (values * (channel.conj() / (noise * snr))).sum(1)[:, None]
    return symbols, (1 / snr + distortion).clip(MIN_NOISE_LEVEL, MAX_NOISE_LEVEL)


@dataclass(frozen=True, eq=False)
class Reception:
    """The frames found, in the order sent, with the classical estimate of their channel."""

    found: FoundFrames
    known: Array
    """[frame, symbol, used subcarrier]"""
    estimator: ChannelEstimator
    estimate: ChannelEstimate

    @property
    def indices(self) -> Array:
        return self.found.indices

    @property
    def timing(self) -> Timing:
        return self.found.timing

    @property
    def levels(self) -> Levels:
        return replace(self.found.levels, distortion=self.estimate.distortion)

    @property
    def symbols(self) -> Array:
        """[frame, data point], equalised."""
        return self._at_data_places(self.grid.equalised)

    @property
    def noise(self) -> Array:
        """[frame, data point]: the power of each symbol's error."""
        return self._at_data_places(self.grid.equalised_noise)

    def _at_data_places(self, values: Array) -> Array:
        return values.reshape(len(values), -1).take(self.timing.plan.data_places, axis=1)

    @cached_property
    def grid(self) -> Grid:
        found, estimator, plan = self.found, self.estimator, self.timing.plan
        response, motion = self.estimate.responses, self.estimate.motion
        turn = phasor(self.estimate.phases / (2 * np.pi))[:, None, :, None]
        measured_on = response[..., plan.pilots] if plan.pilots.size else response
        distortion = self.estimate.distortion / (mean_power(measured_on) + 1e-30)
        errors = found.noise[:, None] + (motion.errors if motion else 0)
        symbols, noise = combine_antennas(estimator.without_drift, response, errors, distortion)
        symbols *= turn.conj()
        known, scale = self.known, max(found.levels.signal, 1e-6 * found.levels.noise) ** -0.5
        return Grid(
            values=lambda: estimator.without_drift * (scale * estimator.drift),
            known=known[:, None],
            is_data=plan.is_data.copy(),
            noise=lambda: np.tile(scale**2 * found.noise, (len(known), 1, 1)),
            samples=lambda: scale * found.time_samples(),
            channel=lambda: (scale * response * turn * estimator.drift)[:, None],
            equalised=symbols,
            equalised_noise=noise.repeat(symbols.shape[2] // noise.shape[2], axis=2),
        )

    def refined(self, means: Array, variances: Array) -> "Reception":
        """Phase and channel estimated again, with a decoder's beliefs [frame, data point] as further pilots.

        A belief must not rest on its own received symbol, or it would only confirm the old estimate.
        """
        # What the decoder does not know of a symbol is noise to the estimate.
        weights = 1 / (1 + variances / self.noise)
        return replace(self, estimate=self.estimator.from_data(self.estimate, means, weights))

    def aligned_samples(self) -> Array:
        """[frame, sample] of the first antenna on the transmitter's time axis, for channel models to learn from.

        Carrier offset, phase noise, clock drift and fractional delay are removed, and the first
        subcarrier's phase is forced to zero, since none of them repeats between measurements.
        """
        plan, estimate = self.timing.plan, self.estimate
        time, middles = np.arange(plan.frame.length), plan.windows + plan.frame.fft_size / 2
        phases = np.stack([np.interp(time, middles, each) for each in estimate.phases + self.estimator.carrier_phases])
        phases += np.angle(estimate.response[:, 0, :1])
        first_antenna = replace(self.found, samples=self.found.samples[:1])
        return np.asarray(first_antenna.time_samples()[:, 0] * phasor(-phases / (2 * np.pi)))


def equalise(found: FoundFrames) -> Reception:
    known = known_symbols(found.request)[found.indices]
    estimator = ChannelEstimator(found.values(), known, found.noise, found.timing)
    reception = Reception(found, known, estimator, estimator.from_pilots())
    if found.request.frame.pilots != "none" or not found.request.mapper_is_table:
        return reception
    grid, phases = reception.grid, reception.estimate.phases.copy()
    # More subcarriers would add time, and hardly any accuracy.
    some = slice(None, None, found.request.frame.fft_size // 64)
    symbols, noise = (each[:, 0, TRAINING_SYMBOLS:, some] for each in (grid.equalised, grid.equalised_noise))
    phases[:, TRAINING_SYMBOLS:] += blind_phases(
        symbols, noise + found.request.exploration_std**2, found.request.constellation
    )
    return replace(reception, estimate=replace(reception.estimate, phases=phases))


def receive(samples: Array, request: CodedFrames) -> Reception | None:
    """Synchronise, estimate the channel and combine all antennas of [antenna, sample]. None if no frame is found."""
    found = frames_in(samples, request)
    return equalise(found) if found else None
