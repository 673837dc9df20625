"""From a capture of coded frames to equalised symbols. The payload is never looked at."""

from dataclasses import dataclass, replace

import numpy as np

from testbed.captures.request import CodedFrames
from testbed.captures.schema import Array
from testbed.radio.waveform.denoising import denoise_responses, noise_by_subcarrier
from testbed.radio.waveform.detection import without_dc
from testbed.radio.waveform.framing import frame_pilots, headers
from testbed.radio.waveform.numerology import TRAINING_SYMBOLS
from testbed.radio.waveform.resampling import resample
from testbed.radio.waveform.signals import decibels, mean_power, phasor, power
from testbed.radio.waveform.synchronisation import Timing, locate
from testbed.radio.waveform.tracking import residual_drift, smooth_phase

# A subcarrier this far below the noise carries nothing; the bound keeps arithmetic finite.
MAX_NOISE_LEVEL = 1e4
MIN_NOISE_LEVEL = 1e-6


@dataclass(frozen=True)
class Levels:
    """Powers per data subcarrier, averaged over the band, in units of the converter's full scale."""

    signal: float
    """From the long training symbols, which all setups share."""
    noise: float
    """From the silence after each frame."""
    distortion: float
    """What the pilots show beyond that noise."""

    @property
    def snr_db(self) -> float:
        return decibels(self.signal / self.noise)

    def noise_to_reach(self, snr_db: float) -> float:
        """The noise power to add for `snr_db`; 0 if the link is already worse."""
        return max(0.0, self.signal / 10 ** (snr_db / 10) - self.noise)


@dataclass(frozen=True)
class Reception:
    """The frames found, in order of time."""

    indices: Array
    """[frame]: each one's place in the request."""
    symbols: Array
    """[frame, data point], equalised without bias. The MMSE estimate is `symbols / (1 + noise)`."""
    noise: Array
    """[frame, data point]: the power of each symbol's error."""
    response: Array
    """[frame, used subcarrier]"""
    phases: Array
    """[frame, FFT window]: the common phase that was removed, in radians."""
    timing: Timing
    levels: Levels


def receive(samples: Array, request: CodedFrames) -> Reception | None:
    """Synchronise and equalise the first channel of [channel, sample]. None if no frame is found."""
    samples = without_dc(samples[:1])
    if (located := locate(samples, request)) is None:
        return None
    timing = replace(located.timing, starts=located.timing.starts[located.found])
    plan, indices = timing.plan, located.indices[located.found]
    # Levels come from lost frames too, or fading would raise the SNR that is reported.
    spectra = located.timing.spectra(samples, plan.windows)[0]
    idle = located.timing.idle_spectra(samples)[0][..., plan.used].reshape(-1, plan.used.size)
    noise = noise_by_subcarrier(idle)
    idle_power = mean_power(idle[:, plan.data]) + 1e-15
    signal_power = max(mean_power(spectra[:, :2, plan.used[plan.data]]) - idle_power, 1e-20)
    spectra = spectra[located.found]

    # Known symbols times their conjugates leave the channel, its drift and noise.
    training = spectra[:, :TRAINING_SYMBOLS].take(plan.used, axis=-1)
    training[:, :2] *= plan.long_training
    training[:, 2:] *= headers(request)[indices].conj()
    pilots = spectra[:, TRAINING_SYMBOLS:].take(plan.used[plan.pilots], axis=-1) * frame_pilots(request)[indices].conj()

    elapsed = (plan.windows - plan.windows[:TRAINING_SYMBOLS].mean()) / plan.frame.symbol_length
    steady = np.concatenate([training[:, 1:, plan.pilots], pilots], axis=1)
    carrier_drift, timing_drift = residual_drift(steady, plan.used[plan.pilots])
    undrift = phasor(-elapsed[:, None] * (carrier_drift + timing_drift * plan.used))
    training *= undrift[:TRAINING_SYMBOLS]
    pilots *= undrift[TRAINING_SYMBOLS:, plan.pilots]

    def estimate_response(training: Array) -> Array:
        return denoise_responses(training.mean(axis=1), noise.mean() / TRAINING_SYMBOLS, plan, timing.advance)

    phases = _common_phases(training, pilots, estimate_response(training), noise, plan.pilots)
    unturn = phasor(-phases / (2 * np.pi))[..., None]
    response = estimate_response(training * unturn[:, :TRAINING_SYMBOLS])
    pilot_errors = pilots * unturn[:, TRAINING_SYMBOLS:] - response[:, None, plan.pilots]
    distortion = max(0.0, mean_power(pilot_errors) - float(noise[plan.pilots].mean()))

    gains = power(response[:, plan.data]) + np.float32(1e-10 * signal_power + 1e-30)
    symbols = spectra[:, TRAINING_SYMBOLS:].take(plan.used[plan.data], axis=-1)
    symbols *= undrift[TRAINING_SYMBOLS:, plan.data]
    symbols *= unturn[:, TRAINING_SYMBOLS:]
    symbols *= (response[:, plan.data].conj() / gains)[:, None]
    # Distortion arises in the transmitter or scales with the signal, so equalising leaves it flat.
    error_power = noise[plan.data] / gains + distortion / (mean_power(response[:, plan.pilots]) + 1e-30)
    error_power = error_power.clip(MIN_NOISE_LEVEL, MAX_NOISE_LEVEL).astype(np.float32)
    return Reception(
        indices,
        symbols.reshape(indices.size, -1),
        np.tile(error_power, request.frame.payload_symbols),
        response,
        phases + 2 * np.pi * carrier_drift * elapsed,
        timing,
        Levels(signal_power, idle_power, distortion),
    )


def _common_phases(training: Array, pilots: Array, response: Array, noise: Array, pilot_places: Array) -> Array:
    correlations, strengths = [], []
    for known, places in ((training, slice(None)), (pilots, pilot_places)):
        matched = (response / noise)[:, None, places]
        correlations.append(np.vecdot(matched, known))
        strengths.append(np.broadcast_to(np.vecdot(matched, response[:, None, places]).real, known.shape[:2]))
    return smooth_phase(np.concatenate(correlations, axis=1), np.concatenate(strengths, axis=1))


def aligned_samples(samples: Array, reception: Reception) -> Array:
    """[frame, sample] on the transmitter's time axis, for channel models to learn from.

    Carrier offset, phase noise, clock drift and fractional delay are removed, and the first
    subcarrier's phase is forced to zero, since none of them repeats between measurements.
    """
    timing, plan = reception.timing, reception.timing.plan
    time = np.arange(plan.frame.length)
    middles = plan.windows + plan.frame.fft_size / 2
    phases = np.stack([np.interp(time, middles, phase) for phase in reception.phases])
    phases += np.angle(reception.response[:, :1])
    centred = without_dc(samples[0]) * phasor(-timing.offset * np.arange(samples.shape[1]))
    return np.asarray(resample(centred, timing.times(time)) * phasor(-phases / (2 * np.pi)))
