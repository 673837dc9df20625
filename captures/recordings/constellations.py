"""Reading a constellation from a table or an array."""

import re
from os import PathLike
from pathlib import Path

import numpy as np

from testbed.captures.errors import DataError
from testbed.captures.recordings.arrays import ARRAY_FILES, read_arrays
from testbed.captures.recordings.contents import parsing
from testbed.captures.recordings.tables import TextTable, words_of
from testbed.captures.schema import Array

MAX_TABLE_BYTES = 2**20
_SIZES = [2**bits for bits in range(1, 9)]
_LABEL_NAMES = ("bits", "binary", "label", "labels", "symbol")
_INDEX_NAMES = ("index", "idx", "n")
_PROBABILITY_NAMES = ("p", "px", "pmf", "prob", "probs", "probability", "probabilities")

# By the name of a column or array, its text for each point.
Columns = dict[str, list[str]]


def read_constellation(path: str | PathLike[str], name: str | None = None) -> Array:
    """[label], complex64, at the file's own scale. The first bit is the label's most significant.

    `name` picks one array of a .mat or .npz file, or one setup of a run's constellations.csv.
    """
    path = Path(path)
    with parsing(path, "It must be a CSV, .mat, .npy or .npz file of points."), np.errstate(all="ignore"):
        points, others = (_from_arrays if path.suffix.lower() in ARRAY_FILES else _from_table)(path, name)
        points = points.astype(np.complex64)
    if points.size not in _SIZES:
        raise DataError(f"{path} holds {points.size} points. A constellation has 2, 4, 8, ... or 256.")
    if not np.isfinite(points).all() or np.unique(points).size < points.size:
        raise DataError(f"The points in {path} must be finite numbers, and all different.")
    return points[_order_given_by(path, others, points.size)]


def _order_given_by(path: Path, others: Columns, count: int) -> Array:
    """Whatever stands beside the points and could label or weight them is used, or is named in an error."""
    others = {name: [_digits(cell) for cell in cells] for name, cells in others.items()}
    # A symbol map may run from points to labels, or the other way.
    kinds = {name: "" if "map" in name.lower() else _first_word(name.rpartition(".")[2]) for name in others}
    single = [name for name, cells in others.items() if set(cells) == {"0", "1"} and count > 2]
    labels = {name: others[name] for name in others if kinds[name] in _LABEL_NAMES and name not in single}
    # A row of bits cannot be mistaken for anything else, whatever its name.
    width = count.bit_length() - 1
    labels |= {name: cells for name, cells in others.items() if width > 1 and set(cells) == _all_bits(width)}
    if len(single) >= width or any(kinds[name] in ("b", "bit", "bits") for name in single):
        labels[", ".join(single)] = ["".join(bits) for bits in zip(*(others[name] for name in single), strict=False)]
    # A row number is the label only where nothing else is.
    is_labelled = bool(labels)
    labels = labels or {name: others[name] for name in others if kinds[name] in _INDEX_NAMES and others[name]}

    orders = {name: _order(cells, count) for name, cells in labels.items()}
    if wrong := [name for name, order in orders.items() if not order]:
        raise DataError(f"`{wrong[0]}` in {path} must be the labels 0 to {count - 1}, or their bits, each once.")
    if len(set(orders.values())) > 1:
        raise DataError(f"In {path}, {' and '.join(orders)} disagree. The first bit is the most significant.")
    in_rows = tuple(range(count))
    for name, cells in others.items():
        if kinds[name] in _PROBABILITY_NAMES and len(set(cells)) > 1:
            raise DataError(f"`{name}` in {path} weights the points, but all are sent equally often. Remove it.")
        if not is_labelled and name not in labels and _order(cells, count) not in (None, in_rows):
            raise DataError(f"`{name}` in {path} may label the points. Rename it `label` if so, or remove it.")
    return np.array(next(iter(orders.values()), in_rows))


def _first_word(name: str) -> str:
    return "".join(words_of(name)[:1])


def _digits(label: str) -> str:
    """Some programs write every number with decimals, and people put spaces between bits."""
    return re.sub(r"^0b|[.,]0*(e\+?0+)?$|[][' ]", "", label.lower())


def _all_bits(width: int) -> set[str]:
    return {f"{label:0{width}b}" for label in range(2**width)}


def _order(labels: list[str], count: int) -> tuple[int, ...] | None:
    """Labels may be bits, perhaps without leading zeros, or count from 0 or, as MATLAB does, from 1."""
    for base, first in ((10, 0), (2, 0), (10, 1)):
        if all(re.fullmatch(f"[0-{base - 1}]{{1,8}}", each) for each in labels):
            values = [int(each, base) - first for each in labels]
            if sorted(values) == list(range(count)):
                return tuple(np.argsort(values).tolist())
    return None


def _texts(array: Array, count: int) -> list[str]:
    """A text for each point, where the array has a value or a row of them for each."""
    if array.dtype.kind not in "biufUS" or count not in array.shape or array.size > 8 * count:
        return []
    rows = np.moveaxis(array, array.shape.index(count), 0).reshape(count, -1)
    return ["".join(row.astype(str) if row.dtype.kind in "US" else (f"{each:g}" for each in row + 0)) for row in rows]


def _from_arrays(path: Path, name: str | None) -> tuple[Array, Columns]:
    arrays = read_arrays(path)
    # Where the points are real pairs, their bits or labels stand beside them as further real arrays.
    pairs = [key for key, each in arrays.arrays.items() if 2 in each.shape and not np.isin(each.real, (0, 1)).all()]
    name = name or arrays.principal(("constellation", "points")) or (pairs[0] if len(pairs) == 1 else None)
    if name is None or len((numbers := arrays.stored(name).with_parts_joined()).shape) > 1 or numbers.real.size > 2**16:
        raise DataError(
            f"{path} needs one array `constellation`, of complex [label] or real [label, 2]. "
            f"It holds: {arrays.listing()}."
        )
    own = [arrays.stored(each.strip()).real for each in name.split(",")]
    # A single number named `bits` only counts them.
    others = {
        key: _texts(each, numbers.real.size)
        for key, each in arrays.variables.items()
        if (each.size > 1 or each.dtype.hasobject) and not any(np.may_share_memory(each, part) for part in own)
    }
    return numbers.load().ravel(), others


def _from_table(path: Path, name: str | None) -> tuple[Array, Columns]:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise DataError(f"{path} is over 1 MiB, so it is no constellation. Give a table of up to 256 points.")
    table = TextTable(path)
    x, y = table.column("x"), table.column("y")
    parts = table.require_both_parts() if x is None or y is None else table.parts() or [(x, y)]
    beside = (*_LABEL_NAMES, *_PROBABILITY_NAMES, *_INDEX_NAMES, "b", "bit", "setup")
    rest = [index for index in table.filled if _first_word("".join(table.names[index:][:1])) not in beside]
    values = table.numbers(columns := [index for pair in parts for index in pair] or rest)
    others = {
        f"{each} (column {index + 1})": table.texts(index)
        for index, each in enumerate(table.names)
        if index not in columns
    }

    is_complex = values.dtype.kind == "c"
    if not table.names and values.shape[1] > 1 and len(values) == (2 if is_complex else 3) and not values[0].imag.any():
        values, others = values[1:], {"label": [f"{value:.0f}" for value in values[0].real]}
    if len(values) == 1 or (is_complex and values.shape[1] == 1):
        points = values.ravel()
    elif len(values) == 2 and not is_complex and (parts or not table.names):
        points = values[0] + 1j * values[1]
    else:
        raise DataError(f"{path} does not say which columns hold the points. Give it the header label,re,im.")

    if (column := table.column("setup")) is None:
        return points, others
    setups = np.array(table.texts(column))
    if len(set(setups[chosen := (setups == name) | (name is None)])) != 1:
        raise DataError(
            f"{path} holds the setups {', '.join(dict.fromkeys(setups))}. "
            "Keep one of them, or take its own file from `testbed export`."
        )
    return points[chosen], {key: np.array(each)[chosen].tolist() for key, each in others.items()}
