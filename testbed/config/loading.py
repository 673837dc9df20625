"""Reading settings from a file, a mapping and `key=value` overrides, and saying what is wrong with them."""

import difflib
import re
import tomllib
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from testbed.captures.errors import ConfigError
from testbed.config.schema import Config

ConfigSource: TypeAlias = Config | Mapping[str, Any] | str | PathLike[str] | None

MAX_FILE_BYTES = 2**20
_MAX_DEPTH = 8
_MAX_KEY_PARTS = 300
# Settings that name a file, which a config file gives relative to itself.
_PATH_KEYS = ("sim.response_file", "sim.model_file", "link.key_file", "compare.constellation_files")
# The one setting whose value is a table, and whose keys are other settings.
SWEEP = "campaign.sweep"


def load_config(source: ConfigSource = None, overrides: Mapping[str, Any] | None = None) -> Config:
    """Settings from a TOML file, a mapping or a `Config`, then `overrides`. Keys may be nested or dotted."""
    if isinstance(source, Config) and not overrides:
        return source
    given = flatten(_given_by(source))
    if SWEEP in (overrides or {}):
        given = _without_section(given, SWEEP)
    changes = flatten(overrides or {})
    sections = {key[: dot.start()] for key in given | changes for dot in re.finditer(r"\.", key)}
    for key, value in changes.items():
        given = _without_section(given, key) if key in sections else given
        given[key] = value
    try:
        return Config.model_validate(_nest(given)).remembering(given)
    except ValidationError as error:
        raise ConfigError(explain(error)) from None


def _without_section(given: dict[str, Any], section: str) -> dict[str, Any]:
    return {key: value for key, value in given.items() if not key.startswith(f"{section}.")}


def with_defaults(config: Config, defaults: Mapping[str, Any]) -> Config:
    """The config with other defaults. What the user set stays."""
    return load_config(defaults, config.given)


def with_array(config: Config, users: int, antennas: int) -> Config:
    """Give a simulator whose channels are not listed this many of them."""
    sides = {"tx": users, "rx": antennas} if config.radio.is_simulated else {}
    return with_defaults(
        config,
        {
            f"radio.{side}.channels": range(count)
            for side, count in sides.items()
            if f"radio.{side}" not in config.given
        },
    )


def parse_override(text: str) -> tuple[str, Any]:
    """`key=value` with a TOML value. Text needs no quotes, since a shell would remove them."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise ConfigError(f"--set needs key=value, such as sim.snr_db=10; got {text!r}.")
    return re.sub(r"""["'\s]""", "", key), _parse_value(value.strip())


def _parse_toml(text: str) -> dict[str, Any]:
    # The parser's time grows with the square of the parts of a key.
    if any(part.count(".") > _MAX_KEY_PARTS for part in re.split("[,\n]", text)):
        raise ValueError(f"a key has over {_MAX_KEY_PARTS} parts")
    return tomllib.loads(text)


def _parse_value(text: str) -> Any:
    try:
        return _parse_toml(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        is_list = text.startswith("[") and text.endswith("]") and "[" not in text[1:]
        return [_parse_value(item.strip()) for item in text[1:-1].split(",")] if is_list else text


def _given_by(source: ConfigSource) -> Mapping[str, Any]:
    if isinstance(source, Config):
        return source.given
    if source is None or isinstance(source, Mapping):
        return source or {}
    path = Path(source)
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
        if len(text) > MAX_FILE_BYTES:
            raise ValueError(f"it is over {MAX_FILE_BYTES} bytes")
        table = _parse_toml(text)
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigError(
            f"Cannot read {path}: {error}. It must be TOML, saved as UTF-8; `testbed init` writes one."
        ) from None
    return with_absolute_paths(flatten(table), path.parent)


def with_absolute_paths(given: dict[str, Any], start: Path) -> dict[str, Any]:
    def absolute(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(absolute, value))
        try:
            return str((start / Path(value).expanduser()).absolute()) if isinstance(value, str) else value
        except RuntimeError:
            raise ConfigError(f"{value} begins with the home folder of an unknown user. Give the whole path.") from None

    return given | {key: absolute(given[key]) for key in given if key.removeprefix(f"{SWEEP}.") in _PATH_KEYS}


def flatten(table: Mapping[str, Any], prefix: str = "", depth: int = 0) -> dict[str, Any]:
    """Dotted lower-case keys. Lists stay values."""
    flat: dict[str, Any] = {}
    for name, value in table.items():
        key = f"{prefix}{name}".lower()
        if key.count(".") > _MAX_DEPTH:
            raise ConfigError(f"{key[:80]} is nested more than {_MAX_DEPTH} deep, which no setting is.")
        _require_text(key, "A key")
        entries = flatten(value, f"{key}.", depth) if isinstance(value, Mapping) else {key: _plain(value, key, depth)}
        if twice := flat.keys() & entries.keys():
            raise ConfigError(f"{min(twice)} is set twice. Remove one.")
        flat |= entries
    return flat


def _require_text(text: str, what: str) -> str:
    """A run stores its settings as UTF-8, and no file name or address can hold a NUL."""
    if re.search("[\0\ud800-\udfff]", text):
        raise ConfigError(
            f"{what} holds a NUL or bytes that are not UTF-8: {text[:60]!a}. Retype it, or rename the file."
        )
    return text


def _plain(value: Any, key: str, depth: int) -> Any:
    """Python callers may pass paths, tuples and NumPy values. `depth` counts the lists around the value."""
    if depth > _MAX_DEPTH:
        raise ConfigError(f"{key[:80]} has lists nested more than {_MAX_DEPTH} deep, which no setting has.")
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [
            _nest(flatten(item, depth=depth + 1)) if isinstance(item, Mapping) else _plain(item, key, depth + 1)
            for item in value
        ]
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ConfigError(f"{key[:80]} is a whole number of over 64 bits, which no setting is. Lower it.")
    return _require_text(str(value), key[:80]) if isinstance(value, str | PathLike) else value


def _nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *sections, name = key.split(".", 2 if key.startswith(f"{SWEEP}.") else -1)
        table = nested
        for section in sections:
            table = table.setdefault(section, {})
            if not isinstance(table, dict):
                raise ConfigError(f"{key} cannot be set, because {section} was given a value of its own.")
        if name in table:
            raise ConfigError(f"{key} is a section, so it cannot have a value of its own.")
        table[name] = value
    return nested


def _section_in(annotation: Any) -> type[BaseModel] | None:
    if get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)


def all_settings(model: type[BaseModel] = Config, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every dotted key, with its type, default and description."""
    for name, field in model.model_fields.items():
        if section := _section_in(field.annotation):
            yield from all_settings(section, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", field


def _nearest_key(key: str, keys: list[str]) -> str:
    def likeness(other: str) -> float:
        pairs = [(key, other), (key.rpartition(".")[2], other.rpartition(".")[2])]
        return sum(difflib.SequenceMatcher(None, a[:100], b).ratio() for a, b in pairs)

    return max(keys, key=likeness)


def explain(error: ValidationError) -> str:
    """One line for each wrong key."""
    keys = [key for key, _ in all_settings()]
    names = {name for key in keys for name in key.split(".")}
    problems: dict[str, list[str]] = {}
    for problem in error.errors()[:50]:
        place, value = problem["loc"], problem["input"]
        # The rest of a location names the members of a union, or places in a list.
        key = ".".join(str(part) for part in place if part in names)
        if problem["type"] == "extra_forbidden":
            key = ".".join([*(str(part) for part in place[:-1] if part in names), str(place[-1])])
            key += f".{next(iter(flatten(value)))}" if isinstance(value, dict) and value else ""
            text = f"is not a setting. Did you mean {_nearest_key(key, keys)}?"
        elif problem["type"] == "model_type":
            text = "is a section, so it takes keys, not a value"
        else:
            text = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
            # A mistyped peer might be a secret key, which must not reach a log.
            key += "" if isinstance(value, dict) or key == "link.peers" else f" = {value!r:.60}"
        problems.setdefault(key, []).append(text)
    lines = [f"{key}: {', or '.join(dict.fromkeys(texts))}".removeprefix(": ") for key, texts in problems.items()]
    return "\n".join(lines)
