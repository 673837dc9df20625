"""Trained models on disk, as safetensors files that describe themselves."""

import json
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from testbed.captures.errors import DataError
from testbed.captures.files import write_whole
from testbed.models.autoencoder.networks import Autoencoder
from testbed.models.autoencoder.settings import AutoencoderSettings
from testbed.models.channels.fitting import ChannelModel
from testbed.models.channels.settings import ChannelModelSettings

FORMAT_VERSION = 1

Model = TypeVar("Model", bound=torch.nn.Module)


def save_model(path: Path, model: Autoencoder | ChannelModel, summary: dict[str, Any]) -> None:
    kind = model.kind if isinstance(model, ChannelModel) else "autoencoder"
    description = {
        "format_version": FORMAT_VERSION,
        "kind": kind,
        "settings": model.settings.model_dump(mode="json"),
        "summary": summary,
    }
    tensors = {name: tensor.detach().cpu().clone().contiguous() for name, tensor in model.state_dict().items()}
    write_whole(path, save(tensors, {"testbed": json.dumps(description)}))


def _load(path: str | PathLike[str], build: Callable[[str, Any], Model]) -> tuple[Model, dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            description = json.loads(file.metadata()["testbed"])
            tensors = file.get_tensors()
        if description["format_version"] > FORMAT_VERSION:
            raise ValueError("they come from a newer release; upgrade ota-testbed")
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise ValueError("they hold NaN or infinity")
        model = build(description["kind"], description["settings"])
        model.load_state_dict(tensors)
        return model, description["summary"]
    except (OSError, KeyError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
        raise DataError(
            f"Cannot use the weights {path}: {error}. Give a file from a run's `weights` folder."
        ) from error


def load_autoencoder(path: Path) -> tuple[Autoencoder, dict[str, Any]]:
    """The model, and the summary of its training."""
    return _load(path, lambda _, settings: Autoencoder(AutoencoderSettings.model_validate(settings)))


def load_channel_model(path: str | PathLike[str]) -> ChannelModel:
    """A channel model that `fit` or `train` stored."""
    return _load(path, lambda kind, settings: ChannelModel(kind, ChannelModelSettings.model_validate(settings)))[0]
