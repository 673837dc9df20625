"""What every trainer offers to the one loop that owns the station."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from testbed.captures.schema import Array

if TYPE_CHECKING:
    from testbed.models.transceiver.modulator import Modulator
    from testbed.radio.waveform.demodulation import FoundFrames

FRAMES_PER_CAPTURE = 50


@dataclass(frozen=True)
class Proposal:
    """What a trainer would like sent."""

    modulator: "Modulator"
    frames: int = FRAMES_PER_CAPTURE
    exploration_std: float = 0.0
    any_transmitter: bool = False
    """A channel model can also learn from stored captures of another transmitter."""


@dataclass(frozen=True)
class SamplePairs:
    """Time-domain samples as sent and received, each [frame, sample]."""

    sent: Array
    received: Array


class Trainer(Protocol):
    """Each step's randomness follows from its number, so nothing but tensors needs saving."""

    name: str
    steps: int
    gathers: int
    """The first steps, which only add a capture to its data set. A resumed training takes them again."""
    lag: int
    """Steps by which a proposal may come before its update, so that measuring overlaps training."""

    def state(self) -> list[Any]:
        """The modules and optimisers that a checkpoint must hold."""

    def propose(self, step: int) -> Proposal | None:
        """What this step needs measured, or None. Asked again after a resume, it gives the same."""

    def update(self, step: int, found: "FoundFrames | None") -> dict[str, float]:
        """Learn from the measurement, and return figures for the training curves."""
