"""The folder that a run writes: settings, versions, captures, weights and results."""

import json
import platform
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import tomli_w
from filelock import FileLock, Timeout

from testbed.captures.capture import Capture
from testbed.captures.errors import ConfigError, DataError
from testbed.captures.files import write_json, write_whole
from testbed.captures.request import Request
from testbed.captures.storage import read_capture, read_request, sigmf_paths, write_capture
from testbed.config.loading import flatten, load_config
from testbed.config.schema import Config
from testbed.run_files.progress import say

FORMAT_VERSION = 1
# A resumed run may sit on another machine.
_FREE_TO_CHANGE = ("link.", "training.device", "output.checkpoint_s", "monitor.")
_FREE_IN_A_CAMPAIGN = ("campaign.scheduler", "campaign.notes", "campaign.patience_s")
_PACKAGES = ("ota-testbed", "numpy", "scipy", "numba", "torch")


@cache
def _versions() -> dict[str, str]:
    """Looked up once: an upgrade during a campaign does not change what this process has loaded."""
    return {name: found.version for name in _PACKAGES for found in distributions(name=name)}


def _new_folder(experiment: str) -> Path:
    Path("runs").mkdir(exist_ok=True)
    out = Path(tempfile.mkdtemp(prefix=f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{experiment}-", dir="runs"))
    out.chmod(out.parent.stat().st_mode)
    return out


def _what_decides_the_result(description: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    decisive = flatten(settings | {key: description[key] for key in ("experiment", "inputs")})
    free = _FREE_TO_CHANGE + (_FREE_IN_A_CAMPAIGN if description["experiment"] == "campaign" else ("campaign.",))
    return {key: value for key, value in decisive.items() if not key.startswith(free)}


def _differences(then: dict[str, Any], now: dict[str, Any]) -> list[str]:
    return [
        f"{key} was {then.get(key)!r:.200}, and is now {now.get(key)!r:.200}"
        for key in then | now
        if then.get(key) != now.get(key)
    ]


def _without(settings: dict[str, Any], keys: Collection[str], prefix: str = "") -> dict[str, Any]:
    return {
        name: _without(value, keys, f"{prefix}{name}.") if isinstance(value, dict) else value
        for name, value in settings.items()
        if f"{prefix}{name}" not in keys
    }


class RunFolder:
    """Held by one process at a time. An unfinished run with the same settings goes on where it stopped."""

    def __init__(
        self,
        experiment: str,
        config: Config,
        inputs: dict[str, str],
        out: Path | None,
        resources: ExitStack,
        plan: dict[str, Any] | None = None,
    ) -> None:
        """Only a campaign has a `plan`. It may come back to its finished folder, to retry the points that failed."""
        self.path = out = out or _new_folder(experiment)
        self.progress = out / "progress"
        present = {entry.name for entry in out.glob("[!.]*")}
        if present and "run.json" not in present:
            raise ConfigError(f"{out} is not empty. Choose another --out.")
        try:
            resources.enter_context(FileLock(out / ".lock", timeout=0))
        except Timeout:
            raise ConfigError(f"Another process is running in {out}. Wait for it, or choose another --out.") from None
        if (out / "results.json").exists() and not (plan and "plan" in read_results(out)):
            raise ConfigError(f"{out} holds a finished run, which is never overwritten. Choose another --out.")

        self._description = {
            "format_version": FORMAT_VERSION,
            "experiment": experiment,
            "started_utc": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
            "seed": config.seed,
            "inputs": inputs,
            "versions": {"python": platform.python_version()} | _versions(),
        } | ({"plan": plan} if plan else {})
        settings = config.model_dump(mode="json", exclude_none=True)
        self._resumed = bool(present - {"config.toml", "run.json"})
        if self._resumed:
            self._description = self._require_same_run(settings)
            say(f"Resuming the run in {out}")
        if not (out / "results.json").exists():
            write_json(out / "run.json", self._description)
            # Written out, a default that follows a swept preset would stop following it when the file is used again.
            write_whole(out / "config.toml", tomli_w.dumps(_without(settings, plan["implied"] if plan else ())))
        self._notes = self._recall("notes") or {"sources": [], "discarded_captures": {}}

    def _require_same_run(self, settings: dict[str, Any]) -> dict[str, Any]:
        earlier = _read_description(self.path, "run.json", "Cannot resume the run in", "Choose another --out.")
        then = _what_decides_the_result(
            earlier, load_config(self.path / "config.toml").model_dump(mode="json", exclude_none=True)
        )
        now = _what_decides_the_result(self._description, settings)
        plans = (flatten({"plan": each.get("plan", {})}) for each in (earlier, self._description))
        if changes := _differences(then, now) or _differences(*plans):
            raise ConfigError(
                f"{self.path} holds a run with other settings: "
                f"{'; '.join(changes)}. Restore them, or choose another --out."
            )
        return earlier

    def _recall(self, name: str) -> Any:
        path = self.progress / f"{name}.json"
        return json.loads(path.read_bytes()) if path.exists() else None

    def once(self, name: str, compute: Callable[[], Any]) -> Any:
        """A JSON value that is computed once, however often the run is resumed."""
        if self._recall(name) is None:
            write_json(self.progress / f"{name}.json", compute())
        return self._recall(name)

    def note_source(self, source: str) -> None:
        if source not in self._notes["sources"]:
            self._notes["sources"].append(source)
            write_json(self.progress / "notes.json", self._notes)

    def count_discarded(self, counts: Mapping[str, int]) -> None:
        if counts:
            self._notes["discarded_captures"] = dict(Counter(self._notes["discarded_captures"]) + Counter(counts))
            write_json(self.progress / "notes.json", self._notes)

    def keep(self, capture: Capture, name: str) -> None:
        path = self.path / "captures" / name
        # Old metadata beside new samples would be a damaged capture.
        sigmf_paths(path)[0].unlink(missing_ok=True)
        write_capture(capture, path)

    def has(self, request: Request, name: str | None) -> bool:
        path, _ = sigmf_paths(self.path / "captures" / str(name))
        is_there = self._resumed and name is not None and path.exists()
        return is_there and read_request(path).model_dump() == request.model_dump()

    def kept(self, request: Request, name: str | None) -> Capture | None:
        return read_capture(self.path / "captures" / str(name)) if self.has(request, name) else None

    def weights(self, name: str) -> Path:
        return self.path / "weights" / f"{name}.safetensors"

    def described(self, results: dict[str, Any]) -> dict[str, Any]:
        return self._description | self._notes | results

    def finish(self, results: dict[str, Any]) -> dict[str, Any]:
        """The run counts as finished once this file exists."""
        results = self.described(results)
        write_json(self.path / "results.json", results)
        shutil.rmtree(self.progress, ignore_errors=True)
        return results


def _read_description(folder: Path, name: str, failure: str, remedy: str) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads((folder / name).read_bytes())
        if content["format_version"] > FORMAT_VERSION:
            raise ValueError("it comes from a newer release; upgrade ota-testbed")
    except (KeyError, TypeError) as error:
        raise DataError(f"{failure} {folder}: its {name} has no format_version. {remedy}") from error
    except (OSError, ValueError, RecursionError) as error:
        raise DataError(f"{failure} {folder}: {error}. {remedy}") from error
    return content


def read_results(folder: Path) -> dict[str, Any]:
    remedy = "Give a folder that holds results.json, as the testbed wrote it."
    return _read_description(folder, "results.json", "Cannot read a finished run in", remedy)
