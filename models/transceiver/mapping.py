"""Calling any mapper, and finding out from its answers what kind it is."""

from collections.abc import Callable
from functools import cache
from typing import Any, Literal

import numpy as np

from testbed.captures.errors import DataError
from testbed.captures.schema import Array
from testbed.radio.waveform import streams
from testbed.radio.waveform.numerology import Numerology
from testbed.radio.waveform.signals import mean_power

# Labels [frame, stream, payload symbol, data subcarrier] to complex values of the same shape.
Mapper = Callable[[Any], Any]
Reach = Literal["place", "symbol", "frame"]

# A mapper may scale by its own batch's power. So a change below this share of another is taken for none.
_NEGLIGIBLE = 0.05


def require_like(output: Any, given: Any, part: str) -> Any:
    if (shape := list(getattr(output, "shape", ()))) != list(given.shape) or "complex" not in str(output.dtype):
        got = f"{output.dtype} {shape}" if shape else f"a {type(output).__name__}"
        raise DataError(f"A {part} must return complex values in its input's shape, {list(given.shape)}; got {got}.")
    return output


def checked_power(output: Array, part: str) -> float:
    if not 0 < (level := mean_power(output)) < np.inf:
        raise DataError(
            f"The {part} returned {'only zeros' if level == 0 else 'NaN or infinity'}, so nothing was sent."
        )
    return level


def mapped(mapper: Mapper, labels: Array) -> Array:
    """The mapper's values, scaled to power 1."""
    values = np.asarray(require_like(mapper(labels.astype(np.int64)), labels, "mapper"), np.complex64)
    return np.asarray(values * checked_power(values, "mapper") ** -0.5)


@cache
def probe_labels(plan: Numerology, bits: int, frames: int = 1) -> Array:
    """Labels in a random order, with each one at least twice."""
    frames = max(frames, -(-2 * 2**bits // plan.frame.data_points))
    labels: Array = streams.permutation(frames * plan.frame.data_points, "probe") % 2**bits
    return labels.reshape(frames, 1, plan.frame.payload_symbols, -1)


@cache
def every_label_everywhere(plan: Numerology, bits: int) -> Array:
    """[label, 1, payload symbol, data subcarrier]. Each place has each label in one frame, and no frame is special."""
    return np.asarray((probe_labels(plan, bits)[0] + np.arange(2**bits)[:, None, None, None]) % 2**bits)


def table_of(mapper: Mapper, plan: Numerology, bits: int) -> Array | None:
    """[label] at power 1, if the mapper is one table of points with the mean 0."""
    labels, points = probe_labels(plan, bits), np.zeros(2**bits, np.complex64)
    points[labels] = values = require_like(mapper(labels.copy()), labels, "mapper")
    level = checked_power(values, "mapper")
    if mean_power(points[labels] - values) > 1e-12 * level or abs(points.mean()) ** 2 > 1e-7 * level:
        return None
    # Points that have power 1 already keep their last digit, and so their name.
    return points if abs(mean_power(points) - 1) < 1e-5 else np.asarray(points * mean_power(points) ** -0.5)


def reach_of(mapper: Mapper, plan: Numerology, bits: int) -> Reach:
    """How far a label's effect on the values reaches."""
    labels = probe_labels(plan, bits, frames=8)
    places = np.arange(len(labels)) * (plan.frame.data_points - 1) // (len(labels) - 1)
    is_changed = (np.arange(plan.frame.data_points) == places[:, None]).reshape(labels.shape)
    changes = np.abs(mapped(mapper, labels ^ is_changed * (2**bits - 1)) - mapped(mapper, labels))
    moved = changes > _NEGLIGIBLE * changes.max()
    if not (moved & ~is_changed).any():
        return "place"
    return "frame" if (moved & ~is_changed.any(axis=-1, keepdims=True)).any() else "symbol"
