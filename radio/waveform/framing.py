"""From a request to the samples that a transmitter repeats."""

import hashlib
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from testbed.captures.errors import DataError
from testbed.captures.request import (
    HEADER_SYMBOLS,
    IDLE_SYMBOLS,
    PREAMBLE_SYMBOLS,
    CodedFrames,
    FrameFormat,
    RawWaveform,
    Request,
    Sounding,
    UplinkFrame,
    transmit_channels_of,
)
from testbed.captures.schema import Array
from testbed.radio.waveform import ofdm, streams
from testbed.radio.waveform.constants import constant_like
from testbed.radio.waveform.numerology import TRAINING_SYMBOLS, Numerology, numerology
from testbed.radio.waveform.oversampling import interpolated
from testbed.radio.waveform.payload import payload_of
from testbed.radio.waveform.signals import decibels, mean_power, power
from testbed.radio.waveform.uplink_symbols import orthogonal_pilots, uplink_payload

# OFDM at the least back-off that can be set loses a hundredth of this to the converter's limits.
_MAX_CLIPPED_POWER = 1e-3


def headers(request: CodedFrames | Sounding | UplinkFrame) -> Array:
    """[frame, symbol, used subcarrier]: a sequence that only this frame of this request carries."""
    if isinstance(request, CodedFrames):
        content = [request.constellation.astype("<c8").tobytes(), request.code.rate.encode()]
        content += [bytes.fromhex(request.transmitter_sha256)] if request.transmitter_sha256 else []
        content += [] if request.data is None else [hashlib.sha256(request.data).digest()]
        numbers = [request.code.length, request.exploration_std] + ([request.drive_db] if request.drive_db else [])
    elif isinstance(request, UplinkFrame):
        content = [request.code.rate.encode()]
        numbers = [request.code.length, request.users, request.pilot_symbols, request.bits_per_symbol]
    else:
        content, numbers = (
            [],
            [request.users, request.pilot_symbols, request.reference_ratio, request.all_subcarriers],
        )
    frame = request.frame
    content += [] if frame.pilots == "comb" else [frame.pilots.encode()]
    numbers += [
        frame.payload_symbols,
        frame.backoff_db,
        request.gain_backoff_db,
        request.center_frequency_hz or 0,
    ]
    shape = (request.count, HEADER_SYMBOLS, numerology(frame).used.size)
    return streams.qpsk(shape, request.seed, "header", request.count, np.array(numbers, "<f8").tobytes(), *content)


def frame_pilots(request: CodedFrames) -> Array:
    """[frame, payload symbol, pilot]. Random, so that they make no spectral lines."""
    shape = (request.count, request.frame.payload_symbols, int(numerology(request.frame).is_pilot[0].sum()))
    return streams.qpsk(shape, request.seed, "pilots")


def known_symbols(request: CodedFrames) -> Array:
    """[frame, symbol, used subcarrier]: the training symbols and the pilots, with 0 at the data places."""
    plan = numerology(request.frame)
    known = np.zeros((request.count, *plan.is_data.shape), np.complex64)
    known[:, :2], known[:, 2:TRAINING_SYMBOLS] = plan.long_training, headers(request)
    known[:, TRAINING_SYMBOLS:][:, plan.is_pilot] = frame_pilots(request).reshape(request.count, -1)
    return known


def sounding_symbols(request: Sounding) -> Array:
    """[user, symbol, FFT bin], of modulus 1 or 0."""
    symbols = orthogonal_pilots(request.users, request.symbols, request.frame.fft_size, request.seed)
    plan = numerology(request.frame)
    return symbols if request.all_subcarriers else plan.spread(symbols[..., plan.used])


def is_sounding_pilot(request: Sounding) -> Array:
    """[symbol]: True for the estimators' pilots, False for the reference symbols around them."""
    group = np.arange(request.symbols) // request.users
    return np.asarray(group % (request.reference_ratio + 1) == request.reference_ratio // 2)


def period_length(request: Request) -> int:
    if isinstance(request, RawWaveform):
        return int(request.samples.shape[1])
    return request.count * request.frame.radio_length


def payload_span(frame: FrameFormat) -> slice:
    first = PREAMBLE_SYMBOLS + HEADER_SYMBOLS
    return slice(first * frame.symbol_length, (first + frame.payload_symbols) * frame.symbol_length)


def frames_of(spectra: Any, plan: Numerology) -> Any:
    """Header and payload [..., symbol, FFT bin] to whole frames [..., radio sample], as arrays or as tensors."""
    xp, body = array_namespace(spectra), ofdm.modulate(spectra, plan.frame.prefix)
    preamble = xp.broadcast_to(constant_like(plan.preamble, body), (*body.shape[:-1], plan.preamble.size))
    silence = xp.zeros_like(body[..., : IDLE_SYMBOLS * plan.frame.symbol_length])
    return interpolated(xp.concat([preamble, body, silence], axis=-1), plan.frame)


def coded_frames(request: CodedFrames, values: Array) -> Array:
    """[frame, 1, radio sample] with these values [frame, ...] at the data places, and each subcarrier at power 1."""
    plan, grid = numerology(request.frame), known_symbols(request)
    grid.reshape(request.count, -1)[:, plan.data_places] = values.reshape(request.count, -1)
    return np.asarray(frames_of(plan.spread(grid[:, None, TRAINING_SYMBOLS - HEADER_SYMBOLS :]), plan))


def within_full_scale(samples: Array) -> Array:
    """At 12 dB of back-off, about one sample of OFDM in 30 million reaches the converter's limit."""
    return np.asarray(np.clip(samples.view(np.float32), -1, 1).view(np.complex64))


def without_clipping(samples: Array) -> Array:
    """`within_full_scale`, for samples whose peaks nothing bounds. Raises if that would cut more than a trace."""
    level, limited = mean_power(samples), within_full_scale(samples)
    if (clipped := mean_power(limited - samples) / level) > _MAX_CLIPPED_POWER:
        raise DataError(
            f"This transmitter's peaks are {decibels(power(samples).max() / level):.0f} dB above its mean, so the "
            f"converter would clip {clipped:.1%} of its power. Raise frame.backoff_db, or lower the peaks or the drive."
        )
    return limited


def waveform_of(request: Request) -> Array:
    """One period, [transmit channel, sample]."""
    if not isinstance(request, Sounding | UplinkFrame) and request.samples is not None:
        return request.samples
    assert not isinstance(request, RawWaveform)
    frames = (
        coded_frames(request, payload_of(request).symbols).reshape(1, -1)
        if isinstance(request, CodedFrames)
        else _frames_of_users(request)
    )
    frames *= numerology(request.frame).amplitude
    if isinstance(request, CodedFrames) and request.drive_db:
        return without_clipping(frames * 10 ** (request.drive_db / 20))
    return within_full_scale(frames)


def _frames_of_users(request: Sounding | UplinkFrame) -> Array:
    """[transmit channel, sample]"""
    plan, shape = numerology(request.frame), (request.users, request.count, -1, request.frame.fft_size)
    symbols = sounding_symbols(request) if isinstance(request, Sounding) else plan.spread(uplink_payload(request)[1])
    spare = request.count * request.frame.payload_symbols - symbols.shape[1]
    payload = np.pad(symbols, [(0, 0), (0, spare), (0, 0)]).reshape(shape)
    header = np.broadcast_to(plan.spread(headers(request)), (*shape[:2], HEADER_SYMBOLS, shape[3]))
    frames = frames_of(np.concatenate([header, payload], axis=2), plan).reshape(request.users, -1)
    return np.pad(frames, [(transmit_channels_of(request) - request.users, 0), (0, 0)])
