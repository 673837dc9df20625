"""Making sure that the code which silences a transmitter runs, and runs to its end."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_ENDING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGQUIT") if hasattr(signal, name)]


@contextmanager
def _handled(numbers: list[int], handler: Callable[[int, Any], None]) -> Iterator[None]:
    # Python delivers signals to the main thread, and only there can handlers be set.
    is_main = threading.current_thread() is threading.main_thread()
    earlier = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, restored in earlier.items():
            signal.signal(number, restored or signal.SIG_DFL)


@contextmanager
def exit_through_cleanup() -> Iterator[None]:
    """Signals that would end the process at once raise SystemExit instead, as Ctrl-C raises its own."""

    def leave(number: int, _: Any) -> None:
        raise SystemExit(128 + number)

    with _handled([number for number in _ENDING if signal.getsignal(number) == signal.SIG_DFL], leave):
        yield


@contextmanager
def _put_off(numbers: list[int]) -> Iterator[None]:
    waiting: list[int] = []
    try:
        with _handled(numbers, lambda number, _: waiting.append(number)):
            yield
    finally:
        if waiting:
            signal.raise_signal(waiting[0])


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Signals wait until the block ends, so that a second Ctrl-C cannot leave a transmitter half off."""
    with _put_off([signal.SIGINT, *_ENDING]):
        yield


@contextmanager
def unsuspended() -> Iterator[None]:
    """Ctrl-Z waits until the block ends, since a Pluto goes on transmitting while its program is suspended."""
    with _put_off([signal.SIGTSTP] if hasattr(signal, "SIGTSTP") else []):
        yield
