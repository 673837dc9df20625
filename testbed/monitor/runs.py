"""What the runs in and below a folder are doing. Nothing is written, and no run's lock is touched."""

import json
import os
import time
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from testbed.captures.errors import DataError
from testbed.report.sheets import histories, progress_curves
from testbed.report.summary import summary_tables
from testbed.run_files.checkpoint import read_history
from testbed.run_files.folder import read_results
from testbed.run_files.progress import ACTIVITY_FILE, FAILURE_FILE

MAX_FOLDERS = 50_000
_TABLE_ROWS = 200
# A run reports every second. The rest allows for a busy machine, or a file server's clock.
_ALIVE_FOR_S = 10.0
_ALIVE = ("running", "resting", "waiting")
# A run's own folders, which hold no runs, but may hold a million files.
_NOT_SEARCHED = {"captures", "curves", "figures", "weights"}
_DAMAGE = (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError, SafetensorError)


@dataclass(frozen=True)
class _Run:
    name: str
    status: str
    changed_at: float
    tasks: list[dict[str, Any]]
    cause: str = ""


class RunView:
    def __init__(self, folder: Path) -> None:
        # A new project has no runs folder until its first run, which is worth waiting for.
        if not folder.is_dir() and folder.resolve() != Path("runs").resolve():
            raise DataError(f"{folder} is not a folder. Give a run's or a campaign's --out, or none to see the link.")
        self._folder = folder
        self._find()

    def state(self, query: dict[str, str]) -> dict[str, Any]:
        """All runs, with the details of the one named `run`, or else of the latest that is under way."""
        try:
            paths = self._find()
        except DataError as error:
            return {"status": "error", "message": str(error)}
        if not (runs := [_look_at(name, path) for name, path in paths.items()]):
            return {"status": "waiting", "message": f"No run has started in {_printable(self._folder)} yet."}
        # A campaign's points say nothing of its own state, so it stands for all that are not under way.
        campaigns = [run.name for run in runs if (paths[run.name] / "points").is_dir()]
        inside = tuple("" if name == "." else f"{name}/" for name in campaigns)
        candidates = [
            run for run in runs if run.status in _ALIVE or run.name in campaigns or not run.name.startswith(inside)
        ]
        latest = max(candidates, key=lambda run: (run.status in _ALIVE, run.changed_at))
        shown = next((run for run in runs if run.name == query.get("run")), latest)
        return {
            "status": "read",
            "folder": _printable(self._folder),
            "planned": _details(self._folder).get("planned") if "." in paths else None,
            "runs": [vars(run) for run in runs],
            "shown": vars(shown) | _details(paths[shown.name]),
            "has_report": (paths[shown.name] / "report.html").is_file(),
        }

    def report(self, query: dict[str, str]) -> bytes | None:
        """The page of the run named `run`, if there is one."""
        try:
            return (self._find()[query["run"]] / "report.html").read_bytes()
        except (KeyError, OSError, DataError):
            return None

    def _find(self) -> dict[str, Path]:
        paths = {}
        for count, (parent, folders, names) in enumerate(os.walk(self._folder)):
            if count > MAX_FOLDERS:
                raise DataError(f"{self._folder} holds over {MAX_FOLDERS} folders. Give one that is nearer to the run.")
            is_run = "run.json" in names
            folders[:] = sorted(name for name in folders if name[0] != "." and not (is_run and name in _NOT_SEARCHED))
            if is_run:
                paths[_printable(os.path.relpath(parent, self._folder))] = Path(parent)
        return paths


def _printable(path: str | Path) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def _changed_at(path: Path) -> float:
    """0 for a file that is not there, as any may cease to be while the run goes on."""
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0


def _read(path: Path, default: Any) -> Any:
    try:
        return json.loads(path.read_bytes())
    except _DAMAGE:
        return default


def _look_at(name: str, folder: Path) -> _Run:
    finished_at = _changed_at(folder / "results.json")
    alive_until = _changed_at(folder / ACTIVITY_FILE) + _ALIVE_FOR_S
    if not finished_at and time.time() <= alive_until:
        tasks = _read(folder / ACTIVITY_FILE, [])
        status = next((task["state"] for task in tasks if task.get("state") in _ALIVE[1:]), "running")
        return _Run(name, status, _changed_at(folder / "run.json"), tasks)
    # A run that ends removes its heartbeat, which changes the folder. A killed one ends when it is given up.
    ended_at = finished_at or max(_changed_at(folder), alive_until)
    if cause := _read(folder / FAILURE_FILE, ""):
        return _Run(name, "failed", ended_at, [], str(cause))
    return _Run(name, "finished" if finished_at else "stopped", ended_at, [])


def _details(folder: Path) -> dict[str, Any]:
    try:
        description = json.loads((folder / "run.json").read_bytes())
        details = {key: description.get(key) for key in ("experiment", "started_utc")}
        details["planned"] = description.get("plan", {}).get("points")
        if finished_at := _changed_at(folder / "results.json"):
            return details | _finished(folder, finished_at)
        checkpoints = sorted((folder / "progress").glob("*.checkpoint"))
        return details | {"curves": [each for path in checkpoints for each in _so_far(path, _changed_at(path))]}
    except _DAMAGE as error:
        return {"problem": f"Cannot read this run: {error}"}


# The time is there to tell one version of a file from the next.
@lru_cache(maxsize=32)
def _so_far(checkpoint: Path, changed_at: float) -> list[dict[str, Any]]:
    history = read_history(checkpoint)
    return progress_curves(
        [{"setup": checkpoint.stem, "figure": figure, "rows": rows} for figure, rows in history.items()]
    )


@lru_cache(maxsize=8)
def _finished(folder: Path, changed_at: float) -> dict[str, Any]:
    results = read_results(folder)
    return {
        "curves": progress_curves(histories(results)),
        "tables": list(map(asdict, summary_tables(results, _TABLE_ROWS))),
    }
