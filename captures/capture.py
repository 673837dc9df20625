"""What a station measured."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import Field

from testbed.captures.errors import DataError
from testbed.captures.request import Request
from testbed.captures.schema import Array, Schema


class Readback(Schema):
    """The settings in force during a capture, as the front ends reported them."""

    sample_rate_hz: float = Field(gt=0)
    center_frequency_hz: float = Field(gt=0)
    """Where the receiver was tuned, `retune_hz` included."""
    retune_hz: float = 0.0
    """Add this to an offset seen in the samples to get the one between the radios as configured."""
    converter_bits: int = Field(ge=2, le=16)
    transmitters: list[dict[str, Any]]
    receiver: dict[str, Any]
    weights_sha256: str | None = None
    """Of the constellation that the station sent, as little-endian complex64."""
    discarded: dict[str, int] = Field(default_factory=dict)
    """Tries at this capture that were thrown away, by cause."""
    time_utc: str | None = None
    """None on the simulator, whose captures depend on nothing but settings, seed and request."""


@dataclass(frozen=True, eq=False)
class Capture:
    """The converter's integers, [channel, sample, (I, Q)], with all that is needed to use them."""

    integers: Array
    request: Request
    settings: Readback

    def __post_init__(self) -> None:
        integers = self.integers
        if integers.dtype.kind != "i" or integers.ndim != 3 or integers.shape[2] != 2:
            raise DataError(
                f"A capture holds signed integers [channel, sample, (I, Q)], not {integers.dtype} {integers.shape}."
            )
        if not integers.size:
            raise DataError("The capture holds no samples. Record it again.")

    @cached_property
    def samples(self) -> Array:
        """[channel, sample], complex64, full scale 1.0."""
        return to_samples(self.integers, self.settings.converter_bits)

    @property
    def airtime_s(self) -> float:
        return int(self.integers.shape[1]) / self.settings.sample_rate_hz


def integer_type(converter_bits: int) -> np.dtype[Any]:
    return np.dtype("i1" if converter_bits <= 8 else "<i2")


def to_samples(integers: Array, converter_bits: int) -> Array:
    """[..., (I, Q)] integers to complex64 [...]."""
    scaled: Array = np.multiply(integers, 2.0 ** (1 - converter_bits), dtype=np.float32, order="C")
    return scaled.view(np.complex64)[..., 0]


def to_integers(samples: Array, converter_bits: int) -> Array:
    """Round and clip complex [...] to a converter's [..., (I, Q)]."""
    full_scale = 2 ** (converter_bits - 1)
    parts = np.ascontiguousarray(samples, np.complex64).view(np.float32).reshape(*samples.shape, 2)
    rounded: Array = np.rint(parts * full_scale).clip(-full_scale, full_scale - 1)
    return rounded.astype(integer_type(converter_bits))
