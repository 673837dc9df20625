"""Named arrays from .npz and .mat files. Nothing is ever unpickled."""

from os import PathLike
from pathlib import Path

import numpy as np

from testbed.captures.errors import DataError
from testbed.captures.schema import Array


class NamedArrays:
    """The numeric arrays of one file, by name in any letter case."""

    def __init__(self, path: Path, arrays: dict[str, Array]) -> None:
        self.path = path
        self.arrays = {name: array for name, array in arrays.items() if array.dtype.kind in "iufc"}

    def _matches(self, name: str) -> list[str]:
        return [name] if name in self.arrays else [key for key in self.arrays if key.lower() == name.lower()]

    def __contains__(self, name: str) -> bool:
        return bool(self._matches(name))

    def require(self, name: str) -> Array:
        if len(matches := self._matches(name)) != 1:
            raise DataError(
                f"{self.path} needs one numeric array `{name}`. It holds: {', '.join(self.arrays) or 'none'}."
            )
        array = self.arrays[matches[0]]
        if not np.isfinite(array).all():
            raise DataError(f"`{name}` in {self.path} holds NaN or infinity. Remove or repair those values.")
        return array

    def sample_rate_hz(self) -> float | None:
        rate = self.arrays.get("sample_rate_hz", np.empty(0)).ravel()
        return float(rate[0].real) if rate.size == 1 and 0 < rate[0].real < np.inf else None


def read_arrays(path: str | PathLike[str]) -> NamedArrays:
    path = Path(path)
    try:
        if path.suffix.lower() == ".mat":
            from scipy.io import loadmat

            content = loadmat(path, squeeze_me=True, appendmat=False)
            return NamedArrays(path, {name: np.asarray(value) for name, value in content.items()})
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return NamedArrays(path, {name: np.asarray(archive[name]) for name in archive})
    # SciPy's MATLAB reader reports damage with many exception types, some of them private.
    except Exception as error:
        raise DataError(
            f"Cannot read {path}: {error}. It must be an .npz file of plain arrays, or a .mat file up to version 7."
        ) from error
