"""The station: the one seam between experiments and radios."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

import numpy as np

from testbed.captures.capture import Capture, Readback
from testbed.captures.errors import ConfigError
from testbed.captures.request import RawWaveform, Request
from testbed.radio.frontend import Receiver, Take, Transmitter
from testbed.radio.settings import RadioSettings
from testbed.radio.simulator.air import Air
from testbed.radio.simulator.frontends import SimReceiver, SimTransmitter
from testbed.radio.simulator.settings import SimSettings
from testbed.radio.waveform.framing import period_length, waveform_of
from testbed.radio.waveform.synchronisation import MAX_CLOCK_OFFSET

# Over all channels. A capture of this size takes 256 MB.
MAX_CAPTURE_SAMPLES = 2**26


class Station(Protocol):
    @property
    def transmit_channels(self) -> int: ...

    def measure(self, request: Request) -> Capture:
        """Start transmitting, record one period and a margin, and mute."""


def capture_length(request: Request) -> int:
    """Recording starts anywhere in the period, so one more frame is needed to hold each frame whole."""
    period = period_length(request)
    spare = min(period, request.frame.length) if isinstance(request, RawWaveform) else request.frame.length
    return int((period + spare) * (1 + MAX_CLOCK_OFFSET)) + 2 * request.frame.symbol_length


class LocalStation:
    def __init__(self, transmitter: Transmitter, receiver: Receiver, center_frequency_hz: float) -> None:
        self._transmitter, self._receiver, self._center_frequency_hz = transmitter, receiver, center_frequency_hz

    @property
    def transmit_channels(self) -> int:
        return self._transmitter.channels

    def measure(self, request: Request) -> Capture:
        count = capture_length(request)
        if count * max(self._receiver.channels, self.transmit_channels) > MAX_CAPTURE_SAMPLES:
            raise ConfigError(f"The capture would exceed {MAX_CAPTURE_SAMPLES} samples. Ask for fewer frames at a time.")
        waveform = waveform_of(request)
        if (unused := self.transmit_channels - len(waveform)) < 0:
            raise ConfigError(
                f"The request needs {len(waveform)} transmit channels, but the station has "
                f"{self.transmit_channels}. List more in radio.tx.channels."
            )
        frequency_hz = request.center_frequency_hz or self._center_frequency_hz
        try:
            sent = self._transmitter.start(np.pad(waveform, [(0, unused), (0, 0)]), frequency_hz, request.gain_backoff_db)
            integers, heard = self._receiver.record(count, Take(frequency_hz, request.seed, request.frame.length))
        finally:
            self._transmitter.stop()
        settings = Readback(
            sample_rate_hz=self._receiver.sample_rate_hz,
            center_frequency_hz=frequency_hz,
            converter_bits=self._receiver.converter_bits,
            transmitters=[sent],
            receiver=heard,
        )
        return Capture(integers, request, settings)


@contextmanager
def open_local_station(radio: RadioSettings, sim: SimSettings, seed: int) -> Iterator[Station]:
    air = Air(sim, radio.sample_rate_hz, (len(radio.rx.channels or [0]), len(radio.tx.channels or [0])), seed)
    transmitter = SimTransmitter(air)
    yield LocalStation(transmitter, SimReceiver(air, transmitter, radio.rx.gain_db or 0), radio.center_frequency_hz)
