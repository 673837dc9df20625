"""Recordings in arrays and tables, whose axes and columns must be understood."""

from pathlib import Path

import numpy as np

from testbed.captures.errors import DataError
from testbed.captures.recordings.arrays import read_arrays
from testbed.captures.recordings.numbers import Numbers
from testbed.captures.recordings.recording import Reading, Recording
from testbed.captures.recordings.samples import Piece
from testbed.captures.recordings.tables import TextTable, words_of
from testbed.captures.schema import Array

CSV_OF_CAPTURES = "CSV, one capture a line"
_USUAL_NAMES = ("samples", "iq", "rx", "signal", "waveform")
_MAX_COLUMNS = 64
_COUNTERS = ("time", "t", "timestamp", "index", "idx", "n", "sample")
_GROUPING = {"channel", "ch", "chan", "antenna", "ant", "port", "user", "frame", "capture", "scale", "gain"}
_SECONDS = {"s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "us": 1e-6, "\N{MICRO SIGN}s": 1e-6, "ns": 1e-9}


def _as_stated(reading: Reading, name: str, numbers: Numbers) -> Numbers:
    """A given datatype says how the numbers are scaled, and whether a real sequence interleaves I and Q."""
    if (given := reading.datatype) is None:
        return numbers
    is_whole = np.array_equal(some := numbers.real.flat[:4096], some.round())
    if (given.part.kind != "f" and not is_whole) or (numbers.imag is not None and not given.is_complex):
        raise DataError(f"The values of {name} in {reading.path} cannot have the given datatype. Leave it out.")
    if given.is_complex and numbers.imag is None and numbers.real.squeeze().ndim == 1:
        sequence = numbers.real.squeeze()
        reading.require_whole_samples(sequence.nbytes, 2 * sequence.itemsize)
        return Numbers(sequence[:-1:2], sequence[1::2], given.part)
    return Numbers(numbers.real, numbers.imag, given.part)


def _as_channels(reading: Reading, name: str, stored: Numbers) -> Numbers:
    numbers = stored = _as_stated(reading, name, stored)
    if reading.datatype is None or reading.datatype.is_complex:
        numbers = stored.with_parts_joined()
    if numbers.imag is not None and stored.imag is None:
        reading.notes.append(f"The axis of length 2 in {name} {list(stored.shape)} is read as I and Q.")
    if len(numbers.shape) > 2:
        raise DataError(
            f"{name} in {reading.path} has the shape {list(stored.shape)}, which is not that of a recording. "
            "Save it as [sample] or [channel, sample]."
        )
    rows, columns = (numbers := numbers.viewed(np.atleast_2d)).shape
    if (columns == reading.channels != rows) or (rows != reading.channels and rows > columns <= _MAX_COLUMNS):
        reading.notes.append(f"The columns of {name} are read as channels.")
        return numbers.viewed(np.transpose)
    return numbers


def read_array_file(reading: Reading) -> Recording:
    arrays = read_arrays(reading.path)
    if not any(each.real.ndim for each in arrays.arrays.values()):
        raise DataError(
            f"{reading.path} holds no numeric array, only: {arrays.listing()}. "
            "Save the samples as numbers, outside any cell, table or object."
        )
    if (name := reading.name or arrays.principal(_USUAL_NAMES)) is None:
        raise DataError(f"Choose one array of {reading.path} with --name (name=): {arrays.listing()}.")
    if len(arrays.variables) > 1:
        reading.notes.append(f"The samples are {name}, of: {arrays.listing()}.")
    return reading.recording(
        "MATLAB" if reading.path.suffix.lower() == ".mat" else "NumPy",
        [Piece(_as_channels(reading, name, arrays.stored(name)))],
        sample_rate_hz=arrays.sample_rate_hz(),
        center_frequency_hz=arrays.positive_number("center_frequency_hz", "center_freq", "fc"),
    )


def _follow(path: Path, counter: Array, name: str) -> tuple[float | None, list[int]]:
    """The sample rate, if a counting column is a time with its unit, and the gaps in the count."""
    if counter.size < 2:
        return None, []
    if not np.isfinite(counter).all() or ((steps := np.diff(counter.real)) < 0).any():
        row = np.argmin(np.isfinite(counter) & (counter.real >= np.maximum.accumulate(counter.real))) + 1
        raise DataError(f"In {path}, the column {name} goes back or is no number in row {row}. Sort or split its rows.")
    # Rounded times repeat, and then say nothing of single samples.
    gaps = (np.flatnonzero(steps > 1.5 * np.median(steps)) + 1).tolist() if (steps > 0).all() else []
    step = float(np.delete(steps, np.array(gaps, int) - 1).mean())
    unit = next((_SECONDS[word] for word in words_of(name)[1:] if word in _SECONDS), None)
    return (float(f"{1 / (step * unit):.9g}") if unit and step > 0 else None), gaps


def _account_for(reading: Reading, table: TextTable, unused: list[int]) -> None:
    for index in unused:
        if _GROUPING & set(words_of(table.names[index])) and len(set(table.texts(index))) > 1 and not reading.name:
            raise DataError(
                f"The column {table.names[index]} of {reading.path} may split or scale its samples. Give each channel "
                "columns of its own, such as I0, Q0, I1, Q1; or choose two columns with --name I,Q (name=)."
            )
    if unused:
        reading.notes.append(f"Its columns {', '.join(table.names[index] for index in unused[:20])} are not used.")


def read_text_file(reading: Reading) -> Recording:
    table = TextTable(reading.path)
    parts = table.require_both_parts(reading.name)
    counter = table.column(*_COUNTERS) if len(table.names) > 1 else None
    counter = None if any(counter in pair for pair in parts) else counter
    # pandas leaves its index without a name.
    named = [index for index in table.filled if not table.names or "".join(table.names[index : index + 1])]
    columns = [index for pair in parts for index in pair] or [index for index in named if index != counter]
    _account_for(reading, table, sorted(set(named) - {counter, *columns}))
    values = table.numbers(columns + ([] if counter is None else [counter]))
    rate_hz, gaps = (None, []) if counter is None else _follow(reading.path, values[-1], table.names[counter])
    values = values[: len(columns)]

    is_complex, is_wide = values.dtype.kind == "c", not table.names and len(columns) > _MAX_COLUMNS
    numbers = Numbers(values.real, values.imag if is_complex else None, values.real.dtype)
    if not table.names and (is_complex or (is_wide and values.shape[1] <= 2)):
        numbers = _as_channels(reading, "the table", numbers.viewed(np.transpose))
    elif (is_complex and not parts) or len(columns) == 1:
        numbers = _as_stated(reading, "the table", numbers).viewed(np.atleast_2d)
    elif not is_complex and (parts or (len(columns) == 2 and not table.names)):
        numbers = _as_stated(reading, "the table", Numbers(values[::2], values[1::2], values.dtype))
    else:
        raise DataError(
            f"{reading.path} does not say which of its columns hold real numbers for I and Q. Name them I and Q in a "
            "header, or I0, Q0, I1, Q1 for several channels; or choose two with --name A,B (name=)."
        )
    format = CSV_OF_CAPTURES if is_wide else "CSV"
    return reading.recording(format, [Piece(numbers)], sample_rate_hz=table.stated_rate_hz() or rate_hz, gaps=gaps)
