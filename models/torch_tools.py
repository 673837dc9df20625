"""Devices, seeding and optimiser steps, shared by everything that trains."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from testbed.captures.errors import ConfigError, TrainingError
from testbed.radio.waveform.streams import Key, derive_seed

_LEAST_COLLAPSE_BITS = 0.25


_chosen_gpus: set[int] = set()


def choose_device(name: str) -> torch.device:
    name = name if name != "auto" else "cuda" if torch.cuda.is_available() else "cpu"
    try:
        (probe := torch.zeros(1, device=name)).cpu()
    except (AssertionError, ImportError, RuntimeError) as error:
        reason = str(error).splitlines()[0]
        raise ConfigError(f'training.device = "{name}" cannot be used ({reason}). Choose "auto" or "cpu".') from error
    if probe.is_cuda:
        _chosen_gpus.add(probe.get_device())
    return probe.device


@contextmanager
def seeded(*keys: Key) -> Iterator[None]:
    """Make torch's draws depend on the keys alone, and leave the caller's random state as it was.

    A generator's state lives on the host, so this does not wait for a GPU.
    """
    gpus = _chosen_gpus or ({torch.cuda.current_device()} if torch.cuda.is_initialized() else set())
    generators = [torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in gpus)]
    states, seed = [each.get_state() for each in generators], derive_seed(*keys)
    try:
        for each in generators:
            each.manual_seed(seed)
        yield
    finally:
        for each, state in zip(generators, states, strict=True):
            each.set_state(state)


def starting_at_zero(layer: nn.Module) -> nn.Module:
    """A last layer that corrects something, and at first changes nothing."""
    for weights in layer.parameters():
        nn.init.zeros_(weights)
    return layer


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

    def step(self, progress: float | Tensor) -> None:
        group = self.adam.param_groups[0]
        group["lr"] = self._rate_at(progress)
        if isinstance(progress, Tensor) and progress.is_cuda:
            # The fused form counts its steps on the GPU anyway, and warns if it is told so outside a capture.
            group["capturable"] = not group["fused"] or torch.cuda.is_current_stream_capturing()
            for state in self.adam.state.values():
                state["step"] = state["step"].to(progress.device)
        self.adam.step()

    def _rate_at(self, progress: Any) -> Any:
        cos: Any = torch.cos if isinstance(progress, Tensor) else math.cos
        return self._rate * (1 + cos(math.pi * progress)) / 2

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

    def descend(self, loss: Tensor, progress: float | Tensor) -> None:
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
