"""The numeric arrays of a MATLAB file, without axes of length 1. A struct's are named as in MATLAB: `take.iq`.

Versions 5 to 7 are parsed here, after MathWorks' "MAT-File Format". SciPy's reader drops either an array's class,
which says how to scale it, or its imaginary part. It also maps nothing, and some damaged files crash it.
"""

import struct
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterator
from itertools import chain, repeat
from pathlib import Path

import numpy as np

from testbed.captures.recordings.contents import BLOCK_BYTES, HELD_BYTES, Unpacker, blocks_of, contents_of, piece_of
from testbed.captures.recordings.numbers import Numbers
from testbed.captures.recordings.numpy_files import read_npz
from testbed.captures.schema import Array

_HEADER_BYTES, _TAG_BYTES = 128, 8
_MATRIX, _COMPRESSED = 14, 15
_STORED_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_NUMERIC_CLASSES = dict(enumerate(["f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"], start=6))
_STRUCT, _IS_COMPLEX = 2, 0x800
_MAX_AXES = 32


def read_mat(path: Path) -> dict[str, Numbers]:
    contents = contents_of(path)
    header = contents[:_HEADER_BYTES].tobytes()
    if 0 in header[:4]:
        return _read_version_4(path)
    if (order := {b"IM": "<", b"MI": ">"}.get(header[126:])) is None:
        raise ValueError("it has no MATLAB header (in Octave, save it with -v7)")
    if struct.unpack_from(f"{order}H", header, 124) == (0x200,):
        return _read_version_7_3(path)

    arrays, unpacker = dict[str, Numbers](), Unpacker()
    for kind, body in _elements(contents[_HEADER_BYTES:], order):
        if kind == _COMPRESSED:
            (size,) = struct.unpack_from(f"{order}I", next(_inflated(body, 64)), 4)
            kind, body = next(_elements(unpacker.collect(_inflated(body, BLOCK_BYTES), _TAG_BYTES + size), order))
        else:
            unpacker.allow(0)
        if kind != _MATRIX:
            raise ValueError("it is damaged where a variable should begin")
        arrays.update(_variables(body, order, unpacker))
    return arrays


def _elements(contents: Array, order: str) -> Iterator[tuple[int, Array]]:
    """Each one's type and bytes."""
    position = 0
    while position < contents.size:
        kind, size = struct.unpack(f"{order}II", piece_of(contents, position, _TAG_BYTES).data)
        if kind >> 16:  # Up to four bytes lie within the tag.
            yield kind & 0xFFFF, piece_of(contents, position + 4, kind >> 16)
            size = 0
        else:
            yield kind, piece_of(contents, position + _TAG_BYTES, size)
        position += _TAG_BYTES + size + (0 if kind == _COMPRESSED else -size % 8)


def _inflated(contents: Array, block_bytes: int) -> Iterator[bytes]:
    stream = zlib.decompressobj()
    for block in blocks_of(contents):
        yield stream.decompress(block, block_bytes)
        while more := stream.decompress(stream.unconsumed_tail, block_bytes):
            yield more
        if stream.eof:
            return
    raise ValueError("it was cut inside a compressed variable")


def _variables(body: Array, order: str, unpacker: Unpacker, name: str = "") -> Iterator[tuple[str, Numbers]]:
    """A matrix, or those within one struct. A field's `name` is given by its struct."""
    # Damage makes a variable end early.
    elements = chain(_elements(body, order), repeat((0, body[:0])))
    flags = struct.unpack_from(f"{order}I", next(elements)[1].data)[0] if body.size else 0
    if flags & 0xFF not in (_STRUCT, *_NUMERIC_CLASSES):
        return
    shape = next(elements)[1].view(f"{order}i4")[: _MAX_AXES + 1].tolist()
    name += _text(next(elements)[1])

    def part() -> Array:
        kind, values = next(elements)
        if kind not in _STORED_TYPES:
            raise ValueError(f"the variable {name!r} is damaged")
        return values.view(order + _STORED_TYPES[kind]).reshape(shape, order="F").squeeze()

    if flags & 0xFF != _STRUCT and name:
        yield name, Numbers(part(), part() if flags & _IS_COMPLEX else None, np.dtype(_NUMERIC_CLASSES[flags & 0xFF]))
    elif name and set(shape) == {1}:
        (width,) = struct.unpack_from(f"{order}I", next(elements)[1].data)
        for field in next(elements)[1].reshape(-1, width or 1):
            unpacker.allow(0)
            yield from _variables(next(elements)[1], order, unpacker, f"{name}.{_text(field)}")


def _text(contents: Array) -> str:
    return contents[:255].tobytes().partition(b"\0")[0].decode("latin-1")


def _read_version_4(path: Path) -> dict[str, Numbers]:
    from scipy.io import loadmat

    variables = loadmat(path, appendmat=False)
    found = {name: Numbers.of(each.squeeze()) for name, each in variables.items() if isinstance(each, np.ndarray)}
    return {name: numbers for name, numbers in found.items() if numbers}


def _read_version_7_3(path: Path) -> dict[str, Numbers]:
    """In a process of its own, because the HDF5 library can crash or spin on a damaged file."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        copy = Path(folder, "arrays.npz")
        # -P keeps the working folder, which may hold anything, off the module path.
        command = [sys.executable, "-P", "-m", "testbed.captures.recordings.hdf5", str(path), str(copy)]
        try:
            timeout_s = 30 + 30 * path.stat().st_size / HELD_BYTES
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=timeout_s)
        except subprocess.TimeoutExpired:
            raise ValueError("HDF5 does not finish reading it") from None
        if done.returncode:
            raise ValueError((done.stderr.splitlines() or ["HDF5 crashes on it"])[-1])
        return {name: numbers.viewed(lambda part: part.T.squeeze()) for name, numbers in read_npz(copy).items()}
