"""Progress: a bar on a terminal, an occasional line in a log, and a file in the run's folder for the monitor."""

import math
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from testbed.captures.files import write_json

Item = TypeVar("Item")

# Hidden, so that it does not make a folder count as one to resume.
ACTIVITY_FILE = ".activity.json"
_REPORT_INTERVAL_S = 1.0
_LOG_INTERVAL_S = 20.0
_last_said: dict[str, float] = {}

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


def say(message: str) -> None:
    console.print(message)


@dataclass(eq=False)
class _Task:
    description: str
    first: int
    total: int
    done: int
    started: float = field(default_factory=time.monotonic)

    def report(self) -> dict[str, Any]:
        seconds, fresh = time.monotonic() - self.started, self.done - self.first
        remaining_s = seconds / fresh * (self.total - self.done) if fresh else None
        return {"description": self.description, "done": self.done, "total": self.total, "remaining_s": remaining_s}


_tasks: ContextVar[list[_Task]] = ContextVar("tasks")


@contextmanager
def reporting_to(folder: Path) -> Iterator[None]:
    """Keep what `track` is doing in a file there. Its age tells a reader whether this process still lives."""
    tasks: list[_Task] = []
    path, ended = folder / ACTIVITY_FILE, threading.Event()

    def report() -> None:
        # A full disk is for the run itself to meet.
        while not ended.wait(_REPORT_INTERVAL_S):
            with suppress(OSError):
                write_json(path, [task.report() for task in tasks.copy()])
        with suppress(OSError):
            path.unlink()

    with suppress(OSError):
        write_json(path, [])
    token, reporter = _tasks.set(tasks), threading.Thread(target=report, name="progress", daemon=True)
    reporter.start()
    try:
        yield
    finally:
        _tasks.reset(token)
        ended.set()
        reporter.join()


def track(items: Sequence[Item], description: str) -> Iterator[Item]:
    # A resumed loop's range starts where the last one stopped.
    first = items.start if isinstance(items, range) else 0
    tasks, task = _tasks.get([]), _Task(description, first, first + len(items), first)
    tasks.append(task)
    try:
        for item in _shown(items, description):
            yield item
            task.done += 1
    finally:
        tasks.remove(task)


def _shown(items: Sequence[Item], description: str) -> Iterator[Item]:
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
