"""Devices, seeding and optimiser steps, shared by everything that trains."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor

from testbed.captures.errors import ConfigError, TrainingError
from testbed.radio.waveform.streams import Key, derive_seed

_LEAST_COLLAPSE_BITS = 0.25


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        torch.zeros(1, device=name).cpu()
    except (AssertionError, ImportError, RuntimeError) as error:
        reason = str(error).splitlines()[0]
        raise ConfigError(f'training.device = "{name}" cannot be used ({reason}). Choose "auto" or "cpu".') from error
    return torch.device(name)


@contextmanager
def seeded(*keys: Key) -> Iterator[None]:
    """Make torch's draws depend on the keys alone, and leave the caller's random state as it was."""
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(derive_seed(*keys))
        for gpu in gpus:
            torch.cuda.default_generators[gpu].manual_seed(derive_seed(*keys))
        yield


class DecayingAdam:
    """Adam whose step size falls along a cosine as training progresses from 0 to 1."""

    def __init__(self, parameters: Iterable[Tensor], rate: float, betas: tuple[float, float] = (0.9, 0.999)) -> None:
        self.parameters, self._rate = list(parameters), rate
        fused = all(each.is_floating_point() and (each.is_cpu or each.is_cuda) for each in self.parameters)
        # In a group, since Adam refuses an empty list.
        self.adam = torch.optim.Adam([{"params": self.parameters}], rate, betas, fused=fused)

    def forget_gradients(self) -> None:
        self.adam.zero_grad()

    def find_gradients(self, loss: Tensor) -> None:
        self.forget_gradients()
        if self.parameters:
            loss.backward(inputs=self.parameters)

    def step(self, progress: float) -> None:
        self.adam.param_groups[0]["lr"] = self._rate_at(progress)
        self.adam.step()

    def _rate_at(self, progress: float) -> float:
        return self._rate * (1 + math.cos(math.pi * progress)) / 2

    def momentum_step(self, parameter: Tensor, progress: float) -> Tensor:
        """Where momentum alone will move a parameter in the next step."""
        if not (state := self.adam.state.get(parameter)):
            return torch.zeros_like(parameter)
        first, second = self.adam.param_groups[0]["betas"]
        # Adam takes a complex weight as two real ones.
        sums, squares = (state[key].flatten().view(parameter.real.dtype) for key in ("exp_avg", "exp_avg_sq"))
        mean = first * sums / (1 - first ** (state["step"] + 1))
        size = (squares / (1 - second ** state["step"])).sqrt() + 1e-8
        return torch.as_tensor(-self._rate_at(progress) * mean / size).view(parameter.dtype).view(parameter.shape)

    def state_dict(self) -> dict[str, Tensor]:
        return {
            f"{index}.{key}": value
            for index, state in self.adam.state_dict()["state"].items()
            for key, value in state.items()
        }

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        state: dict[int, dict[str, Tensor]] = {}
        for name, tensor in tensors.items():
            index, key = name.split(".")
            state.setdefault(int(index), {})[key] = tensor
        self.adam.load_state_dict(self.adam.state_dict() | {"state": state})

    def descend(self, loss: Tensor, progress: float) -> None:
        self.find_gradients(loss)
        self.step(progress)


def require_finite(tensors: Iterable[Tensor], what: str) -> None:
    if not torch.stack([tensor.isfinite().all() for tensor in tensors]).all():
        raise TrainingError(
            f"Training diverged: {what} is no longer finite, and was not used. Lower the learning rate."
        )


def bytes_of(tensors: Mapping[str, Tensor]) -> bytes:
    """In the order of their names."""
    return b"".join(
        tensors[name].flatten().cpu().contiguous().view(torch.uint8).numpy().tobytes() for name in sorted(tensors)
    )


def has_collapsed(best_bmi: float, bmi: float) -> bool:
    """Weights may diverge and stay finite."""
    return not bmi > best_bmi - max(best_bmi / 2, _LEAST_COLLAPSE_BITS)


def random_crops(sent: Tensor, received: Tensor, count: int, length: int) -> tuple[Tensor, Tensor]:
    """The same random pieces, [count, length], of two [frame, sample] tensors."""
    frames = torch.randint(len(sent), (count, 1), device=sent.device)
    starts = torch.randint(sent.shape[1] - length + 1, (count, 1), device=sent.device)
    times = starts + torch.arange(length, device=sent.device)
    return sent[frames, times], received[frames, times]
