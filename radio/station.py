"""The station: the one seam between experiments and radios."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Protocol

import numpy as np

from testbed.captures.capture import Capture, Readback
from testbed.captures.errors import ConfigError, RadioError
from testbed.captures.request import RawWaveform, Request, Sounding
from testbed.radio.frontend import Receiver, StreamFault, Take, Transmitter
from testbed.radio.integrity import clipped_shares, find_break
from testbed.radio.interrupts import uninterrupted
from testbed.radio.rig import open_rig
from testbed.radio.settings import RadioSettings
from testbed.radio.simulator.settings import SimSettings
from testbed.radio.waveform.detection import without_dc
from testbed.radio.waveform.framing import period_length, waveform_of
from testbed.radio.waveform.signals import decibels, power
from testbed.radio.waveform.synchronisation import MAX_CLOCK_OFFSET, locate

# Over all channels. A capture of this size takes 256 MB.
MAX_CAPTURE_SAMPLES = 2**26
CLIPPING = "clipping"

# The strongest channel's mean level: OFDM peaks fit above it, with room for the link to grow stronger.
_TARGET_LEVEL_DBFS = -20.0
_GAIN_SEARCH_STEPS = 8
# A smaller offset leaves the receiver's DC on the empty centre subcarrier. In cycles a sample.
_HARMLESS_OFFSET = 0.1 / 64
_ADVICE = {
    CLIPPING: 'Lower radio.rx.gain_db, set it to "auto", or add attenuation.',
    "timeout": "Check the radio's cable and power.",
}
_USUAL_ADVICE = (
    "Lower radio.sample_rate_hz, close other programs, or give the radio a USB port or network card of its own."
)


class Station(Protocol):
    @property
    def transmit_channels(self) -> int: ...

    def measure(self, request: Request) -> Capture:
        """Start transmitting, record one period and a margin, and mute."""


class RejectedCapture(RadioError):
    """Every try failed. `capture` is the last one, if there is one, and is for diagnosis only."""

    def __init__(self, faults: dict[str, int], capture: Capture | None) -> None:
        counts = ", ".join(f"{kind} ({count})" for kind, count in faults.items())
        super().__init__(f"Every try at a capture failed: {counts}. {_ADVICE.get(list(faults)[-1], _USUAL_ADVICE)}")
        self.faults, self.capture = faults, capture


def capture_length(request: Request) -> int:
    """Recording starts anywhere in the period, so one more frame is needed to hold each frame whole."""
    period = period_length(request)
    spare = min(period, request.frame.length) if isinstance(request, RawWaveform) else request.frame.length
    return int((period + spare) * (1 + MAX_CLOCK_OFFSET)) + 2 * request.frame.symbol_length


def short_sounding(users: int, **options: Any) -> Sounding:
    return Sounding(users=users, pilot_symbols=users * -(-8 // users), **options)


@dataclass
class LocalStation:
    transmitter: Transmitter
    receiver: Receiver
    radio: RadioSettings
    _retune_ratio: float | None = None
    _previous: Request | None = None

    @property
    def transmit_channels(self) -> int:
        return self.transmitter.channels

    def measure(self, request: Request) -> Capture:
        if capture_length(request) * max(self.receiver.channels, self.transmit_channels) > MAX_CAPTURE_SAMPLES:
            raise ConfigError(
                f"The capture would exceed {MAX_CAPTURE_SAMPLES} samples. Ask for fewer frames at a time."
            )
        users = (
            request.users
            if isinstance(request, Sounding)
            else len(request.samples)
            if isinstance(request, RawWaveform)
            else 1
        )
        if users > self.transmit_channels:
            raise ConfigError(
                f"The request needs {users} transmit channels, but the station has {self.transmit_channels}. "
                "List more in radio.tx.channels."
            )
        if isinstance(request, Sounding) and users > 1 and not self.radio.transmits_in_step:
            raise ConfigError(
                "Users who send pilots at the same time need one clock. Use channels of one device, "
                'or USRPs with clock_source = "external".'
            )
        if self._retune_ratio is None:
            self._retune_ratio = self._calibrate()
        return self._measure(request, self._retune_ratio)

    def _calibrate(self) -> float:
        """Settle the receive gain, and return the carrier offset to cancel, relative to the frequency."""
        users = self.transmit_channels if self.radio.transmits_in_step else 1
        probe, radio = short_sounding(min(users, 64)), self.radio
        if radio.receivers[0].finds_gain:
            self._find_gain(probe)
        if not radio.retune:
            return 0.0
        capture = self._measure(probe, 0.0, allow_clipping=True)
        located = locate(without_dc(capture.samples), probe)
        if located is None or abs(located.timing.offset) < _HARMLESS_OFFSET:
            return 0.0
        return round(located.timing.offset * capture.settings.sample_rate_hz) / radio.center_frequency_hz

    def _find_gain(self, probe: Sounding) -> None:
        low, high = self.receiver.gain_range_db(self.radio.center_frequency_hz)
        low, high = np.ceil(low), np.floor(high)
        gain = round(low + (high - low) / 3)
        for _ in range(_GAIN_SEARCH_STEPS):
            self.receiver.set_gain(gain)
            samples = self._measure(probe, 0.0, allow_clipping=True).samples
            level = decibels(power(samples).mean(axis=1).max())
            # A clipped level understates the signal, and one of all zeros says nothing of it.
            step = min(_TARGET_LEVEL_DBFS - level, 40)
            gain, earlier = round(np.clip(gain + step, low, high)), gain
            if abs(gain - earlier) <= 1:
                break
        self.receiver.set_gain(gain)

    def _measure(self, request: Request, retune_ratio: float, allow_clipping: bool = False) -> Capture:
        faults: Counter[str] = Counter()
        capture = None
        # The simulator would only give the same capture again.
        for _ in range(1 if self.radio.is_simulated else 1 + self.radio.retries):
            try:
                capture, flagged = self._try(request, retune_ratio, dict(faults))
            except StreamFault as error:
                faults[error.kind] += 1
                continue
            shares = clipped_shares(capture.integers, capture.settings.converter_bits)
            fault = CLIPPING if shares.max() > self.radio.max_clipped_share and not allow_clipping else None
            if not fault and not self.radio.is_simulated:
                fault = find_break(capture, flagged, self._previous)
            if not fault:
                self._previous = request
                return capture
            faults[fault] += 1
        raise RejectedCapture(dict(faults), capture)

    def _try(self, request: Request, retune_ratio: float, discarded: dict[str, int]) -> tuple[Capture, bool]:
        waveform, frequency_hz = (
            waveform_of(request),
            request.center_frequency_hz or self.radio.center_frequency_hz,
        )
        waveform = np.pad(waveform, [(0, self.transmit_channels - len(waveform)), (0, 0)])
        take = Take(frequency_hz + round(frequency_hz * retune_ratio), request.seed, request.frame.length)
        time_utc, sent = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}", []
        try:
            # A waveform of zeros asks for the noise alone, so the transmitter stays off.
            if waveform.any():
                sent = [self.transmitter.start(waveform, frequency_hz, request.gain_backoff_db)]
            recorded = self.receiver.record(capture_length(request), take)
            if sent:
                self.transmitter.confirm()
        finally:
            with uninterrupted():
                self.transmitter.stop()
        settings = Readback(
            sample_rate_hz=self.receiver.sample_rate_hz,
            center_frequency_hz=recorded.settings["center_frequency_hz"],
            retune_hz=take.center_frequency_hz - frequency_hz,
            converter_bits=self.receiver.converter_bits,
            transmitters=sent,
            receiver=recorded.settings,
            discarded=discarded,
            time_utc=None if self.radio.is_simulated else time_utc,
        )
        return Capture(recorded.integers, request, settings), recorded.overflow_flagged


@contextmanager
def open_local_station(radio: RadioSettings, sim: SimSettings, seed: int) -> Iterator[Station]:
    with open_rig(radio, sim, seed) as (transmitter, receiver):
        yield LocalStation(transmitter, receiver, radio)
