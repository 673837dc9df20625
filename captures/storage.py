"""Captures on disk, as SigMF recordings that carry their request and settings."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from testbed.captures.capture import Capture, Readback, integer_type
from testbed.captures.errors import DataError
from testbed.captures.files import write_json, write_whole
from testbed.captures.recordings.contents import contents_of
from testbed.captures.recordings.recording import Reading
from testbed.captures.recordings.sigmf_files import DATA, META, parse_metadata
from testbed.captures.recordings.sigmf_layout import lay_out
from testbed.captures.request import REQUEST, Request

FORMAT_VERSION = 3
# A request's own samples stand in the metadata, at 11 bytes each.
_MAX_METADATA_BYTES = 2**30


def sigmf_paths(path: str | PathLike[str]) -> tuple[Path, Path]:
    """The metadata and data files of a recording, given either of them or their common stem."""
    stem = str(path).removesuffix(META).removesuffix(DATA)
    return Path(stem + META), Path(stem + DATA)


def write_capture(
    capture: Capture,
    path: str | PathLike[str],
    fields: Mapping[str, Any] | None = None,
    annotations: Sequence[Mapping[str, Any]] = (),
) -> Path:
    """Write `path`.sigmf-data and `path`.sigmf-meta, with any further global fields, and return the latter."""
    meta_path, data_path = sigmf_paths(path)
    settings = capture.settings
    data = np.ascontiguousarray(capture.integers.swapaxes(0, 1), integer_type(settings.converter_bits)).data
    segment = {"core:sample_start": 0, "core:frequency": settings.center_frequency_hz}
    meta = {
        "global": {
            "core:version": "1.2.5",
            "core:datatype": "ci8" if data.itemsize == 1 else "ci16_le",
            "core:sample_rate": settings.sample_rate_hz,
            "core:num_channels": len(capture.integers),
            "core:sha512": hashlib.sha512(data).hexdigest(),
            "core:recorder": "ota-testbed",
            "core:extensions": [{"name": "testbed", "version": f"{FORMAT_VERSION}.0.0", "optional": True}],
            "testbed:format_version": FORMAT_VERSION,
            "testbed:request": capture.request.model_dump(mode="json"),
            "testbed:settings": settings.model_dump(mode="json"),
            **(fields or {}),
        },
        "captures": [segment | ({"core:datetime": settings.time_utc} if settings.time_utc else {})],
        "annotations": list(annotations),
    }
    # Readers look for the metadata, so it comes last.
    write_whole(data_path, data)
    write_json(meta_path, meta)
    return meta_path


@contextmanager
def _description(path: str | PathLike[str]) -> Iterator[dict[str, Any]]:
    """A capture's metadata. Whatever goes wrong while it is used is blamed on the file."""
    meta_path, _ = sigmf_paths(path)
    try:
        meta = parse_metadata(contents_of(meta_path), max_bytes=_MAX_METADATA_BYTES)
        if (version := meta["global"]["testbed:format_version"]) > FORMAT_VERSION:
            raise ValueError(f"its format version {version} is newer than this release; upgrade ota-testbed")
        yield meta
    except DataError:
        raise
    except KeyError as error:
        raise DataError(
            f"{meta_path} has no {error}, so it is not a testbed capture. Use files that `testbed capture` wrote."
        ) from error
    except (OSError, TypeError, ValueError, RecursionError) as error:
        raise DataError(f"Cannot read the capture {meta_path}: {error}") from error


def read_request(path: str | PathLike[str]) -> Request:
    with _description(path) as meta:
        return REQUEST.validate_python(meta["global"]["testbed:request"])


def read_capture(path: str | PathLike[str]) -> Capture:
    """Open a capture that `write_capture` stored."""
    meta_path, data_path = sigmf_paths(path)
    with _description(path) as meta:
        fields = meta["global"]
        settings = Readback.model_validate(fields["testbed:settings"])
        if not fields["core:sha512"]:
            raise KeyError("core:sha512")
        reading = Reading(meta_path, remedy="Copy or record it again.")
        (piece,) = lay_out(reading, "SigMF", meta, contents_of(data_path)).stored.pieces
        parts = [part for part in (piece.numbers.real, piece.numbers.imag) if part is not None]
        return Capture(np.stack(parts, axis=-1), REQUEST.validate_python(fields["testbed:request"]), settings)


def find_captures(folder: Path) -> list[Path]:
    """The captures in and below a folder, in name order, but for those of a campaign's failed points."""
    failed = [run.with_name("failed") for run in folder.rglob("run.json") if run.with_name("failed").is_dir()]
    paths = sorted(path for path in folder.rglob("[!.]*.sigmf-meta") if not any(map(path.is_relative_to, failed)))
    if not paths:
        raise DataError(f"{folder} holds no captures (*.sigmf-meta). Record some with `testbed capture`.")
    return paths
