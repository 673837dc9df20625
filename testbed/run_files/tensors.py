"""Safetensors files with a description and a checksum of both. Weights and checkpoints are such files."""

import hashlib
import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError, safe_open

from testbed.captures.files import write_whole

if TYPE_CHECKING:
    from torch import Tensor

FORMAT_VERSION = 3
# What reading a damaged file may raise.
DAMAGE = (OSError, KeyError, TypeError, ValueError, SafetensorError)


def _checksum(tensors: Mapping[str, "Tensor"], description: dict[str, Any]) -> str:
    """Of the content alone, so that it does not depend on how a release of safetensors lays out a file."""
    from testbed.models.torch_tools import bytes_of

    shapes = {name: [str(each.dtype), *each.shape] for name, each in tensors.items()}
    return hashlib.sha256(json.dumps([description, shapes], sort_keys=True).encode() + bytes_of(tensors)).hexdigest()


def write_tensors(path: Path, tensors: Mapping[str, "Tensor"], description: dict[str, Any]) -> None:
    # Imported late, since the monitor reads descriptions without torch.
    from safetensors.torch import save

    tensors = {name: tensor.detach().cpu().clone().contiguous() for name, tensor in tensors.items()}
    description = description | {"format_version": FORMAT_VERSION}
    write_whole(path, save(tensors, {"testbed": json.dumps(description | {"sha256": _checksum(tensors, description)})}))


def read_description(path: str | PathLike[str]) -> dict[str, Any]:
    with safe_open(path, "np") as file:
        return dict(json.loads(file.metadata()["testbed"]))


def read_tensors(path: str | PathLike[str]) -> tuple[dict[str, "Tensor"], dict[str, Any]]:
    description = read_description(path)
    if description["format_version"] > FORMAT_VERSION:
        raise ValueError("it comes from a newer release; upgrade ota-testbed")
    with safe_open(path, "pt") as file:
        tensors = file.get_tensors()
    # Format version 1 had no checksum.
    stored = description.pop("sha256", None)
    if (stored or description["format_version"] != 1) and stored != _checksum(tensors, description):
        raise ValueError("it fails its checksum, so it was cut or changed")
    return tensors, description
