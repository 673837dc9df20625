"""Where the codewords lie in a grid. Words are counted by frame, then by stream, then by block.

In frames without pilots, codewords run from one frame into the next. A whole batch then counts as one frame.
"""

import copy
from functools import cache
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from testbed.captures.request import CodedFrames, CodeFormat, FrameFormat
from testbed.captures.schema import Array
from testbed.radio.waveform.constants import constant_like
from testbed.radio.waveform.constellation import label_bits
from testbed.radio.waveform.numerology import Numerology, numerology
from testbed.radio.waveform.payload import block_layout


def _take(values: Any, places: Array) -> Any:
    if isinstance(values, np.ndarray):
        return values.take(places, axis=-1)
    return values.index_select(-1, constant_like(places, values))


class Placement:
    """Its methods take arrays and tensors alike."""

    def __init__(
        self, frame: FrameFormat, code: CodeFormat, bits_per_symbol: int, plan: Numerology | None = None, span: int = 1
    ) -> None:
        """A `plan` may put the frame's data places into a larger grid. The blocks run across `span` frames."""
        self.plan, self.layout = plan or numerology(frame), block_layout(code, bits_per_symbol)
        self.bits, self.span, self._code = bits_per_symbol, span, code
        self.blocks, self._size = self.layout.blocks_in(frame, span), span * self.plan.is_data.size
        self._found: Array | None = None
        places = self.plan.data_places + self.plan.is_data.size * np.arange(span)[:, None]
        self._places = places.ravel()[: self.blocks * self.layout.symbols]
        slots = self._places.reshape(self.blocks, 1, -1) * self.bits + np.arange(self.bits)[:, None]
        self._slot_of_bit = slots.reshape(self.blocks, -1)[:, self.layout.by_codeword].ravel()
        # Slots that carry no coded bit point behind the last one.
        self._bit_of_slot = np.full(self._size * self.bits, self._slot_of_bit.size)
        self._bit_of_slot[self._slot_of_bit] = np.arange(self._slot_of_bit.size)

    def over(self, count: int, found: Array | None = None) -> "Placement":
        """For a batch of so many frames, of which arrays may hold only those `found`."""
        if (span := self.plan.frame.span(count)) == self.span == 1:
            return self
        spanning = copy.copy(placement(self.plan.frame, self._code, self.bits, None, span))
        spanning._found = found
        return spanning

    def frames_of(self, rows: Array) -> Array | slice:
        """The frames that hold these rows of [frame, block]."""
        return rows if self.span == 1 else slice(None)

    def found_among(self, frames: Any) -> Any:
        return frames if self._found is None else frames[self._found]

    def _with_lost(self, values: Any) -> Any:
        """Nothing is known of a frame that was not found."""
        if self._found is None:
            return values
        whole = np.zeros((self.span, *values.shape[1:]), values.dtype)
        whole[self._found] = values
        return whole

    def to_codewords(self, llrs: Any) -> Any:
        """[frame, stream, symbol, subcarrier, bit] to [word, n]."""
        rows = self._with_lost(llrs).reshape(-1, self._bit_of_slot.size)
        return _take(rows, self._slot_of_bit).reshape(-1, self.layout.checks.n)

    def to_grid(self, llrs: Any, frames: int) -> Any:
        """The way back, with 0 wherever no coded bit lies."""
        xp, rows = array_namespace(llrs), llrs.reshape(-1, self._slot_of_bit.size)
        padded = xp.concat([rows, xp.zeros_like(rows[:, :1])], axis=1)
        shape = (max(frames, self.span), -1, *self.plan.is_data.shape, self.bits)
        return self.found_among(_take(padded, self._bit_of_slot).reshape(shape))

    def to_blocks(self, values: Any) -> Any:
        """[frame, stream, symbol, subcarrier, item] to [word, item, symbol of the word]."""
        items, symbols = values.shape[-1], self.layout.symbols
        taken = _take(self._with_lost(values).reshape(-1, self._size, items).mT, self._places)
        return taken.reshape(-1, items, self.blocks, symbols).swapaxes(1, 2).reshape(-1, items, symbols)

    def labels_by_block(self, labels: Any) -> Any:
        """[frame, data point] to [word, symbol of the word]."""
        return labels.reshape(len(labels) // self.span, -1)[:, : self._places.size].reshape(-1, self.layout.symbols)

    def bits_of(self, labels: Array) -> Array:
        """Labels [frame, data point] as float32 bits with the LLRs' axes."""
        bits = np.zeros((len(labels), self.plan.is_data.size, self.bits), np.float32)
        bits[:, self.plan.data_places] = label_bits(self.bits)[labels]
        return bits.reshape(len(labels), 1, *self.plan.is_data.shape, self.bits)


placement = cache(Placement)


def placement_of(request: CodedFrames, found: Array | None = None) -> Placement:
    """`found` gives the places in the request of the frames at hand, if those are not all."""
    return placement(request.frame, request.code, request.bits_per_symbol).over(request.count, found)
