"""Between OFDM samples and the radio's, of which there are `frame.oversampling` for each.

Interpolation keeps a frame's mean power. Decimation keeps that of white noise, as a unitary FFT does, so noise can be
added at either rate.
"""

from functools import cache
from typing import Any

import numpy as np
from array_api_compat import array_namespace
from scipy import fft

from testbed.captures.request import IDLE_SYMBOLS, FrameFormat
from testbed.captures.schema import Array
from testbed.radio.waveform.constants import constant_like

# In cycles an OFDM sample. The used subcarriers end at 26/64, and the neighbouring channel's begin at 38/64.
PASSBAND_EDGE, STOPBAND_EDGE = 27 / 64, 37 / 64
# OFDM samples of the short training field over which a frame fades in.
_FADE_IN = 16
_PADDING = 64


def _rise(progress: Array) -> Array:
    return np.asarray(np.sin(np.pi / 2 * progress.clip(0, 1)) ** 2, np.float32)


def _raised_cosine(length: int, oversampling: int) -> Array:
    frequencies = np.abs(fft.fftfreq(length, 1 / oversampling), dtype=np.float32)
    return _rise((STOPBAND_EDGE - frequencies) / (STOPBAND_EDGE - PASSBAND_EDGE))


@cache
def channel_filter(frame: FrameFormat) -> Array:
    """[FFT bin] of a whole frame: a raised cosine, which is 1 on the used subcarriers and 0 on the neighbours'."""
    return _raised_cosine(frame.radio_length, frame.oversampling)


@cache
def silence_gate(frame: FrameFormat) -> Array:
    """[radio sample]: 0 in the silence. An oversampled frame fades out during the first prefix's length of it."""
    after_payload = np.arange(frame.radio_length) / frame.oversampling - frame.length
    after_payload += IDLE_SYMBOLS * frame.symbol_length
    if frame.oversampling == 1:
        return np.asarray(after_payload < 0, np.float32)
    return _rise((frame.prefix - after_payload) / (0.75 * frame.prefix))


@cache
def _frame_gate(frame: FrameFormat) -> Array:
    return np.asarray(silence_gate(frame) * _rise(np.arange(frame.radio_length) / (_FADE_IN * frame.oversampling)))


def interpolated(frames: Any, frame: FrameFormat) -> Any:
    """Whole frames [..., sample] to [..., radio sample] at the same mean power, filtered, as arrays or tensors.

    Each frame begins and ends at zero, so that frames can follow each other in any order without splatter.
    """
    if (factor := frame.oversampling) == 1:
        return frames
    xp = array_namespace(frames)
    images = xp.concat([xp.fft.fft(frames) * factor] * factor, axis=-1)
    smooth = xp.fft.ifft(images * constant_like(channel_filter(frame), frames))
    return smooth * constant_like(_frame_gate(frame), frames)


def _receive_filter(length: int, oversampling: int) -> Array:
    """Its square and its alias's add up to 1, so that noise stays white."""
    return np.asarray(np.sin(np.pi / 2 * _raised_cosine(length, oversampling)) / oversampling**0.5, np.float32)


@cache
def _frame_receive_filter(frame: FrameFormat) -> Array:
    return _receive_filter(frame.radio_length, frame.oversampling)


def _folded(spectra: Any, size: int) -> Any:
    return array_namespace(spectra).fft.ifft(spectra[..., :size] + spectra[..., -size:])


def decimated_frames(frames: Any, frame: FrameFormat) -> Any:
    """Whole frames [..., radio sample] to [..., sample], as arrays or tensors."""
    if frame.oversampling == 1:
        return frames
    spectra = array_namespace(frames).fft.fft(frames)
    return _folded(spectra * constant_like(_frame_receive_filter(frame), frames), frame.length)


def decimated(samples: Array, oversampling: int) -> Array:
    """A recording [..., radio sample] to [..., sample]. The first sample keeps its time."""
    if oversampling == 1:
        return samples
    count = -(-samples.shape[-1] // oversampling)
    size = fft.next_fast_len(count + _PADDING)
    spectra = fft.fft(samples, size * oversampling) * _receive_filter(size * oversampling, oversampling)
    return np.asarray(_folded(spectra, size)[..., :count], np.complex64)
