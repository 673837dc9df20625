"""Where the codewords lie in a grid. Words are counted by frame, then by stream, then by block."""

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
        self, frame: FrameFormat, code: CodeFormat, bits_per_symbol: int, plan: Numerology | None = None
    ) -> None:
        """A `plan` may put the frame's data places into a larger grid."""
        self.plan, self.layout, self.bits = (
            plan or numerology(frame),
            block_layout(code, bits_per_symbol),
            bits_per_symbol,
        )
        self.blocks = self.layout.blocks_per_frame(frame)
        self._places = self.plan.data_places[: self.blocks * self.layout.symbols]
        slots = self._places.reshape(self.blocks, 1, -1) * self.bits + np.arange(self.bits)[:, None]
        self._slot_of_bit = slots.reshape(self.blocks, -1)[:, self.layout.by_codeword].ravel()
        # Slots that carry no coded bit point behind the last one.
        self._bit_of_slot = np.full(self.plan.is_data.size * self.bits, self._slot_of_bit.size)
        self._bit_of_slot[self._slot_of_bit] = np.arange(self._slot_of_bit.size)

    def to_codewords(self, llrs: Any) -> Any:
        """[frame, stream, symbol, subcarrier, bit] to [word, n]."""
        return _take(llrs.reshape(-1, self._bit_of_slot.size), self._slot_of_bit).reshape(-1, self.layout.checks.n)

    def to_grid(self, llrs: Any, frames: int) -> Any:
        """The way back, with 0 wherever no coded bit lies."""
        xp, rows = array_namespace(llrs), llrs.reshape(-1, self._slot_of_bit.size)
        padded = xp.concat([rows, xp.zeros_like(rows[:, :1])], axis=1)
        return _take(padded, self._bit_of_slot).reshape(frames, -1, *self.plan.is_data.shape, self.bits)

    def to_blocks(self, values: Any) -> Any:
        """[frame, stream, symbol, subcarrier, item] to [word, item, symbol of the word]."""
        items, symbols = values.shape[-1], self.layout.symbols
        taken = _take(values.reshape(-1, self.plan.is_data.size, items).mT, self._places)
        return taken.reshape(-1, items, self.blocks, symbols).swapaxes(1, 2).reshape(-1, items, symbols)

    def from_blocks(self, values: Array, frames: int) -> Array:
        """The way back, for arrays, with 0 wherever no block lies."""
        items = values.shape[1]
        grid = np.zeros((len(values) // self.blocks, self.plan.is_data.size, items), values.dtype)
        grid[:, self._places] = values.swapaxes(1, 2).reshape(len(grid), -1, items)
        return grid.reshape(frames, -1, *self.plan.is_data.shape, items)

    def bits_of(self, labels: Array) -> Array:
        """Labels [frame, data point] as float32 bits with the LLRs' axes."""
        bits = np.zeros((len(labels), self.plan.is_data.size, self.bits), np.float32)
        bits[:, self.plan.data_places] = label_bits(self.bits)[labels]
        return bits.reshape(len(labels), 1, *self.plan.is_data.shape, self.bits)


placement = cache(Placement)


def placement_of(request: CodedFrames) -> Placement:
    return placement(request.frame, request.code, request.bits_per_symbol)
