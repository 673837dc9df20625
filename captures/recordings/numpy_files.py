"""NumPy's .npy and .npz files. Arrays of objects are passed over, since reading them means unpickling."""

import io
import math
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from testbed.captures.recordings.contents import contents_of, piece_of, zip_members
from testbed.captures.recordings.numbers import Numbers
from testbed.captures.schema import Array

_MAX_HEADER_BYTES = 2**14


def _parse(name: str, contents: Array) -> dict[str, Numbers]:
    header = io.BytesIO(contents[:_MAX_HEADER_BYTES].data)
    read_header = npy.read_array_header_1_0 if npy.read_magic(header) == (1, 0) else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(header)
    if dtype.hasobject or Numbers.of(np.empty(0, dtype)) is None:
        return {}
    values = piece_of(contents, header.tell(), math.prod(shape) * dtype.itemsize).view(dtype)
    numbers = Numbers.of(values.reshape(shape, order="F" if is_fortran else "C"))
    return {name: numbers} if numbers else {}


def read_npy(path: Path) -> dict[str, Numbers]:
    return _parse(path.stem, contents_of(path))


def read_npz(path: Path) -> dict[str, Numbers]:
    parsed = (_parse(name[: -len(".npy")], contents) for name, contents in zip_members(path, (".npy",)).items())
    return {name: numbers for each in parsed for name, numbers in each.items()}
