"""All variables of a .npy, .npz or .mat file, by name. A struct's fields are named as in MATLAB: `take.iq`."""

import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from testbed.captures.recordings.contents import BLOCK_BYTES, is_large, release, require_room, unpacked
from testbed.captures.schema import Array

# Stands for a cell, an object or whatever else is not read.
_UNREAD = np.array(None)


def _load(path: Path, is_mapped: bool) -> Array:
    try:
        return np.asarray(np.load(path, "r" if is_mapped else None, allow_pickle=False))
    except ValueError as error:
        if "object" in str(error).lower() and "pickled" not in str(error):
            return _UNREAD
        raise


def read_npy(path: Path) -> dict[str, Array]:
    return {path.stem: _load(path, is_large(path.stat().st_size))}


def read_npz(path: Path) -> dict[str, Array]:
    with zipfile.ZipFile(path) as archive:
        members = {each.filename[:-4]: each for each in archive.infolist() if each.filename.endswith(".npy")}
        require_room(size := sum(each.file_size for each in members.values()))
        load = partial(_load, is_mapped=is_large(size))
        return {name: unpacked(archive.open(each), load) for name, each in members.items()}


def read_mat(path: Path) -> dict[str, Array]:
    from scipy.io.matlab import loadmat, matfile_version

    def variables(mat_dtype: bool) -> Iterator[tuple[str, Array]]:
        with warnings.catch_warnings(action="ignore"):
            found = loadmat(path, appendmat=False, mat_dtype=mat_dtype)
        return (field for name, each in found.items() if not name.startswith("__") for field in _fields(name, each))

    if matfile_version(path, appendmat=False)[0] == 2:
        return _read_version_7_3(path)
    # SciPy gives either the class, which says how to scale an array, or its imaginary part.
    classes = {name: each.dtype for name, each in variables(mat_dtype=True)}
    return {name: _as_class(each, classes[name]) for name, each in variables(mat_dtype=False)}


def _fields(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    if type(value) is np.ndarray and value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _fields(f"{name}.{field}", value[field].item())
    else:
        yield name, _as_vector(value) if type(value) is np.ndarray else _UNREAD


def _as_vector(array: Array) -> Array:
    """MATLAB has no arrays of fewer than two axes."""
    return array.squeeze() if array.ndim == 2 else array


def _as_class(array: Array, kind: np.dtype[Any]) -> Array:
    if array.dtype.kind != "c":
        return array.astype(kind, copy=False)
    if kind.kind in "iu":
        return np.rec.fromarrays([array.real, array.imag], [("real", kind), ("imag", kind)])
    return array


def _read_version_7_3(path: Path) -> dict[str, Array]:
    import h5py

    found: dict[str, Array] = {}
    datasets: dict[str, Any] = {}

    def visit(name: str, item: Any) -> None:
        """Links to other files are not visited."""
        kind = item.attrs.get("MATLAB_class", b"")
        if name.startswith("#") or kind == b"struct" or name.rpartition("/")[0].replace("/", ".") in found:
            return
        found[name := name.replace("/", ".")] = _UNREAD
        is_stored_here = isinstance(item, h5py.Dataset) and item.size and not (item.is_virtual or item.external)
        is_plain = kind not in (b"char", b"cell") and not {"MATLAB_empty", "MATLAB_object_decode"} & set(item.attrs)
        if is_stored_here and is_plain and not item.dtype.hasobject:
            datasets[name] = item

    with h5py.File(path, "r", locking=False) as file:
        file.visititems(visit)
        require_room(size := sum(each.nbytes for each in datasets.values()))
        for name, each in datasets.items():
            array = _on_disk(each) if is_large(size) and each.size > 1 else np.asarray(each[()])
            found[name] = _as_vector((array.view(bool) if each.attrs.get("MATLAB_class") == b"logical" else array).T)
    return found


def _on_disk(dataset: Any) -> Array:
    with tempfile.TemporaryFile() as file:
        copy = np.memmap(file, dataset.dtype, "w+", shape=dataset.shape)
    axis = int(np.argmax(copy.shape))
    step = max(1, BLOCK_BYTES * copy.shape[axis] // copy.nbytes)
    for first in range(0, copy.shape[axis], step):
        block = (*[slice(None)] * axis, slice(first, first + step))
        copy[block] = dataset[block]
        release(copy)
    return copy
