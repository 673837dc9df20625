"""A user's waveform in place of our OFDM payload, as a shaper and a receiver."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from testbed.captures.errors import DataError
from testbed.captures.schema import Array
from testbed.models.transceiver.mapping import probe_labels
from testbed.models.transceiver.modulator import Shaper
from testbed.models.transceiver.receivers import SymbolReceiver
from testbed.radio.waveform import ofdm
from testbed.radio.waveform.denoising import denoise_responses
from testbed.radio.waveform.framing import payload_span
from testbed.radio.waveform.grid import Grid
from testbed.radio.waveform.numerology import TRAINING_SYMBOLS, Numerology
from testbed.radio.waveform.oversampling import decimated_frames, interpolated
from testbed.radio.waveform.receiver import MAX_NOISE_LEVEL, MIN_NOISE_LEVEL, combine_antennas
from testbed.radio.waveform.signals import mean_power


@dataclass(frozen=True)
class OwnWaveform:
    """Two functions that replace the OFDM payload, behind the same preamble and header and at the same power."""

    modulate: Callable[[Array], Array]
    """From symbols [frame, data point] to samples [frame, payload sample]."""
    demodulate: Callable[[Array, Array, float], tuple[Array, Array]]
    """From those samples as received, the channel [frame, FFT bin] and the noise power, to equalised symbols and
    the power of their errors, both [frame, data point]. With several antennas it is called for each."""

    def parts(self, points: Array, demapper: SymbolReceiver, plan: Numerology) -> tuple[Shaper, SymbolReceiver]:
        frame, span = plan.frame, payload_span(plan.frame)
        # The amplitude of a subcarrier in frames of power 1.
        amplitude = (frame.fft_size / plan.used.size) ** 0.5
        typical = points[probe_labels(plan, points.size.bit_length() - 1, frames=64)].reshape(-1, frame.data_points)
        gain = mean_power(self._payloads(typical, span)) ** -0.5

        def shaper(filtered: Array) -> Array:
            frames = decimated_frames(filtered, frame) / frame.oversampling**0.5
            spectra = ofdm.demodulate(frames[:, 0, span], frame.fft_size, frame.prefix) / amplitude
            frames[:, 0, span] = gain * self._payloads(spectra[..., plan.used][:, ~plan.is_pilot], span)
            return np.asarray(interpolated(frames, frame))

        def log_likelihoods(grid: Grid) -> Array:
            by_antenna = [self._equalise(grid, each, gain / amplitude, plan) for each in range(grid.values.shape[1])]
            symbols, noise = (np.stack(each, axis=1) for each in zip(*by_antenna, strict=True))
            equalised, levels = np.zeros_like(grid.equalised), np.ones_like(grid.equalised_noise)
            equalised[..., grid.is_data], levels[..., grid.is_data] = combine_antennas(symbols, np.complex64(1), noise)
            return demapper.label_log_likelihoods(grid.replace(equalised=equalised, equalised_noise=levels))

        return shaper, SymbolReceiver(log_likelihoods)

    def _payloads(self, symbols: Array, span: slice) -> Array:
        samples, shape = np.asarray(self.modulate(symbols)), (len(symbols), span.stop - span.start)
        if samples.shape != shape or not 0 < mean_power(samples) < np.inf:
            raise DataError(f"modulate must return finite samples of shape {shape}; got {samples.shape}.")
        return samples

    def _equalise(self, grid: Grid, antenna: int, gain: float, plan: Numerology) -> tuple[Array, Array]:
        # The grid's own estimate rests on pilots, which this payload does not have.
        looks = grid.values[:, antenna, :TRAINING_SYMBOLS] * grid.known[:, 0, :TRAINING_SYMBOLS].conj()
        noise_power, shape = float(grid.noise[:, antenna].mean()), (len(grid), plan.frame.data_points)
        response = denoise_responses(looks.mean(axis=1), noise_power / TRAINING_SYMBOLS, plan, plan.frame.prefix / 2)
        payloads = grid.samples[:, antenna, payload_span(plan.frame)]
        symbols, noise = self.demodulate(payloads, gain * plan.spread(response), noise_power)
        if np.shape(symbols) != shape or np.shape(noise) != shape or not np.isfinite(symbols + np.sign(noise)).all():
            raise DataError(f"demodulate must return finite symbols and noise levels, both of shape {shape}.")
        return np.asarray(symbols), np.clip(noise, MIN_NOISE_LEVEL, MAX_NOISE_LEVEL)
