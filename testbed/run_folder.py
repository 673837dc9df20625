"""The folder that a run writes: settings, versions, captures, weights and results."""

import json
import platform
import tempfile
from datetime import UTC, datetime
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import tomli_w

from testbed.captures.capture import Capture
from testbed.captures.errors import ConfigError, DataError
from testbed.captures.files import write_json, write_whole
from testbed.captures.storage import write_capture
from testbed.config import Config

FORMAT_VERSION = 1
_PACKAGES = ("ota-testbed", "numpy", "scipy", "numba", "torch")


class RunFolder:
    def __init__(self, experiment: str, config: Config, inputs: dict[str, str], out: Path | None) -> None:
        now = datetime.now(UTC)
        if out is None:
            Path("runs").mkdir(exist_ok=True)
            out = Path(tempfile.mkdtemp(prefix=f"{now:%Y%m%d-%H%M%S}-{experiment}-", dir="runs"))
            out.chmod(out.parent.stat().st_mode)
        present = {entry.name for entry in out.iterdir()} if out.exists() else set()
        if "results.json" in present:
            raise ConfigError(f"{out} holds a finished run, which is never overwritten. Choose another --out.")
        if present not in (set(), {"config.toml", "run.json"}):
            raise ConfigError(f"{out} is not empty. Choose another --out.")
        self.path = out
        versions = {name: found.version for name in _PACKAGES for found in distributions(name=name)}
        self.description = {
            "format_version": FORMAT_VERSION,
            "experiment": experiment,
            "started_utc": f"{now:%Y-%m-%dT%H:%M:%SZ}",
            "seed": config.seed,
            "inputs": inputs,
            "versions": {"python": platform.python_version()} | versions,
        }
        write_json(out / "run.json", self.description)
        write_whole(out / "config.toml", tomli_w.dumps(config.model_dump(mode="json", exclude_none=True)))

    def keep(self, capture: Capture, name: str) -> None:
        write_capture(capture, self.path / "captures" / name)

    def weights(self, name: str) -> Path:
        return self.path / "weights" / f"{name}.safetensors"

    def finish(self, results: dict[str, Any]) -> dict[str, Any]:
        """The run counts as finished once this file exists."""
        results = self.description | results
        write_json(self.path / "results.json", results)
        return results


def read_results(folder: Path) -> dict[str, Any]:
    try:
        results: dict[str, Any] = json.loads((folder / "results.json").read_bytes())
        if results["format_version"] > FORMAT_VERSION:
            raise ValueError("it comes from a newer release; upgrade ota-testbed")
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise DataError(
            f"Cannot read a finished run in {folder}: {error}. Give a folder that holds results.json."
        ) from error
    return results
