"""Recordings in arrays and tables, whose axes and columns must be understood."""

import numpy as np

from testbed.captures.arrays import read_arrays
from testbed.captures.errors import DataError
from testbed.captures.recordings.numbers import Numbers
from testbed.captures.recordings.recording import Reading, Recording
from testbed.captures.recordings.samples import Piece
from testbed.captures.recordings.tables import Table, words_of
from testbed.captures.schema import Array

_USUAL_NAMES = ("samples", "iq", "rx", "signal", "waveform")
_MAX_COLUMNS = 64
_COUNTERS = ("time", "t", "timestamp", "index", "idx", "n", "sample")
_SECONDS = {"s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "us": 1e-6, "\N{MICRO SIGN}s": 1e-6, "ns": 1e-9}


def with_parts_joined(numbers: Numbers) -> Numbers:
    """Real numbers with a last or first axis of 2 are I and Q."""
    numbers = numbers.viewed(lambda part: part if part.ndim < 3 and part.size == 2 else part.squeeze())
    if numbers.imag is not None or len(shape := numbers.shape) < 2 or 2 not in (shape[0], shape[-1]):
        return numbers
    real, imag = np.moveaxis(numbers.real, -1 if shape[-1] == 2 else 0, 0)
    return Numbers(real, imag, numbers.kind)


def _as_channels(reading: Reading, name: str, stored: Numbers) -> Piece:
    numbers = with_parts_joined(stored)
    if numbers.imag is not None and stored.imag is None:
        reading.notes.append(f"The axis of length 2 in {name} {list(stored.shape)} is read as I and Q.")
    if len(numbers.shape) > 2:
        raise DataError(
            f"{name} in {reading.path} has the shape {list(stored.shape)}, which is not that of a recording. "
            "Save it as [sample] or [channel, sample]."
        )
    numbers = numbers.viewed(np.atleast_2d)
    if numbers.shape[0] > numbers.shape[1] <= _MAX_COLUMNS:
        reading.notes.append(f"The columns of {name} are read as channels.")
        numbers = numbers.viewed(np.transpose)
    return Piece(numbers)


def read_array_file(reading: Reading) -> Recording:
    arrays = read_arrays(reading.path)
    chosen = (reading.name, arrays.stored(reading.name)) if reading.name else arrays.principal(_USUAL_NAMES)
    if not arrays.arrays:
        raise DataError(f"{reading.path} holds no numeric array. Save the samples outside any cell, table or object.")
    if chosen is None:
        raise DataError(f"Choose one array of {reading.path} with --name (name=): {arrays.listing()}.")
    name, numbers = chosen
    if len(arrays.arrays) > 1:
        reading.notes.append(f"The samples are {name}, of: {arrays.listing()}.")
    if reading.datatype and reading.datatype.is_complex and numbers.imag is None and len(numbers.shape) == 1:
        reading.require_whole_samples(numbers.real.nbytes, 2 * numbers.real.itemsize)
        numbers = Numbers(numbers.real[:-1:2], numbers.real[1::2], numbers.kind)
    return reading.recording(
        "MATLAB" if reading.path.suffix.lower() == ".mat" else "NumPy",
        [_as_channels(reading, name, numbers)],
        sample_rate_hz=arrays.sample_rate_hz(),
        center_frequency_hz=arrays.positive_number("center_frequency_hz", "center_freq", "fc"),
    )


def _follow(counter: Array, name: str) -> tuple[float | None, list[int]]:
    """The sample rate, if a counting column is a time with its unit, and the gaps in the count."""
    if not np.isfinite(counter).all() or counter.size < 2:
        return None, []
    steps = np.diff(counter.real)
    # Rounded times repeat, and then say nothing of single samples.
    gaps = (np.flatnonzero(steps > 1.5 * np.median(steps)) + 1).tolist() if (steps > 0).all() else []
    step = float(np.delete(steps, np.array(gaps, int) - 1).mean())
    unit = next((_SECONDS[word] for word in words_of(name)[1:] if word in _SECONDS), None)
    return (float(f"{1 / (step * unit):.9g}") if unit and step > 0 else None), gaps


def read_text_file(reading: Reading) -> Recording:
    table = Table(reading.path)
    parts = table.parts()
    counter = table.column(*_COUNTERS) if len(table.names) > 1 else None
    counter = None if any(counter in pair for pair in parts) else counter
    # pandas leaves its index without a name.
    unnamed = [index for index in table.filled if table.names and not "".join(table.names[index : index + 1])]
    columns = [index for pair in parts for index in pair] or sorted(set(table.filled) - {counter, *unnamed})
    values = table.numbers(columns + ([] if counter is None else [counter]))
    rate_hz, gaps = (None, []) if counter is None else _follow(values[-1], table.names[counter])
    values = values[: len(columns)]

    if values.dtype.kind == "c" and not parts:
        numbers = Numbers(values.real, values.imag, values.real.dtype)
        numbers = numbers.viewed(np.transpose) if values.shape[1] == 1 else numbers
    elif len(columns) == 1:
        numbers = Numbers(values, None, values.dtype)
    elif values.dtype.kind == "f" and (parts or (len(columns) == 2 and not table.names)):
        numbers = Numbers(values[::2], values[1::2], values.dtype)
    else:
        raise DataError(
            f"{reading.path} does not say which of its columns hold real numbers for I and Q. "
            "Name them I and Q in a header, or I0, Q0, I1, Q1 for several channels."
        )
    rate_hz = table.stated_rate_hz() or rate_hz
    return reading.recording("CSV", [Piece(numbers)], sample_rate_hz=rate_hz, gaps=gaps)
