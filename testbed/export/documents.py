"""A run's settings, results and curves, read so that they can be written again without what is private."""

import csv
import io
import json
import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from testbed.captures.errors import DataError
from testbed.captures.files import write_csv, write_whole
from testbed.run_files.redaction import Redactor, is_private

_NAMES = ("run.json", "results.json", "notes.json", "config.toml")


def read_documents(run: Path) -> dict[Path, Any]:
    """Only what the testbed writes: anything else in the folder may be private."""
    tables = [run / "points.csv", run / "frames.csv", *sorted(run.glob("curves/[!.]*.csv"))]
    return {path: _read(path) for path in [*(run / name for name in _NAMES), *tables] if path.is_file()}


def _read(path: Path) -> Any:
    try:
        text = path.read_text("utf-8-sig")
        if path.suffix == ".csv":
            return list(csv.DictReader(io.StringIO(text), restkey="", restval=""))
        content = json.loads(text) if path.suffix == ".json" else tomllib.loads(text)
        if path.stem in ("run", "results") and not isinstance(content, dict):
            raise ValueError("it is not a table")
        return content
    except (ValueError, RecursionError, csv.Error) as error:
        raise DataError(f"Cannot export {path}: {error}. Restore the file, or remove it.") from error


def write_document(path: Path, content: Any, redactor: Redactor) -> None:
    if path.suffix == ".csv":
        write_csv(path, redactor.value(content))
    elif path.suffix == ".json":
        write_whole(path, json.dumps(redactor.value(content), indent=1) + "\n")
    else:
        sections = {key: value for key, value in content.items() if not is_private(f"{key}.")}
        write_whole(path, tomli_w.dumps(redactor.value(sections)))
