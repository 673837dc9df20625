"""Progress: a bar on a terminal, an occasional line in a log, and a file in the run's folder for the monitor."""

import math
import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Literal, TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from testbed.captures.files import write_json

Item = TypeVar("Item")

# Hidden, so that they do not make a folder count as one to resume.
ACTIVITY_FILE, FAILURE_FILE = ".activity.json", ".failure.json"
_REPORT_INTERVAL_S = 1.0
_LOG_INTERVAL_S = 20.0
_last_said: dict[str, float] = {}

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
# In a worker process, where its progress goes.
_relay: Connection | None = None


def say(message: str) -> None:
    _relay.send(message) if _relay else console.print(message)


@dataclass(eq=False)
class Task:
    """Work that the monitor shows as a bar, or a pause that it names."""

    description: str
    first: int = 0
    total: int = 0
    done: int = 0
    state: Literal["running", "resting", "waiting"] = "running"
    lasts_s: float | None = None
    started: float = field(default_factory=time.monotonic)

    def report(self) -> dict[str, Any]:
        seconds, fresh = time.monotonic() - self.started, self.done - self.first
        by_pace = seconds / fresh * (self.total - self.done) if fresh else None
        shown = {key: getattr(self, key) for key in ("description", "done", "total", "state")}
        return shown | {"remaining_s": by_pace if self.lasts_s is None else max(self.lasts_s - seconds, 0)}


_tasks: ContextVar[list[Task]] = ContextVar("tasks")


@contextmanager
def showing(task: Task) -> Iterator[Task]:
    tasks = _tasks.get([])
    tasks.append(task)
    try:
        yield task
    finally:
        tasks.remove(task)


def note_failure(folder: Path, cause: str) -> None:
    """For the monitor. It holds until the run is started again."""
    with suppress(OSError):
        write_json(folder / FAILURE_FILE, cause)


@contextmanager
def reporting_to(folder: Path) -> Iterator[None]:
    """Keep what `track` is doing in a file there. Its age tells a reader whether this process still lives."""
    tasks: list[Task] = []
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
        (folder / FAILURE_FILE).unlink(missing_ok=True)
    token, reporter = _tasks.set(tasks), threading.Thread(target=report, name="progress", daemon=True)
    reporter.start()
    try:
        yield
    except Exception as error:
        note_failure(folder, str(error) or type(error).__name__)
        raise
    finally:
        _tasks.reset(token)
        ended.set()
        reporter.join()


def relay_to(connection: Connection) -> None:
    """From now on, this worker process sends what it says and does to the process that has it `relayed`."""
    global _relay
    _relay, tasks = connection, list[Task]()
    _tasks.set(tasks)

    def report() -> None:
        while True:
            time.sleep(_REPORT_INTERVAL_S)
            connection.send((os.getpid(), tasks.copy()))

    threading.Thread(target=report, name="progress", daemon=True).start()


@contextmanager
def relayed(connection: Connection) -> Iterator[None]:
    tasks, ended, mirrored = _tasks.get([]), threading.Event(), dict[int, list[Task]]()

    def mirror(worker: int, current: list[Task]) -> None:
        tasks.extend(current)
        for task in mirrored.get(worker, []):
            tasks.remove(task)
        mirrored[worker] = current

    def listen() -> None:
        while not ended.is_set() or connection.poll():
            if connection.poll(0.05):
                say(message) if isinstance(message := connection.recv(), str) else mirror(*message)
        for worker in list(mirrored):
            mirror(worker, [])

    (listener := threading.Thread(target=listen, name="workers' progress", daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        listener.join()


def track(items: Sequence[Item], description: str) -> Iterator[Item]:
    # A resumed loop's range starts where the last one stopped.
    first = items.start if isinstance(items, range) else 0
    with showing(Task(description, first, first + len(items), first)) as task:
        for item in _shown(items, description):
            yield item
            task.done += 1


def _shown(items: Sequence[Item], description: str) -> Iterator[Item]:
    if console.is_terminal and not _relay:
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
