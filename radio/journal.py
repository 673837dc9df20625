"""What the drivers wrote to their devices and saw of them, kept only while somebody asks for it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

Entry = dict[str, Any]

# Not a context variable, since streams are served by threads of their own.
_journals: dict[object, tuple[float, list[Entry]]] = {}


def note(address: str | None, what: str, **values: Any) -> None:
    """Add an entry about the device at `address`, or about the whole station. Values are fit for JSON."""
    for opened_at, entries in list(_journals.values()):
        entries.append({"time_s": round(time.monotonic() - opened_at, 4), "device": address, "what": what} | values)


@contextmanager
def keeping_journal() -> Iterator[list[Entry]]:
    """The entries made during the block, in order."""
    key, entries = object(), list[Entry]()
    _journals[key] = (time.monotonic(), entries)
    try:
        yield entries
    finally:
        del _journals[key]
