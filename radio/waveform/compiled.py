"""The one way that hot loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    # All of fast arithmetic, except that infinity and NaN keep their meaning.
    liberties = {"afn", "arcp", "contract", "nsz", "reassoc"}
    return cast(Function, numba.njit(cache=True, fastmath=liberties, nogil=True, error_model="numpy")(function))
