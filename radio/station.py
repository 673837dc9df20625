"""The station: the one seam between experiments and radios."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, Protocol

import numpy as np

from testbed.captures.capture import Capture, Readback
from testbed.captures.errors import ConfigError, RadioError
from testbed.captures.request import (
    MOST_BACKOFF_DB,
    CodedFrames,
    FrameFormat,
    RawWaveform,
    Request,
    Sounding,
    UplinkFrame,
    transmit_channels_of,
)
from testbed.captures.schema import Schema
from testbed.radio.frontend import Application, RxFrontEnd, Sending, StreamFault, Take, TxFrontEnd, prepare_all
from testbed.radio.integrity import clipped_shares, find_break
from testbed.radio.interrupts import uninterrupted, unsuspended
from testbed.radio.journal import note
from testbed.radio.rig import open_rig
from testbed.radio.settings import RadioSettings
from testbed.radio.simulator.settings import SimSettings
from testbed.radio.waveform.detection import baseband
from testbed.radio.waveform.framing import period_length, waveform_of
from testbed.radio.waveform.signals import decibels, power
from testbed.radio.waveform.synchronisation import MAX_CLOCK_OFFSET, locate

# Over all channels. A capture of this size takes 256 MB.
MAX_CAPTURE_SAMPLES = 2**26
CLIPPING = "clipping"

# The strongest channel's mean level: OFDM peaks fit above it, with room for the link to grow stronger.
_TARGET_LEVEL_DBFS = -20.0
_USUAL_BACKOFF_DB = FrameFormat().backoff_db
_GAIN_SEARCH_STEPS = 8
# A smaller offset leaves the receiver's DC on the empty centre subcarrier. In cycles a sample.
_HARMLESS_OFFSET = 0.1 / 64
_ADVICE = {
    "link cut": "Check the network between the computers.",
    CLIPPING: 'Lower radio.rx.gain_db, set it to "auto", or add attenuation.',
    "timeout": "Check the radio's cable and power.",
}
_USUAL_ADVICE = (
    "Lower radio.sample_rate_hz, close other programs, or give the radio a USB port or network card of its own."
)


class StationInfo(Schema):
    """All that an experiment may know of a station."""

    transmit_channels: int
    receive_channels: int
    transmits_in_step: bool
    """Whether the transmit channels share one clock."""
    passes_all_subcarriers: bool
    """Whether DC and the band edges are usable, which they are only on an ideal simulator."""
    max_clipped_share: float
    max_mean_dbfs: float = 0.0
    """The highest mean power that it will send."""


class Station(Protocol):
    @property
    def info(self) -> StationInfo: ...

    def measure(self, request: Request) -> Capture:
        """Start transmitting, record one period and a margin, and mute."""

    def prefetch(self, request: Request) -> None:
        """A hint that this very request is to be measured soon, so that a remote station can start on it."""


class RejectedCapture(RadioError):
    """Every try failed. `capture` is the last one, if there is one, and is for diagnosis only."""

    def __init__(self, faults: dict[str, int], capture: Capture | None) -> None:
        counts = ", ".join(f"{kind} ({count})" for kind, count in faults.items())
        super().__init__(f"Every try at a capture failed: {counts}. {_ADVICE.get(list(faults)[-1], _USUAL_ADVICE)}")
        self.faults, self.capture = faults, capture

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.faults, self.capture)


class Aborted(RadioError):
    """`LocalStation.abort` was called."""


def capture_length(request: Request) -> int:
    """Recording starts anywhere in the period, so one more frame is needed to hold each frame whole."""
    period, frame = period_length(request), request.frame
    spare = min(period, frame.radio_length) if isinstance(request, RawWaveform) else frame.radio_length
    return int((period + spare) * (1 + MAX_CLOCK_OFFSET)) + 2 * frame.symbol_length * frame.oversampling


def short_sounding(users: int, **options: Any) -> Sounding:
    return Sounding(users=users, pilot_symbols=users * -(-8 // users), **options)


def share_a_clock(radio: RadioSettings, sim: SimSettings) -> bool:
    """Whether all transmit channels do, real or simulated."""
    return radio.transmits_in_step and not (radio.is_simulated and sim.user_clocks_ppm)


class LocalStation:
    def __init__(self, transmitter: TxFrontEnd, receiver: RxFrontEnd, radio: RadioSettings, sim: SimSettings) -> None:
        self.transmitter, self.receiver, self.radio = transmitter, receiver, radio
        is_offset = sim.clock_offset_ppm or sim.carrier_offset_hz or sim.user_clocks_ppm
        is_ideal = radio.is_simulated and sim.dc_db == "off" and not is_offset
        self.info = StationInfo(
            transmit_channels=transmitter.channels,
            receive_channels=receiver.channels,
            transmits_in_step=share_a_clock(radio, sim),
            passes_all_subcarriers=is_ideal,
            max_clipped_share=radio.max_clipped_share,
        )
        self._retune_ratio: float | None = None
        self._previous: Request | None = None
        self._keying, self._aborted = threading.Lock(), False

    def prefetch(self, request: Request) -> None:
        """Here there is no round trip to save."""

    def abort(self) -> None:
        """From any thread: fall silent now, and fail every measurement until `resume`."""
        with self._keying:
            self._aborted = True
            self.transmitter.stop()

    def resume(self) -> None:
        self._aborted = False

    def measure(self, request: Request) -> Capture:
        users, channels = transmit_channels_of(request), self.transmitter.channels
        if capture_length(request) * max(self.receiver.channels, channels) > MAX_CAPTURE_SAMPLES:
            raise ConfigError(
                f"The capture would exceed {MAX_CAPTURE_SAMPLES} samples. Ask for fewer frames at a time."
            )
        if users > channels:
            raise ConfigError(
                f"The request needs {users} transmit channels, but the station has "
                f"{channels}. List more in radio.tx.channels."
            )
        if isinstance(request, Sounding | UplinkFrame) and request.users > 1 and not self.info.transmits_in_step:
            raise ConfigError(
                "Users who send pilots at the same time need one clock. Use channels of one device "
                'or USRPs with clock_source = "external", or let them send in turn (users=1, first_user=N).'
            )
        if self._retune_ratio is None:
            self._retune_ratio = self._calibrate(self._probe_format(request))
        return self._measure(request, self._retune_ratio)

    def _probe_format(self, request: Request) -> FrameFormat:
        """Oversampled frames are sent for their neighbours' sake, so the probes are no wider and no stronger."""
        frame, backoff_db = request.frame, max(_USUAL_BACKOFF_DB, -self.info.max_mean_dbfs)
        if frame.oversampling > 1:
            backoff_db = max(
                backoff_db, frame.backoff_db - (request.drive_db if isinstance(request, CodedFrames) else 0)
            )
        return FrameFormat(oversampling=frame.oversampling, backoff_db=min(backoff_db, MOST_BACKOFF_DB))

    def _calibrate(self, frame: FrameFormat) -> float:
        """Settle the receive gain, and return the carrier offset to cancel, relative to the frequency."""
        users = self.transmitter.channels if self.info.transmits_in_step else 1
        probe, radio = short_sounding(min(users, 64), frame=frame), self.radio
        if self.receiver.finds_gain:
            self._find_gain(probe)
        if not radio.retune:
            return 0.0
        capture = self._measure(probe, 0.0, allow_clipping=True)
        located = locate(baseband(capture.samples, frame), probe)
        if located is None or abs(located.timing.offset) < _HARMLESS_OFFSET:
            return 0.0
        offset_hz = located.timing.offset * capture.settings.sample_rate_hz / frame.oversampling
        return round(offset_hz) / radio.center_frequency_hz

    def _find_gain(self, probe: Sounding) -> None:
        low, high = self.receiver.gain_range_db(self.radio.center_frequency_hz)
        low, high = np.ceil(low), np.floor(high)
        gain = round(low + (high - low) / 3)
        for _ in range(_GAIN_SEARCH_STEPS):
            self.receiver.set_gain(gain)
            samples = self._measure(probe, 0.0, allow_clipping=True).samples
            level = decibels(power(samples).mean(axis=1).max())
            # A clipped level understates the signal, and one of all zeros says nothing of it.
            step = min(_TARGET_LEVEL_DBFS + _USUAL_BACKOFF_DB - probe.frame.backoff_db - level, 40)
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
                note(None, "capture", fault=error.kind)
                faults[error.kind] += 1
                continue
            shares = clipped_shares(capture.integers, capture.settings.converter_bits)
            fault = CLIPPING if shares.max() > self.radio.max_clipped_share and not allow_clipping else None
            if not fault and not self.radio.is_simulated:
                fault = find_break(capture, flagged, self._previous)
            note(None, "capture", fault=fault, overflow_flagged=flagged, clipped_shares=shares.tolist())
            if not fault:
                self._previous = request
                return capture
            faults[fault] += 1
        raise RejectedCapture(dict(faults), capture)

    @unsuspended()
    def _try(self, request: Request, retune_ratio: float, discarded: dict[str, int]) -> tuple[Capture, bool]:
        waveform, frequency_hz = waveform_of(request), request.center_frequency_hz or self.radio.center_frequency_hz
        frame = request.frame
        take = Take(
            frequency_hz + round(frequency_hz * retune_ratio), request.seed, frame.radio_length, frame.oversampling
        )
        time_utc, sent = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}", []
        prepare_all([self.receiver], take.center_frequency_hz)
        try:
            with self._keying:
                # A waveform of zeros asks for the noise alone, so the transmitter stays off.
                if waveform.any() and not self._aborted:
                    sent = [self.transmitter.start(Sending(request, waveform, frequency_hz))]
            recorded = None if self._aborted else self.receiver.record(capture_length(request), take)
            with self._keying:
                if recorded is None or self._aborted:
                    raise Aborted("The measurement was cut short, because nobody is waiting for it any more.")
                if sent:
                    self.transmitter.confirm()
        finally:
            with uninterrupted(), self._keying:
                self.transmitter.stop()
        settings = Readback(
            sample_rate_hz=self.receiver.sample_rate_hz,
            center_frequency_hz=recorded.settings["center_frequency_hz"],
            retune_hz=take.center_frequency_hz - frequency_hz,
            converter_bits=self.receiver.converter_bits,
            transmitters=sent,
            receiver=recorded.settings,
            weights_sha256=request.weights_sha256,
            discarded=discarded,
            time_utc=None if self.radio.is_simulated else time_utc,
        )
        return Capture(recorded.integers, request, settings), recorded.overflow_flagged


@contextmanager
def open_local_station(
    radio: RadioSettings, sim: SimSettings, seed: int, application: Application
) -> Iterator[LocalStation]:
    with open_rig(radio, sim, seed, application) as (transmitter, receiver):
        yield LocalStation(transmitter, receiver, radio, sim)
