"""Sent and received frames, sample against sample at the radio's rate, for models of the amplifier."""

import numpy as np

from testbed.captures.schema import Array
from testbed.radio.waveform.framing import waveform_of
from testbed.radio.waveform.receiver import Reception
from testbed.radio.waveform.resampling import resample
from testbed.radio.waveform.signals import phasor


def sent_frames(reception: Reception) -> Array:
    """[frame found, radio sample]"""
    request = reception.found.request
    return np.asarray(waveform_of(request).reshape(request.count, -1)[reception.indices])


def received_frames(reception: Reception) -> Array:
    """`Reception.aligned_samples` at the radio's rate, so with all that fell into the neighbouring channels."""
    found, timing, frame = reception.found, reception.timing, reception.found.request.frame
    if (factor := frame.oversampling) == 1:
        return reception.aligned_samples()
    samples, time = found.radio_samples[0], np.arange(frame.radio_length) / factor
    steady = samples * phasor(-timing.offset / factor * np.arange(samples.size))
    channel = reception.grid.channel[:, 0, 0]
    common = np.unwrap(np.angle(np.vecdot(channel[:, :1], channel))) + np.angle(channel[:, 0, :1])
    phases = np.stack([np.interp(time, timing.plan.windows + frame.fft_size / 2, each) for each in common])
    return np.asarray(resample(steady, timing.times(time) * factor) * phasor(-phases / (2 * np.pi)))
