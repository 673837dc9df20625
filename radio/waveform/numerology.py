"""Which subcarrier carries what, and the preamble. With an FFT of 64, both are those of IEEE 802.11a."""

from functools import cache

import numpy as np

from testbed.captures.request import HEADER_SYMBOLS, PREAMBLE_SYMBOLS, FrameFormat
from testbed.captures.schema import Array
from testbed.radio.waveform import streams

SHORT_PERIOD = 16
# Known symbols before the payload: the two long training symbols and the header.
TRAINING_SYMBOLS = 2 + HEADER_SYMBOLS

# Signs on subcarriers -24, -20, ..., 24 and -26, ..., 26, without DC (IEEE 802.11, clause 17.3.3).
_SHORT_SIGNS = "+-+--+" + "--++++"
_LONG_SIGNS = "++--++-+-++++++--++-+-++++" + "+--++-+-+-----++--+-+-++++"


def _signs(text: str) -> Array:
    return np.array([1 if sign == "+" else -1 for sign in text], np.float32)


def _around_dc(edge: int, step: int = 1) -> Array:
    numbers = np.arange(-edge, edge + 1, step)
    return np.asarray(numbers[numbers != 0])


def _pilot_pattern(frame: FrameFormat, used: Array) -> Array:
    symbols = np.arange(frame.payload_symbols)[:, None]
    if frame.pilots == "scattered":
        # A stride of 5 visits every subcarrier once in 13 symbols, and fills the widest gap first.
        return np.asarray((np.arange(used.size) - 5 * symbols) % 13 == 0)
    numbers = np.arange(7, used[-1], 13 if frame.fft_size > 64 else 14)
    return np.tile(np.isin(np.abs(used), numbers) & (frame.pilots == "comb"), symbols.shape)


class Numerology:
    """Subcarriers are numbered from -fft_size/2, so a number is also an index into an FFT's output."""

    def __init__(self, frame: FrameFormat) -> None:
        size, stretch = frame.fft_size, frame.fft_size // 64
        self.frame = frame
        self.used = _around_dc(26 * stretch)
        # [payload symbol, used subcarrier]
        self.is_pilot = _pilot_pattern(frame, self.used)
        # The positions within `used` that ever carry a pilot, and those that ever carry data.
        self.pilots, self.data = np.flatnonzero(self.is_pilot.any(axis=0)), np.flatnonzero(~self.is_pilot.all(axis=0))
        self.amplitude = float(10 ** (-frame.backoff_db / 20) * np.sqrt(size / self.used.size))

        random_signs = 1 - 2 * streams.bits(self.used.shape, "long training").astype(np.float32)
        self.long_training = _signs(_LONG_SIGNS) if size == 64 else random_signs
        self.long_symbol = np.fft.ifft(self.spread(self.long_training), norm="ortho")
        short = np.zeros(size, np.complex64)
        short[_around_dc(24, 4) * stretch] = _signs(_SHORT_SIGNS) * (1 + 1j) * np.sqrt(self.used.size / 24)
        self.field_length = 2 * frame.symbol_length
        time = np.arange(self.field_length)
        preamble = np.concatenate(
            [
                np.fft.ifft(short, norm="ortho")[time % size],
                self.long_symbol[(time - 2 * frame.prefix) % size],
            ]
        )
        self.preamble: Array = preamble.astype(np.complex64)

        # Where each FFT window starts in a frame: training symbols, then the payload.
        first_long = self.field_length + 2 * frame.prefix
        later = np.arange(HEADER_SYMBOLS + frame.payload_symbols) + PREAMBLE_SYMBOLS
        self.windows = np.concatenate([[first_long, first_long + size], later * frame.symbol_length + frame.prefix])
        # The silence is read late, when echoes of the payload have died.
        self.idle_windows = frame.length - frame.prefix // 4 - size * np.array([2, 1])

        # [symbol, used subcarrier], and the same places counted through that grid, in the order that they are filled.
        self.is_data = np.pad(~self.is_pilot, [(TRAINING_SYMBOLS, 0), (0, 0)])
        self.data_places = np.flatnonzero(self.is_data)
        # For each place, the number of the data point there, or of the last one before it.
        self.last_data_point = np.maximum(self.is_data.cumsum().reshape(self.is_data.shape) - 1, 0)

    def spread(self, values: Array) -> Array:
        """[..., used subcarrier] to [..., FFT bin]."""
        grid = np.zeros((*values.shape[:-1], self.frame.fft_size), np.complex64)
        grid[..., self.used] = values
        return grid


numerology = cache(Numerology)
