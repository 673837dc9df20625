"""Received frames as samples on the transmitter's clock, for what is not our OFDM receiver."""

from dataclasses import replace

import numpy as np

from testbed.captures.request import CodedFrames
from testbed.captures.schema import Array
from testbed.radio.waveform.denoising import denoise_responses
from testbed.radio.waveform.detection import without_dc
from testbed.radio.waveform.framing import payload_span
from testbed.radio.waveform.levels import levels_at
from testbed.radio.waveform.numerology import TRAINING_SYMBOLS
from testbed.radio.waveform.receiver import Reception, training_looks
from testbed.radio.waveform.resampling import resample
from testbed.radio.waveform.signals import phasor
from testbed.radio.waveform.synchronisation import Timing, locate


def receive_payloads(samples: Array, request: CodedFrames) -> tuple[Array, Array, Array, float] | None:
    """For payloads that are not our OFDM: all that the preambles and headers can do.

    That is the frames' places in the request, their payloads [frame, sample] free of carrier and clock offset,
    the response [frame, FFT bin] that the training symbols show, and the noise power.
    """
    samples = without_dc(samples[:1])
    if (located := locate(samples, request)) is None:
        return None
    timing = replace(located.timing, starts=located.timing.starts[located.found])
    plan, indices, noise = timing.plan, located.indices[located.found], levels_at(samples, located.timing)[0].noise
    looks = training_looks(timing.spectra(samples, plan.windows[:TRAINING_SYMBOLS])[0], request, indices)
    response = denoise_responses(looks.mean(axis=1), noise / TRAINING_SYMBOLS, plan, timing.advance)
    payloads = _on_senders_clock(samples[0], timing, np.arange(plan.frame.length)[payload_span(plan.frame)])
    return indices, payloads, plan.spread(response), noise


def _on_senders_clock(samples: Array, timing: Timing, places: Array) -> Array:
    return resample(samples * phasor(-timing.offset * np.arange(samples.size)), timing.times(places))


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
    return np.asarray(_on_senders_clock(without_dc(samples[0]), timing, time) * phasor(-phases / (2 * np.pi)))
