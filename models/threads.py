"""One CPU thread for linear algebra while a call lasts.

Our matrices are small, so more threads gain little. Those that wait spin, which on a busy computer makes a run
many times slower.
"""

import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from threadpoolctl import ThreadpoolController


def usable_cores() -> int:
    """All that this process may run on, or OMP_NUM_THREADS of them."""
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or allowed or 1)


@cache
def _blas() -> Any:
    # Only what is loaded can be limited, and SciPy brings a BLAS of its own.
    import_module("scipy.linalg")
    return ThreadpoolController().select(user_api="blas")


class _ThisThread(threading.local):
    limit: int | None = None


class _Pools:
    """Some libraries have one limit for the process, and some one for each Python thread.

    So each thread sets its own, and goes back to what held before any of the calls that overlap its own.
    """

    def __init__(self) -> None:
        self.this_thread = _ThisThread()
        self._lock, self._calls = threading.Lock(), 0
        self._callers_blas: Any = None
        self._callers_torch_threads = 0

    @contextmanager
    def limited_to(self, count: int) -> Iterator[None]:
        outer = self.this_thread.limit
        with self._lock:
            if not self._calls:
                self._callers_blas, self._callers_torch_threads = _blas().limit(), 0
                # A new list, since another thread may be walking through the old one.
                sys.meta_path = [self, *sys.meta_path]
            self._calls += 1
        try:
            with nullcontext() if outer else self._callers_blas:
                try:
                    self._set(count)
                    yield
                finally:
                    self._set(outer)
        finally:
            with self._lock:
                self._calls -= 1
                if not self._calls:
                    sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def _set(self, count: int | None) -> None:
        self.this_thread.limit = count
        with self._lock:
            torch: Any = sys.modules.get("torch")
            # Another thread may be half way through importing it.
            if hasattr(torch, "get_num_threads"):
                # Asked in every thread, since the first use of torch in a thread resets its count.
                present = torch.get_num_threads()
                self._callers_torch_threads = self._callers_torch_threads or present
                if (wanted := count or self._callers_torch_threads) != present:
                    torch.set_num_threads(wanted)
            if count:
                _blas().limit(limits=count)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """An import hook that limits torch as it loads. Loading it beforehand would cost every call seconds."""
        if name != "torch" or not self.this_thread.limit or not (spec := PathFinder.find_spec(name, path)):
            return None
        loader: Any = spec.loader
        load = loader.exec_module

        def load_and_limit(module: ModuleType) -> None:
            load(module)
            if self.this_thread.limit:
                self._set(self.this_thread.limit)

        loader.exec_module = load_and_limit
        return spec


_POOLS = _Pools()


@contextmanager
def limited_threads(count: int | None = None) -> Iterator[None]:
    """Limit BLAS and torch in a block or a decorated function, and give the caller's settings back afterwards.

    Without `count`, the limit is one thread, unless OMP_NUM_THREADS is set or an enclosing block has set a limit.
    """
    if count is None and (_POOLS.this_thread.limit or os.environ.get("OMP_NUM_THREADS")):
        yield
    else:
        with _POOLS.limited_to(count or 1):
            yield
