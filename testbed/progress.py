"""Progress on standard error: a bar on a terminal, an occasional line in a log."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

Item = TypeVar("Item")

_LOG_INTERVAL_S = 20.0
_last_said: dict[str, float] = {}

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


def say(message: str) -> None:
    console.print(message)


def track(items: Sequence[Item], description: str) -> Iterator[Item]:
    if console.is_terminal:
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
        )
        with Progress(*columns, console=console, transient=True) as progress:
            yield from progress.track(items, description=description)
        return
    due = time.monotonic() + _LOG_INTERVAL_S
    for done, item in enumerate(items):
        if time.monotonic() > due:
            due = time.monotonic() + _LOG_INTERVAL_S
            say(f"{description}: {done} of {len(items)}")
        yield item


def say_seldom(message: str) -> None:
    """For what may recur many times a second, such as a refused key."""
    now = time.monotonic()
    if len(_last_said) > 1000:
        _last_said.clear()
    if now > _last_said.get(message, -math.inf) + _LOG_INTERVAL_S:
        _last_said[message] = now
        say(message)
