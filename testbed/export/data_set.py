"""`testbed export`: a run, or all the runs below a folder, as a data set that needs none of our code."""

import hashlib
import itertools
import re
import tempfile
from collections import defaultdict
from datetime import UTC, datetime
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Template

from testbed.captures.errors import ConfigError, DataError
from testbed.captures.files import write_csv, write_json, write_whole
from testbed.captures.schema import Array
from testbed.experiments.training.stored import splits_of
from testbed.export.captures import export_capture
from testbed.export.constellations import write_constellation
from testbed.export.documents import read_documents, write_document
from testbed.export.weights import export_weights
from testbed.models.threads import limited_threads
from testbed.run_files.progress import track
from testbed.run_files.redaction import Redactor

FORMAT_VERSION = 3
MANIFEST = "dataset.json"


def _licence_url(licence: str) -> str:
    if re.fullmatch(r"https?://[!-~]+", licence):
        return licence
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9.+-]*", licence):
        raise ConfigError(f"The licence {licence!r} must be an SPDX name, such as CC-BY-4.0, or a URL.")
    return f"https://spdx.org/licenses/{licence}.html"


def _find(folder: Path, pattern: str) -> list[Path]:
    """At any depth, but not in hidden folders, checkpoints, a campaign's failed points or earlier exports."""

    def counts(path: Path) -> bool:
        between = list(path.relative_to(folder).parents)[:-1]
        return not any(
            each.name.startswith(".")
            or each.name == "progress"
            or (each.name == "failed" and (folder / each.parent / "run.json").exists())
            or (folder / each / MANIFEST).exists()
            for each in between
        )

    return sorted(path for path in folder.rglob(pattern) if path.is_file() and counts(path))


def _unused_folder(name: str) -> Path:
    names = (Path("runs", f"{name}-export{f'-{count}' * (count > 1)}") for count in itertools.count(1))
    return next(path for path in names if not path.exists())


@limited_threads()
def export_run(
    folder: str | PathLike[str],
    out: str | PathLike[str] | None = None,
    *,
    licence: str | None = None,
    author: str | None = None,
) -> dict[str, Any]:
    """Do what `testbed export` does. Returns the content of dataset.json, and its `folder`."""
    folder, url = Path(folder), licence and _licence_url(licence)
    out = _unused_folder(folder.resolve().name) if out is None else Path(out)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ConfigError(f"{out} is not empty. Choose another --out.")
    packing = _Packing(folder)
    credit = {key: value for key, value in {"core:license": url, "core:author": author}.items() if value}
    terms = f"licensed under {licence}: {url}" if url else "not licensed for any use. All rights are reserved."
    statement = f"This data set{f' by {author}' if author else ''} is {terms}"

    out = out.resolve() if out.name in ("", "..") else out
    out.parent.mkdir(parents=True, exist_ok=True)
    # Renamed when complete, so that half a data set is never taken for a whole one.
    with tempfile.TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as partial:
        root = Path(partial, "data")
        manifest = {
            "format_version": FORMAT_VERSION,
            "exported_utc": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
            "licence": licence,
            "licence_url": url,
            "author": author,
        } | packing.write(root, credit)
        write_json(root / MANIFEST, manifest)
        write_whole(root / "LICENCE.txt", f"{statement}\n")
        readme = Template((files(__package__) / "README.md.jinja").read_text("utf-8"), keep_trailing_newline=True)
        write_whole(root / "README.md", readme.render(statement=statement))
        write_whole(
            root / "SHA256SUMS", "".join(_checksum(path, root) for path in sorted(root.rglob("*")) if path.is_file())
        )
        root.replace(out)
    return manifest | {"folder": str(out)}


def _checksum(path: Path, root: Path) -> str:
    with path.open("rb") as file:
        return f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.relative_to(root).as_posix()}\n"


class _Packing:
    """The data set has the folder's own layout, so `--captures` and `--weights` take it too."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._runs = [path.parent for path in _find(folder, "run.json")]
        self._captures = _find(folder, "[!.]*.sigmf-meta")
        self._weights = [path for path in _find(folder, "[!.]*.safetensors") if path.parent.name == "weights"]
        if not (self._runs or self._captures or self._weights):
            raise DataError(f"{folder} holds no run, captures or weights. Give the folder that a command wrote.")
        self._documents = {path: content for run in self._runs for path, content in read_documents(run).items()}
        self._redactor = Redactor(list(self._documents.values()))

    def _name(self, path: Path) -> str:
        return path.relative_to(self._folder).as_posix()

    def write(self, root: Path, credit: dict[str, str]) -> dict[str, Any]:
        for path, content in self._documents.items():
            write_document(root / self._name(path), content, self._redactor)
        constellations = {
            run / "constellations" / name: setup.get("constellation")
            for run in self._runs
            if isinstance(setups := self._documents.get(run / "results.json", {}).get("setups"), dict)
            for name, setup in setups.items()
            if isinstance(setup, dict) and not (setup.get("constellation") is None and "values" in setup)
        }
        for path in self._weights:
            summary = export_weights(path, root / self._name(path), self._redactor)
            if summary.get("constellation") is not None:
                constellations.setdefault(path.parent.parent / "constellations" / path.stem, summary["constellation"])
        senders = defaultdict[Path, list[dict[str, Any]]](list)
        for stem, points in constellations.items():
            values, run = self._write_constellation(points, stem, root), stem.parent.parent
            code = self._documents.get(run / "config.toml", {}).get("code", {})
            senders[run].append({"constellation": values, "code": code})
        captures = self._write_captures(root, credit, senders)
        if captures:
            write_csv(root / "captures.csv", captures)
        return {
            "runs": [self._describe(run) for run in self._runs],
            "splits": {
                split: [row["path"] for row in captures if row["split"] == split] for split in ("train", "test")
            },
            "captures": captures,
            "weights": list(map(self._name, self._weights)),
            "constellations": [f"{self._name(stem)}.csv" for stem in constellations],
        }

    def _write_constellation(self, points: Any, stem: Path, root: Path) -> Array:
        try:
            values: Array = np.array(points, float) @ [1, 1j]
            if stem.parent.name != "constellations" or ".." in stem.parts[len(self._folder.parts) :]:
                raise ValueError("that is no setup's name")
            write_constellation(values, root / self._name(stem))
        except (IndexError, TypeError, ValueError) as error:
            raise DataError(f"Cannot export the constellation {stem}: {error}. Restore the run's results.") from error
        return values

    def _describe(self, run: Path) -> dict[str, Any]:
        described = self._redactor.value(self._documents[run / "run.json"])
        return {
            "folder": self._name(run),
            "finished": run / "results.json" in self._documents,
            **{key: described.get(key) for key in ("experiment", "started_utc", "seed", "versions")},
        }

    def _write_captures(
        self, root: Path, credit: dict[str, str], senders: defaultdict[Path, list[dict[str, Any]]]
    ) -> list[dict[str, Any]]:
        runs, by_run, places = set(self._runs), defaultdict[Path, list[Path]](list), dict[Path, tuple[Path, str]]()
        for path in self._captures:
            by_run[next((each for each in path.parents if each in runs), self._folder)].append(path)
        for run, paths in by_run.items():
            splits = splits_of(paths, self._documents.get(run / "run.json", {}).get("experiment"))
            places |= {path: (run, split) for path, split in zip(paths, splits, strict=True)}
        rows = []
        for path in track(self._captures, "Exporting"):
            name, (run, split) = self._name(path), places[path]
            row = export_capture(path, root / name, credit | {"testbed:split": split}, senders[run], self._redactor)
            rows.append({"path": name, "split": split} | row)
        return rows
