"""Arrays as a file stores them, and the names of their datatypes."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from testbed.captures.schema import Array

DATATYPE_HELP = (
    "GNU Radio's complex and UHD's float are cf32_le; UHD's short is ci16_le; "
    "HackRF's files are ci8, and RTL-SDR's cu8."
)
# UHD's, SoapySDR's and NumPy's names for SigMF's datatypes.
_ALIASES = {
    "fc64": "cf64", "fc32": "cf32", "sc16": "ci16", "sc8": "ci8", "cs32": "ci32", "cs16": "ci16", "cs8": "ci8",
    "complex64": "cf32", "complex128": "cf64",
}  # fmt: skip


@dataclass(frozen=True)
class Numbers:
    """Views of a file's contents, which may be mapped."""

    real: Array
    imag: Array | None
    kind: np.dtype[Any]
    """What each part is meant as, which says how it is scaled."""

    @staticmethod
    def of(array: Array) -> "Numbers | None":
        """None for what is not numeric."""
        real, imag = array, None
        if array.dtype.kind == "c":
            real, imag = array.real, array.imag
        elif array.dtype.names in (("re", "im"), ("real", "imag"), ("i", "q"), ("I", "Q")):
            real, imag = (array[name] for name in array.dtype.names)
        is_numeric = real.dtype.kind in "iuf" and (imag is None or imag.dtype == real.dtype)
        return Numbers(real, imag, real.dtype) if is_numeric else None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.real.shape

    @property
    def datatype(self) -> str:
        """In SigMF's notation."""
        order = "" if self.kind.itemsize == 1 else "_be" if self.kind.str[0] == ">" else "_le"
        return f"{'r' if self.imag is None else 'c'}{self.kind.kind}{8 * self.kind.itemsize}{order}"

    def viewed(self, view: Callable[[Array], Array]) -> "Numbers":
        return Numbers(view(self.real), None if self.imag is None else view(self.imag), self.kind)

    def with_parts_joined(self) -> "Numbers":
        """Without axes of length 1. Real numbers with a last or first axis of 2 are I and Q."""
        numbers = self.viewed(lambda part: part if part.ndim < 3 and part.size == 2 else part.squeeze())
        if numbers.imag is not None or len(shape := numbers.shape) < 2 or 2 not in (shape[0], shape[-1]):
            return numbers
        real, imag = np.moveaxis(numbers.real, -1 if shape[-1] == 2 else 0, 0)
        return Numbers(real, imag, numbers.kind)

    def load(self) -> Array:
        """In memory, and not scaled."""
        if self.imag is None:
            return np.array(self.real, self.kind.newbyteorder("="))
        values = np.array(self.real, np.result_type(self.kind, np.complex64))
        values.imag = self.imag
        return values


@dataclass(frozen=True)
class Datatype:
    part: np.dtype[Any]
    is_complex: bool

    @staticmethod
    def named(name: str) -> "Datatype | None":
        """Without _le or _be it is little-endian, as on every computer that these tools run on."""
        name = name.strip().lower()
        if match := re.fullmatch(r"([cr])(f(?:16|32|64)|[iu](?:8|16|32))(_le|_be)?", _ALIASES.get(name, name)):
            order = ">" if match[3] == "_be" else "<"
            return Datatype(np.dtype(f"{order}{match[2][0]}{int(match[2][1:]) // 8}"), match[1] == "c")
        return None

    @property
    def size(self) -> int:
        return self.part.itemsize * (1 + self.is_complex)

    def interleaved(self, contents: Array, channels: int) -> Numbers:
        """[channel, sample] of the whole samples in [byte]."""
        whole = contents[: contents.size - contents.size % (self.size * channels)]
        parts = whole.view(self.part).reshape(-1, channels, 1 + self.is_complex).T
        return Numbers(parts[0], parts[1] if self.is_complex else None, self.part)
