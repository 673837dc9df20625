"""The two protocols that every radio implements, simulated or real."""

from dataclasses import dataclass
from typing import Any, Protocol

from testbed.captures.schema import Array


@dataclass(frozen=True)
class Take:
    """What a receiver is told about one recording. Real air needs only the frequency."""

    center_frequency_hz: float
    seed: int = 0
    frame_length: int = 2800


class Transmitter(Protocol):
    channels: int
    sample_rate_hz: float

    def start(self, waveform: Array, center_frequency_hz: float, gain_backoff_db: float) -> dict[str, Any]:
        """Repeat [channel, sample] until stopped. Returns the settings as read back."""

    def stop(self) -> None:
        """Fall silent. Safe to call at any time."""

    def close(self) -> None: ...


class Receiver(Protocol):
    channels: int
    sample_rate_hz: float
    converter_bits: int

    def record(self, count: int, take: Take) -> tuple[Array, dict[str, Any]]:
        """Fresh, contiguous integers [channel, sample, (I, Q)], and the settings as read back."""

    def close(self) -> None: ...
