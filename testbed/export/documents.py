"""A run's settings, results and curves, read so that they can be written again without what is private."""

import csv
import io
import json
import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from testbed.captures.errors import DataError
from testbed.export.redaction import Redactor, is_private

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


def as_csv(rows: list[dict[str, Any]]) -> str:
    def cell(value: Any) -> Any:
        """A spreadsheet would run text that starts like a formula."""
        is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{value}" if is_formula and value.strip("+-.0123456789e") else value

    writer = csv.writer(text := io.StringIO())
    writer.writerows([*(list(row) for row in rows[:1]), *(map(cell, row.values()) for row in rows)])
    return text.getvalue()


def redacted(path: Path, content: Any, redactor: Redactor) -> str:
    if path.suffix == ".csv":
        return as_csv(redactor.value(content))
    if path.suffix == ".json":
        return json.dumps(redactor.value(content), indent=1) + "\n"
    return tomli_w.dumps(redactor.value({key: value for key, value in content.items() if not is_private(f"{key}.")}))
