"""The two protocols that every radio implements, simulated or real, and what all drivers share."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from testbed.captures.errors import ConfigError, RadioError
from testbed.captures.request import Request
from testbed.captures.schema import Array


class StreamFault(RadioError):
    """Samples were lost or late. The device still works, so the measurement can be tried again."""

    def __init__(self, kind: str) -> None:
        super().__init__(f"The radio reported: {kind}.")
        self.kind = kind


@dataclass(frozen=True)
class Sending:
    """What a transmitter is told. One on another computer gets the request, and makes the samples itself."""

    request: Request
    samples: Array
    """[channel, sample] of the whole request."""
    center_frequency_hz: float
    first_channel: int = 0
    """Where this transmitter's own channels begin among them."""

    def waveform(self, channels: int) -> Array:
        """This transmitter's [channel, sample], with zeros where the request has nothing for it."""
        own = self.samples[self.first_channel : self.first_channel + channels]
        return own if len(own) == channels else np.pad(own, [(0, channels - len(own)), (0, 0)])


@dataclass(frozen=True)
class Take:
    """What a receiver is told about one recording. Real air needs only the frequency."""

    center_frequency_hz: float
    seed: int = 0
    frame_length: int = 2800
    oversampling: int = 1


@dataclass(frozen=True)
class Recorded:
    integers: Array
    """[channel, sample, (I, Q)]"""
    settings: dict[str, Any]
    """As read back."""
    overflow_flagged: bool = False
    """The device dropped samples, but perhaps only after these."""


class TxFrontEnd(Protocol):
    @property
    def channels(self) -> int: ...

    @property
    def sample_rate_hz(self) -> float: ...

    def start(self, sending: Sending) -> dict[str, Any]:
        """Repeat the waveform until stopped. Returns the settings as read back."""

    def confirm(self) -> None:
        """Raise `StreamFault` if the transmission has had a break."""

    def stop(self) -> None:
        """Fall silent. Safe to call at any time."""


class RxFrontEnd(Protocol):
    @property
    def channels(self) -> int: ...

    @property
    def sample_rate_hz(self) -> float: ...

    @property
    def converter_bits(self) -> int: ...

    @property
    def finds_gain(self) -> bool:
        """Whether its gain is left to the station."""

    def gain_range_db(self, center_frequency_hz: float) -> tuple[float, float]: ...

    def set_gain(self, gain_db: float) -> None:
        """Replace the configured gain of all channels."""

    def record(self, count: int, take: Take) -> Recorded:
        """Fresh, contiguous samples, or `StreamFault`."""


@runtime_checkable
class LocallyTuned(Protocol):
    """A front end whose driver runs in this process. UHD holds the GIL while it tunes, which would starve a stream."""

    def prepare(self, center_frequency_hz: float) -> None:
        """Make the slow settings for the next `start` or `record` now."""


def prepare_all(front_ends: Iterable[TxFrontEnd | RxFrontEnd], center_frequency_hz: float) -> None:
    """Tune them before anything is streamed."""
    for front_end in front_ends:
        if isinstance(front_end, LocallyTuned):
            front_end.prepare(center_frequency_hz)


class LearnedChannel(Protocol):
    @property
    def moves(self) -> bool:
        """Whether the channel runs on from each frame into the next."""

    def sample_at_unit_gain(self, sent: Array, seed: int) -> Array:
        """What is received for [frame, sample], with a mean gain of 1."""


class Application(Protocol):
    """What radios need from the layers above them."""

    def learned_channel(self, path: str) -> LearnedChannel: ...

    def remote_transmitter(self, address: str) -> TxFrontEnd: ...

    def remote_receiver(self, address: str) -> RxFrontEnd: ...


def require_within(value: float, low: float, high: float, setting: str, device: str) -> None:
    if not low <= value <= high:
        raise ConfigError(
            f"{setting} = {value:g} is outside the range of {device}, {low:g} to {high:g}. Choose a value within it."
        )


def require_taken(asked: float, read: float, tolerance: float, setting: str, device: str) -> None:
    if abs(read - asked) > tolerance:
        raise RadioError(
            f"{device} was set to {setting} = {asked:g}, but reports {read:g}. Choose a value that it can take."
        )


def transmit_gain(configured_db: float, backoff_db: float, low: float, high: float, step: float, device: str) -> float:
    """The gain to set, rounded down to the device's step, since the device itself may round up."""
    require_within(configured_db, low, high, "radio.tx.gain_db", device)
    require_within(
        configured_db - backoff_db,
        low,
        high,
        f"radio.tx.gain_db less a back-off of {backoff_db:.3g} dB",
        device,
    )
    wanted = configured_db - backoff_db
    return low + math.floor((wanted - low) / step + 1e-9) * step if step else wanted


def require_not_above(asked_db: float, read_db: float, device: str) -> None:
    if not asked_db - 1 <= read_db <= asked_db + 1e-6:
        raise RadioError(
            f"{device} was set to a transmit gain of {asked_db:g} dB, but reports {read_db:g} dB, so it was silenced."
        )
