"""From a request to the samples that a transmitter repeats."""

import numpy as np

from testbed.captures.request import (
    HEADER_SYMBOLS,
    PREAMBLE_SYMBOLS,
    CodedFrames,
    FrameFormat,
    RawWaveform,
    Request,
    Sounding,
)
from testbed.captures.schema import Array
from testbed.radio.waveform import ofdm, streams
from testbed.radio.waveform.numerology import numerology
from testbed.radio.waveform.payload import payload_of


def headers(request: CodedFrames | Sounding) -> Array:
    """[frame, symbol, used subcarrier]: a sequence that only this frame of this request carries."""
    if isinstance(request, CodedFrames):
        content = [request.constellation.astype("<c8").tobytes(), request.code.rate.encode()]
        numbers = [request.code.length, request.exploration_std]
    else:
        content, numbers = (
            [],
            [request.users, request.pilot_symbols, request.reference_ratio, request.all_subcarriers],
        )
    frame = request.frame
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
    shape = (request.count, request.frame.payload_symbols, numerology(request.frame).pilots.size)
    return streams.qpsk(shape, request.seed, "pilots")


def sounding_symbols(request: Sounding) -> Array:
    """[user, symbol, FFT bin], of modulus 1 or 0.

    Within each group of as many symbols as there are users, the users are orthogonal on every
    subcarrier. The random factors keep one-bit distortion from repeating between symbols.
    """
    users, size = request.users, request.frame.fft_size
    groups = request.symbols // users
    code = np.fft.fft(np.eye(users)).astype(np.complex64)[:, None, :, None]
    by_user = streams.qpsk((users, groups, 1, size), request.seed, "sounding users")
    by_symbol = streams.qpsk((groups, users, size), request.seed, "sounding symbols")
    symbols: Array = (code * by_user * by_symbol).reshape(users, -1, size)
    plan = numerology(request.frame)
    return symbols if request.all_subcarriers else plan.spread(symbols[..., plan.used])


def is_sounding_pilot(request: Sounding) -> Array:
    """[symbol]: True for the estimators' pilots, False for the reference symbols around them."""
    group = np.arange(request.symbols) // request.users
    return np.asarray(group % (request.reference_ratio + 1) == request.reference_ratio // 2)


def period_length(request: Request) -> int:
    if isinstance(request, RawWaveform):
        return int(request.samples.shape[1])
    return request.count * request.frame.length


def payload_span(frame: FrameFormat) -> slice:
    first = PREAMBLE_SYMBOLS + HEADER_SYMBOLS
    return slice(first * frame.symbol_length, (first + frame.payload_symbols) * frame.symbol_length)


def waveform_of(request: Request) -> Array:
    """One period, [transmit channel, sample]."""
    if isinstance(request, RawWaveform):
        return request.samples
    frame, plan = request.frame, numerology(request.frame)
    payload = _coded_grid(request) if isinstance(request, CodedFrames) else _sounding_grid(request)
    frames = np.zeros((*payload.shape[:2], frame.length), np.complex64)
    header_start, span = plan.preamble.size, payload_span(frame)
    frames[..., :header_start] = plan.preamble
    frames[..., header_start : span.start] = ofdm.modulate(plan.spread(headers(request)), frame.prefix)
    frames[..., span] = ofdm.modulate(payload, frame.prefix)
    frames *= plan.amplitude
    # At 12 dB of back-off, about one sample in 30 million reaches the converter's limit.
    np.clip(frames.view(np.float32), -1, 1, out=frames.view(np.float32))
    silent = request.first_user if isinstance(request, Sounding) else 0
    waveform = frames.reshape(len(frames), -1)
    return np.pad(waveform, [(silent, 0), (0, 0)]) if silent else waveform


def _coded_grid(request: CodedFrames) -> Array:
    plan = numerology(request.frame)
    grid = np.zeros((1, request.count, request.frame.payload_symbols, request.frame.fft_size), np.complex64)
    grid[0][..., plan.used[plan.data]] = payload_of(request).symbols.reshape(*grid.shape[1:3], -1)
    grid[0][..., plan.used[plan.pilots]] = frame_pilots(request)
    return grid


def _sounding_grid(request: Sounding) -> Array:
    spare = request.count * request.frame.payload_symbols - request.symbols
    grid = np.pad(sounding_symbols(request), [(0, 0), (0, spare), (0, 0)])
    return grid.reshape(request.users, request.count, request.frame.payload_symbols, -1)
