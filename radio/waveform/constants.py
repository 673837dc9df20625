"""Index tables and other constants, for code that runs on NumPy arrays and on torch tensors alike."""

from typing import Any

import numpy as np
from array_api_compat import array_namespace, device

from testbed.captures.schema import Array

# The array is kept beside its copy, so that no other can get its id.
_copies: dict[tuple[int, Any], tuple[Array, Any]] = {}


def constant_like(constant: Array, other: Any) -> Any:
    """A cached table on the device of `other`. It is uploaded once, and must never change."""
    if isinstance(other, np.ndarray):
        return constant
    if (key := (id(constant), device(other))) not in _copies:
        _copies[key] = constant, array_namespace(other).asarray(constant.copy(), device=key[1])
    return _copies[key][1]
