"""A program that copies the numeric arrays of a MATLAB 7.3 file to an uncompressed .npz file, block by block."""

import sys
import zipfile
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np
from numpy.lib import format as npy

from testbed.captures.recordings.contents import HELD_BYTES, Unpacker
from testbed.captures.recordings.numbers import Numbers


def _arrays(group: h5py.Group, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name in group:
        # The other kinds of link and storage lead to other files.
        if not isinstance(group.get(name, getlink=True), h5py.HardLink):
            continue
        array = group[name]
        if isinstance(array, h5py.Group) and array.attrs.get("MATLAB_class") == b"struct":
            yield from _arrays(array, f"{prefix}{name}.")
        if not isinstance(array, h5py.Dataset) or array.is_virtual or array.external or not array.shape:
            continue
        is_values = "MATLAB_empty" not in array.attrs and array.attrs.get("MATLAB_class") != b"char"
        if is_values and array.size and Numbers.of(np.empty(0, array.dtype)):
            yield prefix + name, array


def _blocks(array: Any, index: tuple[int, ...] = ()) -> Iterator[bytes]:
    length = array.shape[len(index)]
    row_bytes = int(np.prod(array.shape[len(index) + 1 :])) * array.dtype.itemsize
    if rows := HELD_BYTES // row_bytes:
        yield from (array[(*index, slice(first, first + rows))].tobytes() for first in range(0, length, rows))
    else:
        for row in range(length):
            yield from _blocks(array, (*index, row))


def copy_arrays(source: str, target: str) -> None:
    unpacker = Unpacker()
    with h5py.File(source, "r", locking=False) as file, zipfile.ZipFile(target, "w") as archive:
        for name, array in _arrays(file):
            unpacker.allow(array.size * array.dtype.itemsize)
            header = {"descr": npy.dtype_to_descr(array.dtype), "fortran_order": False, "shape": array.shape}
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array_header_2_0(member, header)
                member.writelines(_blocks(array))


if __name__ == "__main__":
    copy_arrays(*sys.argv[1:])
