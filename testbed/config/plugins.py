"""Python files that register a user's own ideas. They come from a flag, so that no stored config ever runs code."""

import hashlib
import sys
from collections.abc import Iterable
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from testbed.captures.errors import ConfigError

_loaded: dict[Path, str] = {}
_in_use: list[Path] = []


def load_plugins(paths: Iterable[Path]) -> None:
    """Run each file, unless this process has run it as it is now."""
    _in_use[:] = (Path(each).resolve() for each in paths)
    for path in _in_use:
        if not path.is_file() or (spec := spec_from_file_location(f"testbed_plugin_{path.stem}", path)) is None:
            raise ConfigError(f"--plugin needs a Python file, ending in .py, and {path} is none.")
        if _loaded.get(path) == (sha256 := hashlib.sha256(source := path.read_bytes()).hexdigest()):
            continue
        # As for a script, the modules beside it can be imported.
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        sys.modules[spec.name] = module = module_from_spec(spec)
        exec(compile(source, path, "exec"), vars(module))
        _loaded[path] = sha256


def plugins_in_use() -> tuple[Path, ...]:
    """Those of the last call. A cluster's worker may have served other campaigns before."""
    return tuple(_in_use)
