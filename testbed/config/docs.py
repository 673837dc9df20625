"""The commented config.toml and the settings page, both made from the settings' own descriptions."""

import itertools
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import tomli_w
from pydantic.fields import FieldInfo

from testbed.config.loading import SWEEP, all_settings, flatten, load_config
from testbed.config.schema import Config

_INTRODUCTION = """\
# Settings for testbed. As it is, this file runs on the simulator.
# Lines that begin with "# key =" show a default; remove the "#" to change it.
"""
_ALWAYS_SHOWN = ("seed", "radio.tx.backend", "radio.rx.backend")


def _toml(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, dict):
        pairs = [f"{_toml(key) if '.' in key else key} = {_toml(item)}" for key, item in value.items()]
        return f"{{ {', '.join(pairs)} }}" if pairs else "{}"
    return tomli_w.dumps({"value": value}).removeprefix("value = ").strip()


def choices(annotation: Any) -> Iterator[Any]:
    if get_origin(annotation) is Literal:
        yield from get_args(annotation)
    else:
        for inner in get_args(annotation):
            yield from choices(inner)


def _describe(field: FieldInfo) -> str:
    named = list(choices(field.annotation))
    hint = f" One of {', '.join(map(_toml, named))}." if len(named) > 1 else ""
    return " ".join((field.description or "").split()) + hint


def _sections(config: Config) -> Iterator[tuple[str, list[tuple[str, FieldInfo, Any]]]]:
    values = flatten(config.model_dump(mode="json", exclude_none=True)) | {SWEEP: config.campaign.sweep}
    settings = list(all_settings())
    order = list(dict.fromkeys(key.rpartition(".")[0] for key, _ in settings))
    settings.sort(key=lambda setting: order.index(setting[0].rpartition(".")[0]))
    for section, group in itertools.groupby(settings, lambda setting: setting[0].rpartition(".")[0]):
        yield section, [(key, field, values.get(key)) for key, field in group]


def example_config(config: Config) -> str:
    """What the config sets stands as it is; every other setting stands as a comment."""
    lines = [_INTRODUCTION]
    for section, settings in _sections(config):
        lines += [f"\n[{section}]"] if section else []
        for key, field, value in settings:
            active = key in config.given or key in _ALWAYS_SHOWN or (key == SWEEP and bool(value))
            lines += textwrap.wrap(_describe(field), 110, initial_indent="## ", subsequent_indent="## ")
            lines.append(
                f"{'' if active else '# '}{key.rpartition('.')[2]} = {'' if value is None else _toml(value)}".rstrip()
            )
    return "\n".join(lines) + "\n"


def settings_tables() -> str:
    lines = []
    for section, settings in _sections(load_config()):
        lines += [f"## {section or 'Top level'}", "", "| Key | Default | Meaning |", "|---|---|---|"]
        for key, field, value in settings:
            lines.append(f"| `{key}` | {'' if value is None else f'`{_toml(value)}`'} | {_describe(field)} |")
        lines.append("")
    return "\n".join(lines)


def settings_page(page: str) -> str:
    """The page with its hand-written opening kept and its tables made anew."""
    return page[: page.index("## Top level")] + settings_tables()


if __name__ == "__main__":
    Path("config.toml").write_text(example_config(load_config()), "utf-8")
    path = Path("docs/settings.md")
    path.write_text(settings_page(path.read_text("utf-8")), "utf-8")
