"""USRPs as one transmitter. They have no cyclic buffer, so a thread for each streams the waveform."""

import math
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

import numpy as np

from testbed.captures.schema import Array
from testbed.radio.frontend import Sending, StreamFault, require_not_above, transmit_gain
from testbed.radio.journal import note
from testbed.radio.settings import TransmitterSettings
from testbed.radio.usrp.device import START_DELAY_S
from testbed.radio.usrp.side import UsrpSide, common_rate, joined_read_back

# Long enough that the thread seldom needs the interpreter, short enough to stop promptly.
_CHUNK = 2**16
_SEND_TIMEOUT_S = 0.2
# How long after the queue must have run empty its acknowledgement is still awaited. A late burst gets none.
_ACK_GRACE_S = 0.5


class UsrpTransmitter:
    """Several devices must share their time already, and then start on the same sample."""

    def __init__(self, sides: list[UsrpSide], settings: list[TransmitterSettings]) -> None:
        self._sides, self._configured = sides, [each.by_channel(each.gain_db) for each in settings]
        self.channels = sum(len(side.channels) for side in self._sides)
        self._stopping, self._streams = threading.Event(), list[Future[None]]()
        self._gains(0.0)

    @property
    def sample_rate_hz(self) -> float:
        return common_rate(self._sides)

    def _gains(self, backoff_db: float) -> list[tuple[UsrpSide, int, float]]:
        gains = []
        for side, configured in zip(self._sides, self._configured, strict=True):
            for channel, gain in zip(side.channels, configured, strict=True):
                with side.device.talking():
                    limits = side.get("gain_range", channel)
                wanted = transmit_gain(gain, backoff_db, limits.start(), limits.stop(), limits.step(), side.device.name)
                gains.append((side, channel, wanted))
        return gains

    def prepare(self, center_frequency_hz: float) -> None:
        for side in self._sides:
            with side.device.talking():
                side.tune(center_frequency_hz)

    def start(self, sending: Sending) -> dict[str, Any]:
        self.prepare(sending.center_frequency_hz)
        for side in self._sides:
            with side.device.talking():
                _had_a_break(side)
        for side, channel, gain in self._gains(sending.request.gain_backoff_db):
            require_not_above(gain, side.apply("gain", gain, channel), side.device.name)
        settings = joined_read_back(self._sides)

        # Extended past its end, so that a chunk from any position is one slice.
        waveform = sending.waveform(self.channels)
        period = waveform.shape[1]
        looped = np.tile(waveform, 1 + math.ceil(_CHUNK / period))[:, : period + _CHUNK]
        parts = np.split(looped, np.cumsum([len(side.channels) for side in self._sides])[:-1])
        rate = self.sample_rate_hz
        with self._sides[0].device.talking():
            start_s = self._sides[0].device.now() + START_DELAY_S
        self._stopping.clear()
        pool = ThreadPoolExecutor(len(self._sides), "usrp-tx")
        for side, part in zip(self._sides, parts, strict=True):
            self._streams.append(pool.submit(self._stream, side, part, period, start_s, rate))
        pool.shutdown(wait=False)
        time.sleep(START_DELAY_S)
        return settings

    def _stream(self, side: UsrpSide, looped: Array, period: int, start_s: float, rate: float) -> None:
        types, position = side.device.uhd.types, 0
        metadata = types.TXMetadata()
        metadata.time_spec = types.TimeSpec(start_s)
        # Setting the time does not set this flag.
        metadata.has_time_spec = metadata.start_of_burst = True
        # UHD sends other types, and strided arrays, as garbage. A spare channel's row stays zero.
        chunk = np.zeros((len(side.streamed), _CHUNK), np.complex64)
        drained_at = time.monotonic() + START_DELAY_S
        note(side.device.address, "tx burst", start_s=start_s, period=period)
        with side.device.talking():
            # If the main thread has ended, nobody is left to stop this one.
            while not self._stopping.is_set() and threading.main_thread().is_alive():
                chunk[: len(looped)] = looped[:, position : position + _CHUNK]
                if sent := side.streamer.send(chunk, metadata, _SEND_TIMEOUT_S):
                    position, drained_at = (position + sent) % period, max(drained_at, time.monotonic()) + sent / rate
                    metadata.has_time_spec = metadata.start_of_burst = False
            _end_burst(side, max(drained_at, time.monotonic()) + _ACK_GRACE_S)

    def confirm(self) -> None:
        for side, stream in zip(self._sides, self._streams, strict=False):
            if stream.done():
                stream.result()
            with side.device.talking():
                if kind := _had_a_break(side):
                    raise StreamFault(kind)

    def stop(self) -> None:
        self._stopping.set()
        streams, self._streams = self._streams, []
        # The gains fall first. Every device gets its turn, even if another has been unplugged.
        with ExitStack() as steps:
            for stream in streams:
                steps.callback(stream.exception)
            for side in self._sides:
                steps.callback(side.device.ensure_silent)


def _end_burst(side: UsrpSide, deadline: float) -> None:
    """Returns when the device's queue is empty, since the next burst would be late and this one go out at its gain."""
    metadata, last = side.device.uhd.types.TXMetadata(), np.zeros((len(side.streamed), 1), np.complex64)
    metadata.end_of_burst = True
    while not side.streamer.send(last, metadata, _SEND_TIMEOUT_S) and time.monotonic() < deadline:
        pass
    awaited = len(side.streamed)
    while awaited and (left_s := deadline - time.monotonic()) > 0:
        awaited -= _next_event(side, left_s) == "burst_ack"
    note(side.device.address, "tx burst ended", unacknowledged_channels=awaited)


def _next_event(side: UsrpSide, timeout_s: float) -> str | None:
    message = side.device.uhd.types.TXAsyncMetadata()
    # The form without a message argument would hold the interpreter's lock.
    if not side.streamer.recv_async_msg(message, timeout_s):
        return None
    note(side.device.address, "tx event", event_code=message.event_code.name, channel=message.channel)
    return str(message.event_code.name)


def _had_a_break(side: UsrpSide) -> str | None:
    """Empty the device's queue of messages, and name a fault among them."""
    faults = set(iter(lambda: _next_event(side, 0.0), None)) - {"burst_ack"}
    return ("late start" if "time_error" in faults else "underflow") if faults else None
