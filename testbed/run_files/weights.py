"""Trained models on disk, as safetensors files that describe themselves."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from torch import Tensor

from testbed.captures.errors import ConfigError, DataError
from testbed.models.autoencoder.autoencoder import Autoencoder
from testbed.models.autoencoder.settings import Design
from testbed.models.autoencoder.setups import SETUPS
from testbed.models.channels.fitting import ChannelModel
from testbed.models.channels.settings import ChannelModelSettings
from testbed.models.torch_tools import seeded
from testbed.run_files.tensors import DAMAGE, read_tensors, write_tensors

_SETUP = "setup"


def save_setup(path: Path, model: Autoencoder, summary: dict[str, Any]) -> None:
    names = {"kind": _SETUP, "setup": model.name, "parts_of": model.parts_of}
    write_tensors(path, model.state_dict(), names | model.design.model_dump(mode="json") | {"summary": summary})


def save_channel_model(path: Path, model: ChannelModel) -> None:
    description = {"kind": model.kind, "settings": model.settings.model_dump(mode="json"), "summary": {}}
    write_tensors(path, model.state_dict(), description)


@contextmanager
def _as_data_error(path: str | PathLike[str]) -> Iterator[None]:
    try:
        yield
    except ConfigError:
        raise
    except (*DAMAGE, RuntimeError) as error:
        raise DataError(
            f"Cannot use the weights {path}: {error}. Give a file from a run's `weights` folder."
        ) from error


def read_weights(path: str | PathLike[str]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and their description, as today's format has them."""
    with _as_data_error(path):
        tensors, description = read_tensors(path)
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise ValueError("they hold NaN or infinity")
        if description["format_version"] == 1 and description["kind"] == "autoencoder":
            return _from_version_1(Path(path).stem, tensors, description)
        return tensors, description | {"summary": dict(description["summary"])}


def _from_version_1(
    name: str, tensors: dict[str, Tensor], description: dict[str, Any]
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """It knew only the built-in points and demappers, and did not name its setup, frame or code."""
    design = Design(settings=description["settings"])
    renamed = {
        re.sub("^table", "mapper.table", re.sub("^demapper", "receiver.network", key)): each
        for key, each in tensors.items()
    }
    if design.settings.demapper == "likelihood":
        renamed["receiver.mapper.table"] = tensors["table"]
    names = {"kind": _SETUP, "setup": name, "parts_of": "twin"}
    return renamed, names | design.model_dump(mode="json") | {"summary": dict(description["summary"])}


def load_autoencoder(path: str | PathLike[str]) -> tuple[Autoencoder, dict[str, Any]]:
    """The model, in new copies of the parts that are registered under its name, and the summary of its training."""
    tensors, description = read_weights(path)
    with _as_data_error(path):
        if description["kind"] != _SETUP:
            raise ValueError("they are a channel model's, for `load_channel_model`")
        design = Design.model_validate({key: description[key] for key in Design.model_fields})
        name, parts_of = description["setup"], description["parts_of"]
    if parts_of not in SETUPS:
        raise ConfigError(
            f"The weights {path} belong to your own setup {parts_of!r}, which is not registered here. "
            "Name the file that registers it with --plugin, or call register_setup first."
        )
    with seeded():
        model = Autoencoder(name, SETUPS[parts_of].build(design), design, parts_of)
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        raise DataError(
            f"The weights {path} do not fit the modules that are registered as {parts_of!r}. "
            f"Register the modules that they were trained in. {error}"
        ) from error
    return model.eval(), description["summary"]


def load_channel_model(path: str | PathLike[str]) -> ChannelModel:
    """A channel model that `fit` or `train` stored."""
    tensors, description = read_weights(path)
    with _as_data_error(path):
        if description["kind"] == _SETUP:
            raise ValueError("they are a setup's, for `load_setup`")
        model = ChannelModel(description["kind"], ChannelModelSettings.model_validate(description["settings"]))
        model.load_state_dict(tensors)
        return model
