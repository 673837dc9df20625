"""The folder that a run writes: settings, versions, captures, weights and results."""

import json
import platform
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import tomli_w
from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from testbed.captures.capture import Capture
from testbed.captures.errors import ConfigError, DataError
from testbed.captures.files import write_json, write_whole
from testbed.captures.request import Request
from testbed.captures.storage import read_capture, read_request, sigmf_paths, write_capture
from testbed.config.loading import flatten, load_config
from testbed.config.schema import Config
from testbed.run_files.changes import ChangedExperiment, decisive_settings, differences, sha256_of
from testbed.run_files.fingerprints import (
    LISTING_FILE,
    Fingerprint,
    Fingerprints,
    changed_inputs,
    input_fingerprints,
    keep_listing,
    with_paths,
)
from testbed.run_files.progress import say

FORMAT_VERSION = 3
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


def _without(settings: dict[str, Any], keys: Collection[str], prefix: str = "") -> dict[str, Any]:
    return {
        name: _without(value, keys, f"{prefix}{name}.") if isinstance(value, dict) else value
        for name, value in settings.items()
        if f"{prefix}{name}" not in keys
    }


class _Identity(BaseModel):
    """What run.json holds beyond the description, to tell whether a resumed run is the same experiment."""

    settings_sha256: str | None = None
    fingerprints: dict[str, tuple[str, str]] = {}
    """Each input's name and SHA-256."""
    stations: dict[str, dict[str, Any]] = {}


class _Description(BaseModel, extra="allow"):
    experiment: str
    inputs: dict[str, str]
    versions: dict[str, str]
    plan: dict[str, Any] = {}


class RunFolder:
    """Held by one process at a time. An unfinished run with the same settings and inputs goes on where it stopped."""

    def __init__(
        self,
        experiment: str,
        config: Config,
        inputs: dict[str, str],
        out: Path | None,
        resources: ExitStack,
        plan: dict[str, Any] | None = None,
        fingerprints: Fingerprints | None = None,
    ) -> None:
        """Only a campaign has a `plan`. It may come back to its finished folder, to retry the points that failed.

        `fingerprints` are of further files that decide the result. One under a key of `inputs` frees that path to
        change.
        """
        self.path = out = out or _new_folder(experiment)
        self.progress = out / "progress"
        present = {entry.name for entry in out.glob("[!.]*")}
        if present and "run.json" not in present:
            raise ConfigError(f"{out} is not empty. Choose another --out.")
        try:
            resources.enter_context(FileLock(out / ".lock", timeout=0))
        except Timeout:
            raise ConfigError(f"Another process is running in {out}. Wait for it, or choose another --out.") from None
        is_finished = (out / "results.json").exists()
        if is_finished and not (plan and "plan" in self._earlier()[0]):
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
        # A plan has hashed its points' inputs already. `inspect` reads only a part of what may be a huge file.
        own = {} if plan or experiment == "inspect" else input_fingerprints(config, inputs)
        self._fingerprints = {**own, **(fingerprints or {})}
        self._identity = _Identity(
            settings_sha256=sha256_of(decisive_settings(experiment, settings)),
            fingerprints={role: (each.name, each.sha256) for role, each in self._fingerprints.items()},
        )
        self._resumed = bool(present - {"config.toml", "run.json"})
        if self._resumed:
            earlier, identity = self._earlier()
            self._require_same_run(earlier, identity, settings)
            self._description, self._identity.stations = earlier | {"inputs": inputs}, identity.stations
            say(f"Resuming the run in {out}")
        if not is_finished:
            self._write_description()
            keep_listing(out, self._fingerprints)
            # Written out, a default that follows a swept preset would stop following it when the file is used again.
            written = _without(settings, plan["implied"] if plan else ())
            # The file's own relative paths would count from this folder.
            write_whole(out / "config.toml", tomli_w.dumps(with_paths(written, lambda _, path: str(path.absolute()))))
        self._notes = self._recall("notes") or {"sources": [], "discarded_captures": {}}

    def _write_description(self) -> None:
        write_json(self.path / "run.json", self._description | self._identity.model_dump(exclude_defaults=True))

    def _earlier(self) -> tuple[dict[str, Any], _Identity]:
        failure, remedy = "Cannot resume the run in", "Restore that file, or choose another --out."
        content = _read_description(self.path, "run.json", failure, remedy)
        try:
            _Description.model_validate(content)
            identity = _Identity.model_validate(content)
        except ValidationError as error:
            key = error.errors()[0]["loc"][0]
            raise DataError(f"{failure} {self.path}: {key} in its run.json is damaged. {remedy}") from None
        return {key: value for key, value in content.items() if key not in _Identity.model_fields}, identity

    def _require_same_run(self, earlier: dict[str, Any], identity: _Identity, settings: dict[str, Any]) -> None:
        def purpose(description: dict[str, Any]) -> dict[str, Any]:
            known = identity.fingerprints.keys() | self._fingerprints.keys()
            inputs = {role: value for role, value in description["inputs"].items() if role not in known}
            return flatten({"experiment": description["experiment"], "inputs": inputs})

        then = {role: Fingerprint(*each) for role, each in identity.fingerprints.items()}
        changes = differences(purpose(earlier), purpose(self._description))
        if identity.settings_sha256 != self._identity.settings_sha256:
            changes += self._changed_settings(earlier["experiment"], settings)
        plans = (flatten({"plan": each.get("plan", {})}) for each in (earlier, self._description))
        if changes := changes or differences(*plans):
            raise ConfigError(
                f"{self.path} holds a run with other settings: "
                f"{'; '.join(changes)}. Restore them, or choose another --out."
            )
        if changes := changed_inputs(then, self._fingerprints, self.path):
            raise ConfigError(
                f"{self.path} holds a run with other inputs: "
                f"{'; '.join(changes)}. Restore them, or choose another --out."
            )
        # Another release has other settings, and so another digest.
        is_same_release = earlier["versions"].get("ota-testbed") == _versions().get("ota-testbed")
        if is_same_release and identity.settings_sha256 not in (None, self._identity.settings_sha256):
            raise ConfigError(
                f"{self.path} holds a run with other settings, which its config.toml no longer shows, since that was "
                "cut or edited. Restore them, or choose another --out."
            )

    def _changed_settings(self, experiment: str, settings: dict[str, Any]) -> list[str]:
        try:
            stored = load_config(self.path / "config.toml").model_dump(mode="json", exclude_none=True)
        except ConfigError as error:
            raise ConfigError(
                f"{self.path} holds a run with other settings, and its config.toml cannot tell which. "
                f"Restore them, or choose another --out. {error}"
            ) from None
        return differences(decisive_settings(experiment, stored), decisive_settings(experiment, settings))

    def require_same_station(self, name: str, settings: dict[str, Any]) -> None:
        """Record a station's settings when it is first opened, and refuse any others from then on."""
        if name not in self._identity.stations:
            self._identity.stations[name] = settings
            self._write_description()
        elif changes := differences(self._identity.stations[name], settings):
            raise ChangedExperiment(
                f"{self.path} holds a run on a station with other settings: {'; '.join(changes)}. "
                "Restore them where the radios are, or choose another --out."
            )

    def _remember(self, name: str, value: Any) -> None:
        write_json(self.progress / f"{name}.json", {"sha256": sha256_of(value), "value": value})

    def _recall(self, name: str) -> Any:
        """None if it is not there whole."""
        if not (path := self.progress / f"{name}.json").exists():
            return None
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            stored = json.loads(path.read_bytes())
            if stored["sha256"] == sha256_of(stored["value"]):
                return stored["value"]
        say(f"{path} is damaged, so the run goes on without it.")
        return None

    def once(self, name: str, compute: Callable[[], Any]) -> Any:
        """A JSON value that is computed once, however often the run is resumed."""
        if (value := self._recall(name)) is not None:
            return value
        self._remember(name, compute())
        return self._recall(name)

    def note_source(self, source: str) -> None:
        if source not in self._notes["sources"]:
            self._notes["sources"].append(source)
            self._remember("notes", self._notes)

    def count_discarded(self, counts: Mapping[str, int]) -> None:
        if counts:
            self._notes["discarded_captures"] = dict(Counter(self._notes["discarded_captures"]) + Counter(counts))
            self._remember("notes", self._notes)

    def keep(self, capture: Capture, name: str) -> None:
        path = self.path / "captures" / name
        # Old metadata beside new samples would be a damaged capture.
        sigmf_paths(path)[0].unlink(missing_ok=True)
        write_capture(capture, path)

    def has(self, request: Request, name: str | None) -> bool:
        path, _ = sigmf_paths(self.path / "captures" / str(name))
        with suppress(DataError):
            return self._resumed and name is not None and read_request(path).model_dump() == request.model_dump()
        return False

    def kept(self, request: Request, name: str | None) -> Capture | None:
        """None also for a damaged one, which is then measured again."""
        try:
            return read_capture(self.path / "captures" / str(name)) if self.has(request, name) else None
        except DataError:
            say(f"The capture {name} in {self.path} is damaged, so it is measured again.")
            return None

    def weights(self, name: str) -> Path:
        return self.path / "weights" / f"{name}.safetensors"

    def described(self, results: dict[str, Any]) -> dict[str, Any]:
        return self._description | self._notes | results

    def finish(self, results: dict[str, Any]) -> dict[str, Any]:
        """The run counts as finished once this file exists."""
        results = self.described(results)
        write_json(self.path / "results.json", results)
        shutil.rmtree(self.progress, ignore_errors=True)
        (self.path / LISTING_FILE).unlink(missing_ok=True)
        return results


def _read_description(folder: Path, name: str, failure: str, remedy: str) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads((folder / name).read_bytes())
        if content["format_version"] > FORMAT_VERSION:
            raise ValueError("it comes from a newer release; upgrade ota-testbed")
    except (KeyError, TypeError) as error:
        raise DataError(f"{failure} {folder}: its {name} has no format_version. {remedy}") from error
    except (OSError, ValueError, RecursionError) as error:
        raise DataError(f"{failure} {folder}: {name}: {error}. {remedy}") from error
    return content


def read_results(folder: Path) -> dict[str, Any]:
    remedy = "Give a folder that holds results.json, as the testbed wrote it."
    return _read_description(folder, "results.json", "Cannot read a finished run in", remedy)
