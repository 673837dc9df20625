"""The bytes of a file or of a packed member, as arrays that take little memory however large they are."""

import mmap
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from testbed.captures.errors import DataError, TestbedError
from testbed.captures.schema import Array

MAX_UNPACKED_BYTES = 2**34
BLOCK_BYTES = 2**23
# Up to this size, contents are copied, so that nothing depends on the file afterwards.
HELD_BYTES = 2**26


@contextmanager
def parsing(path: Path, remedy: str) -> Iterator[None]:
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
    return np.memmap(path, np.uint8, "r") if is_large(path.stat().st_size) else np.fromfile(path, np.uint8)


def is_large(size: int) -> bool:
    return size > HELD_BYTES


def release(array: Array) -> None:
    """Hand the pages of a mapped array back, since they count as the process's memory until then."""
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        owner.madvise(mmap.MADV_DONTNEED)


def require_room(size: int) -> None:
    """For what is about to be unpacked into temporary files."""
    if size > MAX_UNPACKED_BYTES:
        raise ValueError(f"it unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB, so store it as .npy or plain SigMF")
    if size > shutil.disk_usage(tempfile.gettempdir()).free / 2:
        raise ValueError("unpacking it would take over half the free temporary space, so set TMPDIR elsewhere")


def unpacked(member: IO[bytes], load: Callable[[Path], Array] = contents_of) -> Array:
    """Through a temporary file, which lasts as long as it is mapped. Reading to the end verifies a zip's CRC."""
    with member, tempfile.NamedTemporaryFile() as copy:
        shutil.copyfileobj(member, copy, BLOCK_BYTES)
        copy.flush()
        return load(Path(copy.name))
