"""What every trainer offers to the one loop that owns the station."""

from dataclasses import dataclass
from typing import Any, Protocol

from testbed.captures.schema import Array

FRAMES_PER_CAPTURE = 50


@dataclass(frozen=True)
class Proposal:
    """What a trainer would like sent."""

    constellation: Array
    frames: int
    exploration_std: float = 0.0
    snr_offset_db: float = 0.0
    """Relative to the training SNR."""
    time_domain: bool = False
    """Ask for `SamplePairs` at the link's own SNR, not for `Blocks`."""


@dataclass(frozen=True)
class Blocks:
    """Codewords as sent and received, each [block, symbol], and the points [label] that they were sent with."""

    constellation: Array
    labels: Array
    sent: Array
    symbols: Array
    noise: Array


@dataclass(frozen=True)
class SamplePairs:
    """Time-domain samples as sent and received, each [frame, sample]."""

    sent: Array
    received: Array


class Trainer(Protocol):
    """Each step's randomness follows from its number, so nothing but tensors needs saving."""

    name: str
    steps: int
    lag: int
    """Steps by which a proposal may come before its update, so that measuring overlaps training."""

    def state(self) -> list[Any]:
        """The modules and optimisers that a checkpoint must hold."""

    def propose(self, step: int) -> Proposal | None:
        """What this step needs measured, or None."""

    def update(self, step: int, data: Any) -> dict[str, float]:
        """Learn from the measurement, and return figures for the training curves."""
