"""The one way that hot loops are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    # All of fast arithmetic, except that infinity and NaN keep their meaning.
    liberties = {"afn", "arcp", "contract", "nsz", "reassoc"}
    loop = numba.njit(fastmath=liberties, nogil=True, error_model="numpy")(function)
    # With neither the installation nor the home folder writable, as in a container, each process compiles anew.
    with suppress(RuntimeError):
        loop.enable_caching()
    return cast(Function, loop)
