"""A run's input files, known by their content, so that they may move but not change."""

import hashlib
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from testbed.captures.errors import DataError
from testbed.captures.files import write_json
from testbed.captures.storage import find_captures
from testbed.config.loading import SWEEP
from testbed.config.plugins import plugins_in_use
from testbed.config.schema import Config

CHANNEL_FILES = ("sim.response_file", "sim.model_file")
CONSTELLATION_FILES = "compare.constellation_files"
# Too long for run.json, and needed only to say which file of a folder has changed.
LISTING_FILE = ".input_files.json"
_MAX_NAMED = 5


@dataclass(frozen=True)
class Fingerprint:
    """The content of a file or a folder. Two are equal if their content is."""

    name: str = field(compare=False)
    """What a message calls it. It is stored, so it holds no folders."""
    sha256: str
    files: Mapping[str, str] = field(default_factory=dict, compare=False)
    """For a folder, the SHA-256 of each file in it that counts."""


# By what each input is to the run, such as "captures" or "sim.response_file".
Fingerprints = Mapping[str, Fingerprint]


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_fingerprint(path: Path) -> Fingerprint:
    return Fingerprint(path.name, _sha256(path))


def _fingerprint(role: str, path: Path) -> Fingerprint | None:
    """None for what cannot be read: the input's own reader says why."""
    with suppress(OSError, DataError):
        if role not in ("captures", "weights"):
            return file_fingerprint(path) if path.is_file() else None
        # A capture's metadata holds the checksum of its samples, which are checked against it when they are read.
        members = find_captures(path) if role == "captures" else sorted(path.rglob("*.safetensors"))
        files = {each.relative_to(path).as_posix(): _sha256(each) for each in members if each.is_file()}
        return Fingerprint(path.resolve().name, hashlib.sha256(json.dumps(files).encode()).hexdigest(), files)
    return None


def input_fingerprints(
    config: Config, inputs: Mapping[str, str | Path], known: dict[tuple[str, Path], Fingerprint | None] | None = None
) -> dict[str, Fingerprint]:
    """Of `inputs`, the files that the settings name, and the plug-ins. Calls that share `known` read each file once."""
    paths = {role: inputs[role] for role in ("captures", "weights", "recording") if role in inputs}
    paths |= {key: path for key in CHANNEL_FILES if (path := getattr(config.sim, key.removeprefix("sim.")))}
    paths |= {f"{CONSTELLATION_FILES}[{index}]": path for index, path in enumerate(config.compare.constellation_files)}
    paths |= {f"--plugin {number}": path for number, path in enumerate(plugins_in_use(), start=1)}
    known, found = {} if known is None else known, {}
    for role, path in paths.items():
        if (key := (role, Path(path))) not in known:
            known[key] = _fingerprint(*key)
        if fingerprint := known[key]:
            found[role] = fingerprint
    return found


def with_paths(settings: dict[str, Any], convert: Callable[[str, Path], str], prefix: str = "") -> dict[str, Any]:
    """Nested settings, with `convert(key, path)` in the place of each input file's path, swept ones too."""

    def converted(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return with_paths(value, convert, f"{key}.")
        if (setting := key.removeprefix(f"{SWEEP}.")) not in (*CHANNEL_FILES, CONSTELLATION_FILES):
            return value
        if isinstance(value, list):
            return [converted(key, each) for each in value]
        return convert(setting, Path(value)) if value and isinstance(value, str) else value

    return {name: converted(f"{prefix}{name}", value) for name, value in settings.items()}


def keep_listing(folder: Path, fingerprints: Fingerprints) -> None:
    if listing := {each.sha256: each.files for each in fingerprints.values() if each.files}:
        write_json(folder / LISTING_FILE, listing)


def changed_inputs(then: Fingerprints, now: Fingerprints, folder: Path) -> list[str]:
    """What differs, in words. `folder` is that of the run, which may hold the earlier listing."""
    changes = []
    for role in {**then, **now}:
        if role not in now:
            changes.append(f"{then[role].name} ({role}) is missing")
        elif role not in then:
            changes.append(f"{now[role].name} ({role}) is new to the run")
        elif then[role] != now[role]:
            files = _changed_files(then[role], now[role], folder)
            changes.append(f"{now[role].name} ({role}) has other content" + (f", in {files}" if files else ""))
    return changes


def _changed_files(then: Fingerprint, now: Fingerprint, folder: Path) -> str:
    try:
        earlier = dict(json.loads((folder / LISTING_FILE).read_bytes())[then.sha256])
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return ""
    names = [str(name) for name in {**earlier, **now.files} if earlier.get(name) != now.files.get(name)]
    return ", ".join(names[:_MAX_NAMED]) + f" and {len(names) - _MAX_NAMED} more" * (len(names) > _MAX_NAMED)
