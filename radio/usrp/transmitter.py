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
from testbed.radio.settings import TransmitterSettings
from testbed.radio.usrp.device import START_DELAY_S, UsrpDevice
from testbed.radio.usrp.side import UsrpSide, common_rate, joined_read_back

# Long enough that the thread seldom needs the interpreter, short enough to stop promptly.
_CHUNK = 2**16
_SEND_TIMEOUT_S = 0.2


class UsrpTransmitter:
    """Several devices must share their time already, and then start on the same sample."""

    def __init__(self, devices: list[tuple[UsrpDevice, TransmitterSettings]], sample_rate_hz: float) -> None:
        self._sides = [UsrpSide(device, settings, "tx", sample_rate_hz) for device, settings in devices]
        self._configured = [settings.by_channel(settings.gain_db) for _, settings in devices]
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
                    limits = side.call("get", "gain_range", channel)
                wanted = transmit_gain(gain, backoff_db, limits.start(), limits.stop(), limits.step(), side.device.name)
                gains.append((side, channel, wanted))
        return gains

    def start(self, sending: Sending) -> dict[str, Any]:
        for side in self._sides:
            with side.device.talking():
                side.tune(sending.center_frequency_hz)
                _had_a_break(side)
        for side, channel, gain in self._gains(sending.request.gain_backoff_db):
            with side.device.talking():
                side.call("set", "gain", gain, channel)
                require_not_above(gain, side.call("get", "gain", channel), side.device.name)
        settings = joined_read_back(self._sides)

        # Extended past its end, so that a chunk from any position is one slice.
        waveform = sending.waveform(self.channels)
        period = waveform.shape[1]
        looped = np.tile(waveform, 1 + math.ceil(_CHUNK / period))[:, : period + _CHUNK]
        parts = np.split(looped, np.cumsum([len(side.channels) for side in self._sides])[:-1])
        with self._sides[0].device.talking():
            start_s = self._sides[0].device.now() + START_DELAY_S
        self._stopping.clear()
        pool = ThreadPoolExecutor(len(self._sides), "usrp-tx")
        for side, part in zip(self._sides, parts, strict=True):
            self._streams.append(pool.submit(self._stream, side, part, period, start_s))
        pool.shutdown(wait=False)
        time.sleep(START_DELAY_S)
        return settings

    def _stream(self, side: UsrpSide, looped: Array, period: int, start_s: float) -> None:
        types, position = side.device.uhd.types, 0
        metadata = types.TXMetadata()
        metadata.time_spec = types.TimeSpec(start_s)
        # Setting the time does not set this flag.
        metadata.has_time_spec = metadata.start_of_burst = True
        with side.device.talking():
            # If the main thread has ended, nobody is left to stop this one.
            while not self._stopping.is_set() and threading.main_thread().is_alive():
                # UHD sends other types, and strided arrays, as garbage.
                chunk = np.ascontiguousarray(looped[:, position : position + _CHUNK], np.complex64)
                if sent := side.streamer.send(chunk, metadata, _SEND_TIMEOUT_S):
                    position = (position + sent) % period
                    metadata.has_time_spec = metadata.start_of_burst = False
            metadata = types.TXMetadata()
            metadata.end_of_burst = True
            side.streamer.send(np.zeros((len(looped), 1), np.complex64), metadata, _SEND_TIMEOUT_S)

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
        # Every device gets its turn, even if another has been unplugged.
        with ExitStack() as steps:
            for stream in streams:
                steps.callback(stream.exception)
            for side in self._sides:
                steps.callback(side.device.ensure_silent)


def _had_a_break(side: UsrpSide) -> str | None:
    """Empty the device's queue of messages, and name a fault among them."""
    types, kind = side.device.uhd.types, None
    message = types.TXAsyncMetadata()
    # The form without a message argument would hold the interpreter's lock.
    while side.streamer.recv_async_msg(message, 0.0):
        if message.event_code != types.TXMetadataEventCode.burst_ack:
            kind = "late start" if message.event_code == types.TXMetadataEventCode.time_error else "underflow"
    return kind
