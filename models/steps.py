"""The one way that every trainer takes a step, which a GPU can capture once and then replay as a CUDA graph.

A step is tiny, so launching its kernels one by one takes longer than running them. A graph launches them all at once,
but repeats exactly what it recorded. So a step must read nothing on the host, and all that changes must be a tensor.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from testbed.captures.errors import ConfigError
from testbed.radio.waveform.grid import Grid

Result = TypeVar("Result")
# A float, or in a step that is captured, a tensor of one value.
Number = Any

# These create the optimisers' state and upload the constants, which a capture must not do.
_EAGER_STEPS = 3


class CudaGraphs:
    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)

    @contextmanager
    def eagerly(self) -> Iterator[None]:
        """On the stream that will capture, since autograd ties a weight's gradient to the stream of its first use."""
        usual = torch.cuda.current_stream(self._stream.device)
        self._stream.wait_stream(usual)
        with torch.cuda.stream(self._stream):
            yield
        usual.wait_stream(self._stream)

    def capture(self, work: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        """What replays the work, and the tensors that each replay fills. The work is not done yet."""
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.device(self._stream.device), torch.cuda.graph(graph, stream=self._stream):
                result = work()
        except RuntimeError as error:
            raise ConfigError(
                "A training step cannot be captured as a CUDA graph. One of its parts is a function, reads a tensor "
                f"on the host, or makes one from Python values. Set training.cuda_graphs = false. {error}"
            ) from error
        return graph.replay, result


def graphs_for(device: torch.device, wanted: bool) -> CudaGraphs | None:
    return CudaGraphs(device) if wanted and device.type == "cuda" else None


@dataclass(frozen=True)
class _Captured:
    inputs: list[Any]
    replay: Callable[[], None]
    result: Any


class Step(Generic[Result]):
    """A function of tensors, grids and floats. Each shape, and each value of any other argument, gets its own graph.

    The result holds only until the next call.
    """

    def __init__(self, function: Callable[..., Result], device: torch.device, cuda_graphs: bool) -> None:
        self._function, self._device, self._graphs = function, device, graphs_for(device, cuda_graphs)
        self._calls: Counter[Hashable] = Counter()
        self._captured: dict[Hashable, _Captured] = {}

    def __call__(self, *arguments: Any) -> Result:
        if self._graphs is None:
            return self._function(*arguments)
        self._calls[key := tuple(map(_kind, arguments))] += 1
        if self._calls[key] <= _EAGER_STEPS:
            with self._graphs.eagerly():
                inputs = list(map(self._own_copy, arguments))
                result = self._function(*inputs)
            self._captured[key] = _Captured(inputs, lambda: None, result)
            return result
        inputs = self._captured[key].inputs
        for own, new in zip(inputs, arguments, strict=True):
            _overwrite(own, new)
        if self._calls[key] == _EAGER_STEPS + 1:
            self._captured[key] = _Captured(inputs, *self._graphs.capture(lambda: self._function(*inputs)))
        self._captured[key].replay()
        replayed: Result = self._captured[key].result
        return replayed

    def _own_copy(self, value: Any) -> Any:
        if isinstance(value, Grid):
            return value.map(torch.clone)
        if isinstance(value, float):
            return torch.full((), value, device=self._device)
        return value.clone() if isinstance(value, Tensor) else value


def _kind(value: Any) -> Hashable:
    if isinstance(value, Grid | Tensor):
        return tuple((value.equalised if isinstance(value, Grid) else value).shape)
    return float if isinstance(value, float) else value


def _overwrite(own: Any, new: Any) -> None:
    if isinstance(own, Grid):
        # The eager steps have shown which fields the function reads.
        for name in own.fields_read():
            getattr(own, name).copy_(getattr(new, name))
    elif isinstance(own, Tensor):
        own.fill_(new) if isinstance(new, float) else own.copy_(new)
