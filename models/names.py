"""Names in the tables of setups, channel models and estimators."""

import difflib
import re
from collections.abc import Collection, Mapping
from typing import TypeVar

from testbed.captures.errors import ConfigError

Entry = TypeVar("Entry")

# The yardstick among the setups, and among the uplink's receivers.
TRUE_CHANNEL = "true-channel"


def check_new_name(name: str, built_in: Collection[str]) -> None:
    """Names become file names and CSV cells, and a built-in one must keep its meaning in every report."""
    if name in built_in or not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", name):
        raise ConfigError(
            f"{name!r} cannot be registered. Use up to 40 lower-case letters, digits, - and _, "
            f"starting with a letter, and none of: {', '.join(built_in)}."
        )


def free_name(text: str, built_in: Collection[str]) -> str:
    """A name that can be registered, as near to `text` as may be."""
    name = re.sub(r"[^a-z0-9_]+", "-", text.lower())
    return (f"own-{name}" if name in built_in or not name[:1].isalpha() else name)[:40]


def look_up(table: Mapping[str, Entry], name: str, what: str, remedy: str = "") -> Entry:
    if name not in table:
        nearest = difflib.get_close_matches(str(name), table, n=1)
        hint = f"Did you mean {nearest[0]!r}? " if nearest else ""
        raise ConfigError(f"{what}: {name!r} is unknown. {hint}Choose from: {', '.join(table)}. {remedy}".rstrip())
    return table[name]
