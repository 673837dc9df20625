"""Files that appear whole or not at all."""

import csv
import io
import json
import os
import re
from pathlib import Path
from typing import Any

# A spreadsheet would run text that starts like this, unless it is a plain number.
_FORMULA = re.compile(r"(?![+-][\d.]+(?:e[+-]?\d+)?\Z)[=+@\t\r-]")


def write_whole(path: Path, content: bytes | memoryview | str) -> None:
    """Write beside `path`, then rename, so that a crash or a full disk leaves no half file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        # A failed write names no file of its own accord.
        error.filename = error.filename or str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    write_whole(path, json.dumps(content, indent=1, allow_nan=False) + "\n")


def write_csv(path: Path, rows: list[dict[str, Any]]) -> None:
    """A column for each key of any row."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    csv.writer(text := io.StringIO()).writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in cells]
        for cells in [columns, *(map(row.get, columns) for row in rows)]
    )
    write_whole(path, text.getvalue())
