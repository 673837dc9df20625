"""Named arrays from .npy, .npz and .mat files. Nothing is ever unpickled."""

from os import PathLike
from pathlib import Path

import numpy as np

from testbed.captures.errors import DataError
from testbed.captures.recordings.array_files import read_mat, read_npy, read_npz
from testbed.captures.recordings.contents import parsing
from testbed.captures.recordings.numbers import Numbers
from testbed.captures.schema import Array

ARRAY_FILES = {".mat": read_mat, ".npy": read_npy, ".npz": read_npz}
MAX_LOADED_VALUES = 2**28

_RATE_NAMES = ("sample_rate_hz", "sample_rate", "samplerate", "samp_rate", "fs")
# The names of separate I and Q, as arrays or as columns.
PART_NAMES = (("i", "q"), ("re", "im"), ("real", "imag"), ("real", "imaginary"), ("inphase", "quadrature"))
PARTNERS = {one: other for pair in reversed(PART_NAMES) for one, other in (pair, pair[::-1])}


class NamedArrays:
    """The numeric arrays of one file, by name in any letter case. Large ones stay on disk until required."""

    def __init__(self, path: Path, variables: dict[str, Array]) -> None:
        self.path, self.variables = path, variables
        self.arrays = arrays = {name: found for name, each in variables.items() if (found := Numbers.of(each))}
        plain = {name: each for name, each in arrays.items() if "." not in name}
        # Beside plain arrays, a struct holds the settings. By itself, it holds the data too.
        self._main = plain if any(each.real.size > 1 for each in plain.values()) else arrays

    def _matches(self, name: str, in_any_struct: bool = False) -> list[str]:
        whole = [name] if name in self.arrays else [key for key in self.arrays if key.lower() == name.lower()]
        fields = self.arrays if in_any_struct else self._main
        return whole or [key for key in fields if key.lower().endswith(f".{name.lower()}")]

    def __contains__(self, name: str) -> bool:
        return bool(self._matches(name))

    def listing(self) -> str:
        def described(name: str, array: Array) -> str:
            kind = "logical" if array.dtype == bool else "not numeric"
            return f"{name} {list(array.shape)}" if name in self.arrays else f"{name} ({kind})"

        return ", ".join(described(*each) for each in list(self.variables.items())[:20]) or "nothing"

    def stored(self, name: str, option: str = "") -> Numbers:
        """`name` may be those of I and Q, with a comma between. `option` is what gives another name."""
        if "," in name and name not in self:
            real, imag = (self.stored(each.strip(), option) for each in name.split(",", 1))
            if (real.shape, real.kind) != (imag.shape, imag.kind) or not real.imag is imag.imag is None:
                raise DataError(f"As I and Q, {name} in {self.path} must be real, and of one shape and type.")
            return Numbers(real.real, imag.real, real.kind)
        if len(matches := self._matches(name)) != 1:
            remedy = f", or another's name in {option}" * bool(option)
            raise DataError(f"{self.path} needs one numeric array `{name}`{remedy}. It holds: {self.listing()}.")
        return self.arrays[matches[0]]

    def require(self, name: str, option: str = "") -> Array:
        if (numbers := self.stored(name, option)).real.size > MAX_LOADED_VALUES:
            raise DataError(f"`{name}` in {self.path} has over {MAX_LOADED_VALUES} values. Save a part of it.")
        array = numbers.load()
        if not np.isfinite(array).all():
            raise DataError(f"`{name}` in {self.path} holds NaN or infinity. Remove or repair those values.")
        return array

    def principal(self, usual_names: tuple[str, ...]) -> str | None:
        """The name of the array that the file is about, if that is clear. It may be stored as I and Q apart."""
        lists = {name: each for name, each in self._main.items() if each.real.size > 1}
        names = (
            [name for name in usual_names if name in self]
            or [f"{real},{imag}" for real, imag in PART_NAMES if real in self and imag in self]
            or [name for name, each in lists.items() if each.imag is not None]
            or list(lists or self.arrays)
        )
        if len(names) == 1 and (partner := PARTNERS.get(names[0].lower())) and self.stored(names[0]).imag is None:
            raise DataError(f"{self.path} has `{names[0]}` but no `{partner}`. Add it, or rename a real array.")
        return names[0] if len(names) == 1 else None

    def positive_number(self, *names: str) -> float | None:
        """None also where several structs disagree on it."""
        for name in sorted(names, key=lambda name: name not in self):
            found = [self.arrays[key].real for key in self._matches(name, in_any_struct=True)]
            values = {float(each.item()) for each in found if each.size == 1}
            if len(values) == 1 and 0 < min(values) < np.inf:
                return min(values)
        return None

    def sample_rate_hz(self) -> float | None:
        return self.positive_number(*_RATE_NAMES)


def read_arrays(path: str | PathLike[str]) -> NamedArrays:
    path = Path(path)
    with parsing(path, "It must be a whole .npy, .npz or .mat file of plain arrays (in Octave, use -v7)."):
        return NamedArrays(path, ARRAY_FILES.get(path.suffix.lower(), read_npz)(path))
