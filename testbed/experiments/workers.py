"""Work on all cores, in forked copies of this process. They inherit its setups, its simulator and its compiled code."""

import ctypes
import gc
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection
from typing import Any, Protocol

from testbed.captures.errors import ConfigError
from testbed.config.schema import Config
from testbed.models.threads import limited_threads, usable_cores
from testbed.run_files.progress import relay_to, relayed

_PR_SET_PDEATHSIG, _M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = 1, -1, -3

_work: Callable[..., Any]


class Submit(Protocol):
    def __call__(self, *arguments: Any) -> Future[Any]: ...


def worker_count(config: Config, runs_own_code: bool = False) -> int:
    """A user's code may keep state from one call to the next, so it stays in this process unless they say otherwise."""
    if sys.platform != "linux" or multiprocessing.current_process().daemon or "_work" in globals():
        return 1
    return config.workers or (1 if runs_own_code else usable_cores())


def can_train_in_workers(config: Config) -> bool:
    """A GPU cannot be shared with copies of this process."""
    from testbed.models.torch_tools import DecayingAdam, choose_device

    # The first optimiser takes seconds to load more of torch, which the workers then inherit.
    DecayingAdam([], 1.0)
    return choose_device(config.training.device).type == "cpu"


def _become_worker(work: Callable[..., Any], parent: int, progress: Connection) -> None:
    global _work
    _work, libc = work, ctypes.CDLL(None)
    # It shares the radios' connections and the folder's lock, so it must neither outlive the run nor close them.
    libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)
    gc.freeze()
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    # Or each step gives its arrays back to the system, and the next one spends a fifth of its time on page faults.
    libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**28)
    relay_to(progress)


def _do(*arguments: Any) -> Any:
    with limited_threads(1):
        return _work(*arguments)


@contextmanager
def forked(work: Callable[..., Any], count: int, jobs_are_short: bool = False) -> Iterator[Submit]:
    """Calls `work` in so many processes. Jobs that are unfinished at the block's end are dropped.

    Short ones may end first: up to Python 3.11.4, a pool hangs if it is killed while it hands over a large argument.
    """
    context, others = multiprocessing.get_context("fork"), set(multiprocessing.active_children())
    reading, writing = context.Pipe(duplex=False)
    with reading, writing, ProcessPoolExecutor(count, context, _become_worker, (work, os.getpid(), writing)) as pool:
        # The first job forks them all.
        pool.submit(int)
        workers = set(multiprocessing.active_children()) - others
        try:
            with relayed(reading):
                try:
                    yield lambda *arguments: pool.submit(_do, *arguments)
                finally:
                    if jobs_are_short:
                        pool.shutdown(cancel_futures=True)
        except BrokenProcessPool as error:
            raise ConfigError(
                "A worker process was killed, most likely for lack of memory. Lower the setting `workers`, and run "
                "the same command with the same --out to go on."
            ) from error
        finally:
            for worker in workers:
                worker.kill()


@contextmanager
def each_of(work: Callable[[Any], Any], jobs: Iterable[Any], count: int) -> Iterator[list[Callable[[], Any]]]:
    """What gives each job's result. The jobs start at once, unless they are left to this process."""
    jobs = list(jobs)
    with ExitStack() as resources:
        if min(count, len(jobs)) <= 1:
            yield [lambda job=job: work(job) for job in jobs]  # type: ignore[misc]
        else:
            submit = resources.enter_context(forked(work, min(count, len(jobs))))
            yield [submit(job).result for job in jobs]
