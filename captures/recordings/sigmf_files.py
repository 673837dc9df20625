"""Finding a SigMF recording's metadata and samples: side by side, in an archive, or through a collection."""

import gzip
import json
import lzma
import tarfile
import zipfile
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import IO, Any, cast

from testbed.captures.errors import DataError
from testbed.captures.recordings.contents import BLOCK_BYTES, Unpacker, contents_of, piece_of, zip_members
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


def _parse(contents: Array, section: str = "global") -> dict[str, Any]:
    if contents.size > MAX_METADATA_BYTES:
        raise ValueError(f"its metadata is over {MAX_METADATA_BYTES >> 20} MiB")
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
    metadata = _parse(contents_of(meta_path))
    name = _data_name(reading, meta_path.name, metadata)
    if (data_path := _companion(meta_path, name) if path == meta_path else path) is None:
        raise _missing(reading, name, metadata)
    return lay_out(reading, "SigMF", metadata, contents_of(data_path))


def read_collection(reading: Reading) -> Recording:
    """Its recordings as the channels of one, unless `name` picks one of them."""
    streams = _parse(contents_of(reading.path), "collection")["collection"].get("core:streams") or []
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
    return reading.recording("SigMF collection", pieces, gaps=gaps, **shared)


class _ShortReads:
    """tarfile reads an extended header in one piece, however long it claims to be."""

    def __init__(self, stream: Any) -> None:
        self._stream, self.seek, self.tell = stream, stream.seek, stream.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= BLOCK_BYTES:
            raise ValueError("a header in it is damaged")
        return bytes(self._stream.read(size))

    def seekable(self) -> bool:
        return True


def _tar_members(path: Path) -> dict[str, Array]:
    whole, members, unpacker = contents_of(path), {}, Unpacker()
    opener: Any = {b"\x1f\x8b": gzip.open, b"\xfd7": lzma.open}.get(whole[:2].tobytes())
    with (opener or open)(path, "rb") as stream:
        with tarfile.open(fileobj=cast(IO[bytes], _ShortReads(stream)), mode="r:") as archive:
            for member in archive:
                if not member.isfile():
                    unpacker.allow(member.size)
                elif opener or member.issparse():
                    members[member.name] = unpacker.read(cast(IO[bytes], archive.extractfile(member)), member.size)
                else:
                    unpacker.allow(0)
                    members[member.name] = piece_of(whole, member.offset_data, member.size)
        # The compressor's own checksum comes last.
        stream.read(BLOCK_BYTES)
    return members


def _choose(reading: Reading, names: list[str]) -> str:
    chosen = [name for name in names if reading.name in (None, name, PurePosixPath(name).name)]
    if not names:
        raise DataError(f"{reading.path} holds no SigMF recording. If it holds another kind, unpack it first.")
    if len(chosen) != 1:
        raise DataError(f"Choose one recording of {reading.path} with --name (name=): {', '.join(names[:20])}.")
    return chosen[0]


def read_archive(reading: Reading) -> Recording:
    """Members are only ever read as bytes. Their names never reach the file system, and links are passed over."""
    path = reading.path
    # A zip file is known by its end, which a tar file's last samples could mimic.
    is_zip = contents_of(path)[:2].tobytes() == b"PK" and zipfile.is_zipfile(path)
    try:
        found = zip_members(path, ("",)) if is_zip else _tar_members(path)
    except (EOFError, tarfile.TarError) as error:
        raise ValueError(f"the archive was cut or is damaged ({error})") from error
    members = {PurePosixPath(name): contents for name, contents in found.items()}
    # macOS adds a "._" file for each real one.
    stems = [str(name)[: -len(META)] for name in members if name.suffix == META and not name.name.startswith("._")]
    meta_name = PurePosixPath(_choose(reading, stems) + META)
    metadata = _parse(members[meta_name])
    name = _data_name(reading, meta_name.name, metadata)
    if meta_name.with_name(name) not in members:
        raise _missing(reading, name, metadata)
    return lay_out(reading, "SigMF archive", metadata, members[meta_name.with_name(name)])
