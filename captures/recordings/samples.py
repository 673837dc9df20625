"""A recording's samples, converted as they are asked for."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from testbed.captures.errors import DataError
from testbed.captures.recordings.contents import release
from testbed.captures.recordings.numbers import Numbers
from testbed.captures.schema import Array

_BLOCK_VALUES = 2**20


@dataclass(frozen=True)
class Piece:
    """[channel, sample] that lie together in the file, and their place in the recording."""

    numbers: Numbers
    start: int = 0
    first_channel: int = 0
    bits: int | None = None
    """The converter's, where it has fewer than the integers that hold its values."""
    padding_bits: int = 0
    """The lowest of each integer, where they are no part of its value."""

    def row(self, index: int) -> "Piece":
        return replace(self, first_channel=0, numbers=self.numbers.viewed(lambda part: part[index : index + 1]))

    def convert(self, columns: slice, into: Array) -> None:
        kind = self.numbers.kind
        # No converter has 64 bits: such integers are just numbers.
        is_scaled = kind.kind != "f" and kind.itemsize < 8
        half_range = 2.0 ** ((self.bits or 8 * kind.itemsize) - 1) if is_scaled else 1.0
        for stored, part in ((self.numbers.real, into.real), (self.numbers.imag, into.imag)):
            if stored is not None:
                values = stored[:, columns] >> self.padding_bits if self.padding_bits else stored[:, columns]
                values = values - half_range if is_scaled and kind.kind == "u" else values
                with np.errstate(all="ignore"):
                    np.multiply(values, np.float32(1 / half_range), out=part, casting="unsafe")
                release(stored)


class Samples:
    """Stands for an array [channel, sample] of complex64. Index it, or load it whole with `numpy.asarray`."""

    dtype = np.dtype(np.complex64)
    ndim = 2

    def __init__(self, path: Path, pieces: list[Piece]) -> None:
        self.path, self.pieces = path, pieces
        self._starts = np.array([piece.start for piece in pieces])
        self._stops = self._starts + [piece.numbers.shape[1] for piece in pieces]
        self.shape = max(piece.first_channel + piece.numbers.shape[0] for piece in pieces), int(self._stops.max())
        self.size = self.shape[0] * self.shape[1]

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"Samples(shape={self.shape}, dtype=complex64, in {self.path.name})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:, :], dtype)

    def __getitem__(self, key: Any) -> Array:
        key = key if isinstance(key, tuple) else (key,)
        if len(key) > 2 or any(each is None for each in key):
            return np.asarray(self[:, :][key])
        channels, times = (slice(None) if each is ... else each for each in (*key, ...)[:2])
        if not isinstance(times, slice):
            times = np.flatnonzero(times) if np.asarray(times).dtype == bool else np.asarray(times)
            places = [range(self.shape[1])[time] for time in times.flat]
            columns = np.concatenate([self._read(0, 0), *(self._read(place, place + 1) for place in places)], axis=1)
            return np.asarray(columns[channels, np.arange(times.size).reshape(times.shape)])
        wanted = range(self.shape[1])[times]
        values = np.empty((*self._read(0, 0)[channels].shape[:-1], len(wanted)), np.complex64)
        count = max(1, _BLOCK_VALUES // (len(self) * abs(wanted.step)))
        for first in range(0, len(wanted), count):
            block = wanted[first : first + count]
            low, high = sorted((block[0], block[-1]))
            values[..., first : first + count] = self._read(low, high + 1)[channels, :: wanted.step]
        return values

    def _read(self, start: int, stop: int) -> Array:
        values = np.zeros((len(self), stop - start), np.complex64)
        for index in np.flatnonzero((self._starts < stop) & (self._stops > start)):
            piece = self.pieces[index]
            low, high = max(start, piece.start), min(stop, int(self._stops[index]))
            into = values[piece.first_channel :][: piece.numbers.shape[0], low - start : high - start]
            piece.convert(slice(low - piece.start, high - piece.start), into)
        if not np.isfinite(values.view(np.float32)).all():
            place = start + int(np.isfinite(values).all(axis=0).argmin())
            raise DataError(
                f"{self.path} holds NaN or infinity, at sample {place}. Check its datatype, or repair those values."
            )
        return values

    def channel(self, index: int) -> "Samples":
        rows = [(piece, index - piece.first_channel) for piece in self.pieces]
        return Samples(self.path, [piece.row(row) for piece, row in rows if 0 <= row < piece.numbers.shape[0]])

    def mapped(self) -> Array | None:
        """The file itself as a read-only array, if it holds complex64 in one piece."""
        numbers = self.pieces[0].numbers
        real, imag, kind = numbers.real, numbers.imag, numbers.kind
        if len(self.pieces) > 1 or imag is None or not real.dtype == imag.dtype == np.float32:
            return None
        if imag.ctypes.data != real.ctypes.data + 4 or imag.strides != real.strides or kind.kind != "f":
            return None
        pairs = as_strided(real, (*real.shape, 2), (*real.strides, 4), writeable=False)
        return pairs.view(np.complex64)[..., 0]
