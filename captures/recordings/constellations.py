"""Reading a constellation from a table or an array."""

import re
from os import PathLike
from pathlib import Path

import numpy as np

from testbed.captures.arrays import ARRAY_FILES, read_arrays
from testbed.captures.errors import DataError
from testbed.captures.recordings.contents import blaming
from testbed.captures.recordings.layouts import with_parts_joined
from testbed.captures.recordings.tables import Table
from testbed.captures.schema import Array

MAX_TABLE_BYTES = 2**20
_SIZES = [2**bits for bits in range(1, 9)]


def read_constellation(path: str | PathLike[str], name: str | None = None) -> Array:
    """[label], complex64, at the file's own scale. The first bit is the label's most significant.

    `name` picks one array of a .mat or .npz file, or one setup of a run's constellations.csv.
    """
    path = Path(path)
    with blaming(path, "It must be a CSV, .mat, .npy or .npz file of points."), np.errstate(all="ignore"):
        points, labels = (_from_arrays if path.suffix.lower() in ARRAY_FILES else _from_table)(path, name)
        points = points.astype(np.complex64)
    if points.size not in _SIZES:
        raise DataError(f"{path} holds {points.size} points. A constellation has 2, 4, 8, ... or 256.")
    if not np.isfinite(points).all() or np.unique(points).size < points.size:
        raise DataError(f"The points in {path} must be finite numbers, and all different.")
    orders = [_order(path, each, points.size) for each in labels] or [np.arange(points.size)]
    if any((order != orders[0]).any() for order in orders):
        raise DataError(f"The labels and the bits in {path} disagree. The first bit is the most significant.")
    return points[orders[0]]


def _order(path: Path, labels: list[str], count: int) -> Array:
    """Labels may be bits, or count from 0 or, as MATLAB does, from 1."""
    # A spreadsheet drops leading zeros, and some programs write every number with decimals.
    digits = [re.sub(r"^0b|[.,]0*$|[' ]", "", label.lower()) for label in labels]
    for base, first in ((10, 0), (2, 0), (10, 1)):
        if all(re.fullmatch(f"[0-{base - 1}]{{1,8}}", each) for each in digits):
            values = [int(each, base) - first for each in digits]
            if sorted(values) == list(range(count)):
                return np.argsort(values)
    raise DataError(f"The labels in {path} must be 0 to {count - 1}, or their bits, each once. Correct them.")


def _from_arrays(path: Path, name: str | None) -> tuple[Array, list[list[str]]]:
    arrays = read_arrays(path)
    chosen = (name, arrays.stored(name)) if name else arrays.principal(("constellation", "points"))
    if chosen is None or len((numbers := with_parts_joined(chosen[1])).shape) > 1 or numbers.real.size > 2**16:
        raise DataError(
            f"{path} needs one array `constellation`, of complex [label] or real [label, 2]. "
            f"It holds: {arrays.listing()}."
        )
    labels = [arrays.stored(key) for key in ("label", "labels") if key in arrays]
    texts = [[f"{value:.0f}" for value in each.real.flat[: _SIZES[-1] + 1]] for each in labels]
    return numbers.load().ravel(), texts


def _from_table(path: Path, name: str | None) -> tuple[Array, list[list[str]]]:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise DataError(f"{path} is over 1 MiB, so it is no constellation. Give a table of up to 256 points.")
    table = Table(path)
    x, y = table.column("x"), table.column("y")
    parts = table.parts() or ([] if x is None or y is None else [(x, y)])
    columns = [index for pair in parts for index in pair]
    named = [table.column("bits", "binary"), table.column("label", "labels", "symbol")]
    # A row number is the label only where nothing else is.
    named = [table.column("index", "idx", "n")] if named == [None, None] else named
    labelling = [index for index in named if index is not None and index not in columns]
    values = table.numbers(columns or [index for index in table.filled if index not in labelling])
    labels = [table.texts(index) for index in labelling]

    is_complex = values.dtype.kind == "c"
    if not table.names and values.shape[1] > 1 and len(values) == (2 if is_complex else 3) and not values[0].imag.any():
        values, labels = values[1:], [[f"{value:.0f}" for value in values[0].real]]
    if len(values) == 1 or (is_complex and values.shape[1] == 1):
        points = values.ravel()
    elif len(values) == 2 and not is_complex and (parts or not table.names):
        points = values[0] + 1j * values[1]
    else:
        raise DataError(f"{path} does not say which columns hold the points. Give it the header label,re,im.")

    if (column := table.column("setup")) is None:
        return points, labels
    setups = np.array(table.texts(column))
    if len(set(setups[chosen := (setups == name) | (name is None)])) != 1:
        raise DataError(
            f"{path} holds the setups {', '.join(dict.fromkeys(setups))}. "
            "Keep one of them, or take its own file from `testbed export`."
        )
    return points[chosen], [np.array(each)[chosen].tolist() for each in labels]
