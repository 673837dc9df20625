"""Finding a SigMF recording's metadata and samples: side by side, in an archive, or through a collection."""

import io
import json
import tarfile
import zipfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import IO, Any, cast

from testbed.captures.errors import DataError
from testbed.captures.recordings.contents import BLOCK_BYTES, contents_of, require_room, unpacked
from testbed.captures.recordings.raw import is_beside, read_raw
from testbed.captures.recordings.recording import MAX_CHANNELS, Reading, Recording
from testbed.captures.recordings.sigmf_layout import lay_out
from testbed.captures.schema import Array

MAX_METADATA_BYTES = 2**26
META, DATA = ".sigmf-meta", ".sigmf-data"


class MissingSamples(DataError):
    """The metadata is there, and may still be worth showing."""

    def __init__(self, message: str, metadata: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.metadata = metadata or {}


def parse_metadata(contents: Array, section: str = "global", max_bytes: int = MAX_METADATA_BYTES) -> dict[str, Any]:
    if contents.size > max_bytes:
        raise ValueError(f"its metadata is over {max_bytes >> 20} MiB")
    metadata = json.loads(contents.tobytes())
    if not isinstance(metadata, dict) or not isinstance(metadata.get(section), dict):
        raise ValueError(f"its metadata has no `{section}` section")
    return metadata


def _plain_name(name: Any, reading: Reading) -> str:
    if not isinstance(name, str) or name in ("", ".", "..") or set(name) & set("/\\\0"):
        raise DataError(
            f"{reading.path} refers to {name!r}, which is not a file in its own folder. "
            "Put that file beside it, and give its bare name there."
        )
    return name


def _data_name(reading: Reading, meta_name: str, metadata: dict[str, Any]) -> str:
    named = metadata["global"].get("core:dataset")
    return _plain_name(named, reading) if named else meta_name[: -len(META)] + DATA


def _missing(reading: Reading, name: str, metadata: dict[str, Any]) -> MissingSamples:
    cause = "it is marked as metadata only" if metadata["global"].get("core:metadata_only") else f"{name} is missing"
    return MissingSamples(f"{reading.path} has no samples: {cause}. Put {name} beside the metadata.", metadata)


def _companion(path: Path, name: str) -> Path | None:
    """The file of that name beside `path`. Its suffix may be in capitals, as some file systems leave it."""
    companion = path.with_name(name)
    for each in (companion, companion.with_suffix(companion.suffix.upper())):
        if is_beside(each, path):
            return each
        if each.is_file():
            raise DataError(f"{each} is a link that leads out of the folder of {path}. Put the file itself there.")
    return None


def read_sigmf(reading: Reading) -> Recording:
    path = reading.path
    meta_path = path if path.suffix.lower() == META else _companion(path, path.stem + META)
    if meta_path is None:
        if reading.datatype:
            return read_raw(reading)
        raise DataError(f"{path} lacks its {path.stem}{META}. Put that beside it, or give --datatype.")
    metadata = parse_metadata(contents_of(meta_path))
    name = _data_name(reading, meta_path.name, metadata)
    if (data_path := _companion(meta_path, name) if path == meta_path else path) is None:
        raise _missing(reading, name, metadata)
    return lay_out(reading, "SigMF", metadata, contents_of(data_path))


def read_collection(reading: Reading) -> Recording:
    """Its recordings as the channels of one, unless `name` picks one of them."""
    streams = parse_metadata(contents_of(reading.path), "collection")["collection"].get("core:streams") or []
    names = [_plain_name(each["name"] if isinstance(each, dict) else each[0], reading) for each in streams]
    if not 0 < len(names) == len(set(names)) <= MAX_CHANNELS:
        raise ValueError(f"it must list 1 to {MAX_CHANNELS} recordings, each once")
    members = []
    for name in [_choose(reading, names)] if reading.name else names:
        if (path := _companion(reading.path, name + META)) is None:
            raise DataError(f"{reading.path} lists {name}{META}, which is missing. Put it beside the collection.")
        members.append(read_sigmf(replace(reading, path=path)))
    if len({(each.sample_rate_hz, each.stored.shape[1]) for each in members}) > 1:
        raise DataError(
            f"The recordings of {reading.path} differ in rate or length. Choose one with --name: {', '.join(names)}."
        )
    pieces, channels = [], 0
    for member in members:
        pieces += [replace(piece, first_channel=channels) for piece in member.stored.pieces]
        channels += len(member.stored)
    shared = {key: getattr(members[0], key) for key in ("sample_rate_hz", "center_frequency_hz", "metadata")}
    gaps = sorted({gap for member in members for gap in member.gaps})
    changes = dict(sorted(change for member in members for change in member.rate_changes.items()))
    return reading.recording("SigMF collection", pieces, gaps=gaps, rate_changes=changes, **shared)


def _choose(reading: Reading, names: list[str]) -> str:
    chosen = [name for name in names if reading.name in (None, name, PurePosixPath(name).name)]
    if not names:
        raise DataError(f"{reading.path} holds no SigMF recording. If it holds another kind, unpack it first.")
    if len(chosen) != 1:
        raise DataError(f"Choose one recording of {reading.path} with --name (name=): {', '.join(names[:20])}.")
    return chosen[0]


def read_archive(reading: Reading) -> Recording:
    """Members are only ever read as bytes. Their names never reach the file system, and links are passed over."""
    whole = contents_of(reading.path)
    # A zip file is known by its end, which a tar file's last samples could mimic.
    if whole[:4].tobytes() == b"PK\x03\x04":
        with zipfile.ZipFile(reading.path) as zipped:
            require_room(sum(each.file_size for each in zipped.infolist()))
            return _read_members(reading, zipped.namelist(), lambda name: unpacked(zipped.open(name)))
    with tarfile.open(reading.path) as archive:
        is_compressed, files = not isinstance(archive.fileobj, io.BufferedReader), {}
        for each in filter(tarfile.TarInfo.isfile, archive):
            require_room(each.size if is_compressed or each.issparse() else 0)
            files[str(PurePosixPath(each.name))] = each

        def member(name: str) -> Array:
            if is_compressed or files[name].issparse():
                return unpacked(cast(IO[bytes], archive.extractfile(files[name])))
            return whole[files[name].offset_data :][: files[name].size]

        # The compressor's own checksum comes last.
        cast(IO[bytes], archive.fileobj).read(BLOCK_BYTES)
        return _read_members(reading, list(files), member)


def _read_members(reading: Reading, names: list[str], member: Callable[[str], Array]) -> Recording:
    # macOS adds a "._" file for each real one.
    stems = [name[: -len(META)] for name in names if name.endswith(META) and "/._" not in f"/{name}"]
    folder, slash, meta_name = (_choose(reading, stems) + META).rpartition("/")
    metadata = parse_metadata(member(folder + slash + meta_name))
    if folder + slash + (name := _data_name(reading, meta_name, metadata)) not in names:
        raise _missing(reading, name, metadata)
    return lay_out(reading, "SigMF archive", metadata, member(folder + slash + name))
