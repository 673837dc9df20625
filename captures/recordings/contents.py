"""The bytes of a file or of a packed member, as arrays that take little memory however large they are."""

import mmap
import shutil
import struct
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from testbed.captures.errors import DataError, TestbedError
from testbed.captures.schema import Array

MAX_UNPACKED_BYTES = 2**34
MAX_MEMBERS = 10_000
BLOCK_BYTES = 2**23
# Up to this size, contents are copied, so that nothing depends on the file afterwards.
HELD_BYTES = 2**26


@contextmanager
def blaming(path: Path, remedy: str) -> Iterator[None]:
    """Whatever goes wrong while a file is parsed is the file's fault."""
    # Reading a pipe or a device might never end.
    if not path.is_file():
        raise DataError(f"Cannot read {path}: it {'is not a plain file' if path.exists() else 'does not exist'}.")
    try:
        yield
    except TestbedError:
        raise
    # The libraries for archives and arrays report damage with many exception types, some of them private.
    except Exception as error:
        cause = str(error)[:300].rstrip(".") or type(error).__name__
        raise DataError(f"Cannot read {path}: {cause}. {remedy}") from error


def contents_of(path: Path) -> Array:
    """[byte]"""
    return np.fromfile(path, np.uint8) if path.stat().st_size <= HELD_BYTES else np.memmap(path, np.uint8, "r")


def piece_of(contents: Array, start: int, size: int) -> Array:
    if start + size > contents.size:
        raise ValueError(f"it was cut: {start + size - contents.size} bytes are missing")
    return contents[start : start + size]


def release(array: Array) -> None:
    """Hand the pages of a mapped array back, since they count as the process's memory until then."""
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        owner.madvise(mmap.MADV_DONTNEED)


def blocks_of(contents: Array, size: int = BLOCK_BYTES) -> Iterator[memoryview]:
    for start in range(0, contents.size, size):
        yield contents[start : start + size].data
        release(contents)


class Unpacker:
    """Decompresses the members of one file: a little into memory, the rest into temporary files."""

    def __init__(self) -> None:
        self._total = self._members = 0

    def allow(self, size: int) -> None:
        """Count a member, before any of it is decompressed."""
        self._total, self._members = self._total + size, self._members + 1
        if self._members > MAX_MEMBERS:
            raise ValueError(f"it has over {MAX_MEMBERS} members")
        if self._total > MAX_UNPACKED_BYTES or size < 0:
            raise ValueError(f"it unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB, so store it uncompressed")
        if size > HELD_BYTES and size > shutil.disk_usage(tempfile.gettempdir()).free / 2:
            raise ValueError("unpacking it would take over half the free temporary space, so set TMPDIR elsewhere")

    def collect(self, blocks: Iterator[bytes], size: int) -> Array:
        """[byte] of a member that claims this size."""
        self.allow(size)
        with tempfile.SpooledTemporaryFile() as file:
            if is_large := self._total > HELD_BYTES and size > 0:
                file.rollover()
            for block in blocks:
                file.write(block)
                if file.tell() > size:
                    raise ValueError("a member is longer than it says")
            if file.tell() < size:
                raise ValueError(f"it was cut: {size - file.tell()} bytes are missing")
            file.seek(0)
            return np.memmap(file, np.uint8, "r") if is_large else np.frombuffer(file.read(), np.uint8)

    def read(self, stream: IO[bytes], size: int) -> Array:
        return self.collect(iter(lambda: stream.read(BLOCK_BYTES), b""), size)


def zip_members(path: Path, suffixes: tuple[str, ...]) -> dict[str, Array]:
    """The members whose names end so. A large one that is not compressed is mapped where it lies."""
    members, unpacker = {}, Unpacker()
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if not member.filename.lower().endswith(suffixes):
                continue
            # zipfile bounds the memory of these two methods only.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("it is compressed by another method than deflate")
            with archive.open(member) as stream:
                if member.compress_type == zipfile.ZIP_STORED and member.file_size > HELD_BYTES:
                    whole = contents_of(path)
                    name_and_extra = sum(struct.unpack_from("<HH", whole.data, member.header_offset + 26))
                    contents = piece_of(whole, member.header_offset + 30 + name_and_extra, member.file_size)
                else:
                    contents = unpacker.read(stream, member.file_size)
            members[member.filename] = contents
    return members
