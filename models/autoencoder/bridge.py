"""Torch modules as functions of NumPy arrays, and the other way round."""

import copy
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from testbed.models.decoding.idd import GridReceiver, gives_likelihoods, takes_priors
from testbed.models.transceiver.modulator import takes_backoff
from testbed.models.transceiver.receivers import SymbolReceiver
from testbed.radio.waveform.grid import Grid

Function = Callable[..., Any]


def device_of(module: nn.Module) -> torch.device:
    return next(itertools.chain(module.parameters(), module.buffers(), [torch.empty(0)])).device


def copy_of(*parts: Any) -> list[Any]:
    """Copies of the modules among these, which share what the originals share."""
    modules = [part for part in parts if isinstance(part, nn.Module)]
    # A module may hold a tensor that was computed from its weights, and torch refuses to copy those.
    computed = {
        id(value): value.detach()
        for module in modules
        for layer in module.modules()
        for value in vars(layer).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    return [copy.deepcopy(part, computed) if isinstance(part, nn.Module) else part for part in parts]


def _converted(function: Function, inward: Function, outward: Function) -> Function:
    def call(*arguments: Any, **named: Any) -> Any:
        given = [each.map(inward) if isinstance(each, Grid) else inward(each) for each in arguments]
        with torch.no_grad():
            return outward(function(*given, **{name: inward(each) for name, each in named.items()}))

    return call


def _to_array(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)


def _bridged(part: Any, inward: Function, outward: Function) -> GridReceiver:
    if gives_likelihoods(part):
        return SymbolReceiver(_converted(part.label_log_likelihoods, inward, outward))
    call = _converted(part, inward, outward)
    if takes_backoff(part):
        return lambda frames, backoff_db: call(frames, backoff_db=backoff_db)
    return (lambda grid, priors: call(grid, priors=priors)) if takes_priors(part) else (lambda given: call(given))


def on_arrays(part: Any) -> Any:
    """A module, which is put into evaluation mode, as a function. Anything else stays as it is."""
    if not isinstance(part, nn.Module):
        return part
    device = device_of(part.eval())
    return _bridged(part, lambda array: torch.tensor(np.asarray(array, order="C"), device=device), _to_array)


def on_tensors(part: Any, device: torch.device) -> Any:
    """A function as one of tensors, through which no gradient passes. Anything else stays as it is."""
    if part is None or isinstance(part, nn.Module):
        return part
    return _bridged(
        part, lambda tensor: np.array(_to_array(tensor)), lambda array: torch.as_tensor(array, device=device)
    )
