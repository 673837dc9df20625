"""What every receiver is given: a batch of frames after synchronisation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from array_api_compat import array_namespace


class OnDemand:
    """A field that may be given as a function. Most receivers read two fields, and should not pay for the rest."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, grid: Any, owner: type) -> Any:
        if grid is None:
            # To the dataclass, this says that the field has no default.
            raise AttributeError(self._name)
        if callable(value := vars(grid)[self._name]):
            vars(grid)[self._name] = value = value()
        return value

    def __set__(self, grid: Any, value: Any) -> None:
        vars(grid)[self._name] = value


@dataclass(frozen=True, eq=False, repr=False)
class Grid:
    """A batch of frames in the order sent, at unit signal power: values = channel * sent + noise.

    Its symbols are the four training symbols and then the payload. Its subcarriers are the used ones, in order of
    frequency. A torch module gets the fields as tensors on its own device, and a function gets NumPy arrays.
    `grid[frames]` selects frames, and `grid.to(device)` gives tensors there.
    """

    values: Any = OnDemand()
    """[frame, antenna, symbol, subcarrier]: what arrived."""
    known: Any = OnDemand()
    """[frame, stream, symbol, subcarrier]: training symbols and pilots, with 0 at the data places."""
    is_data: Any = OnDemand()
    """[symbol, subcarrier]"""
    noise: Any = OnDemand()
    """[frame, antenna, subcarrier]: the power of the noise in `values`."""
    samples: Any = OnDemand()
    """[frame, antenna, sample]: whole frames on the transmitter's clock, without the carrier offset."""
    channel: Any = OnDemand()
    """[frame, stream, antenna, symbol, subcarrier]: the classical estimate, common phase included."""
    equalised: Any = OnDemand()
    """[frame, stream, symbol, subcarrier]: unbiased symbols. The MMSE estimate is this over 1 + their noise."""
    equalised_noise: Any = OnDemand()
    """The same axes: the power of each symbol's error, finite and positive."""

    def __getitem__(self, frames: Any) -> Self:
        return self._with_each(lambda name: getattr(self, name)[... if name == "is_data" else frames])

    def __len__(self) -> int:
        return len(self.equalised)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """Functions cannot be sent from a DataLoader's workers."""
        return type(self), tuple(getattr(self, each.name) for each in fields(self))

    def __repr__(self) -> str:
        return f"Grid of [frame, antenna, symbol, subcarrier] = {list(self.values.shape)}"

    def map(self, function: Callable[[Any], Any]) -> "Grid":
        """The function of every field."""
        return self._with_each(lambda name: function(getattr(self, name)))

    def to(self, device: Any) -> "Grid":
        import torch

        # Arrays are copied, so that a module that works in place changes nothing for the next receiver.
        return self.map(
            lambda each: torch.tensor(each, device=device) if isinstance(each, np.ndarray) else each.to(device)
        )

    def fields_read(self) -> list[str]:
        return [name for name, value in vars(self).items() if not callable(value)]

    def replace(self, **changes: Any) -> "Grid":
        return type(self)(**vars(self) | changes)

    @staticmethod
    def join(grids: Sequence["Grid"], how: str = "concat") -> "Grid":
        """One batch from several, or with "stack" from single frames."""

        def joined(name: str) -> Any:
            if name == "is_data":
                return grids[0].is_data
            parts = [getattr(grid, name) for grid in grids]
            return getattr(array_namespace(parts[0]), how)(parts)

        return grids[0]._with_each(joined)

    @classmethod
    def _with_each(cls, field: Callable[[str], Any]) -> Self:
        return cls(**{each.name: lambda name=each.name: field(name) for each in fields(cls)})
