"""USRPs as one receiver, with a timed start and timestamps checked for continuity."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from testbed.captures.capture import to_integers
from testbed.captures.schema import Array
from testbed.radio.frontend import Recorded, StreamFault, Take, require_taken
from testbed.radio.settings import ReceiverSettings
from testbed.radio.usrp.device import START_DELAY_S, UsrpDevice
from testbed.radio.usrp.side import UsrpSide, common_rate, joined_read_back

# A B210's IQ correction needs about this long to settle.
_SETTLE_SAMPLES = 200_000
_CHUNK = 2**16
_TIMEOUT_S = 1.0
_FAULTS = {"overflow": "overflow", "late": "late start", "timeout": "timeout"}


class UsrpReceiver:
    """Several devices must share their time already, and then start on the same sample."""

    # The width on the wire. The digital down-converter adds bits to the converter's own.
    converter_bits = 16

    def __init__(self, devices: list[tuple[UsrpDevice, ReceiverSettings]], sample_rate_hz: float) -> None:
        self._sides = [UsrpSide(device, settings, "rx", sample_rate_hz) for device, settings in devices]
        self.channels = sum(len(side.channels) for side in self._sides)
        self._gains = [each.starting_gains_db for _, each in devices]
        self.finds_gain = devices[0][1].finds_gain
        self._settle = max(
            _SETTLE_SAMPLES if each.settle_samples is None else each.settle_samples for _, each in devices
        )

    @property
    def sample_rate_hz(self) -> float:
        return common_rate(self._sides)

    def gain_range_db(self, center_frequency_hz: float) -> tuple[float, float]:
        ranges = []
        for side in self._sides:
            with side.device.talking():
                side.tune(center_frequency_hz)
                ranges += [side.call("get", "gain_range", channel) for channel in side.channels]
        return max(each.start() for each in ranges), min(each.stop() for each in ranges)

    def set_gain(self, gain_db: float) -> None:
        self._gains = [[gain_db] * len(side.channels) for side in self._sides]

    def record(self, count: int, take: Take) -> Recorded:
        for side, gains in zip(self._sides, self._gains, strict=True):
            with side.device.talking():
                side.tune(take.center_frequency_hz)
                for channel, gain in zip(side.channels, gains, strict=True):
                    side.within(gain, "gain_range", channel, "radio.rx.gain_db")
                    side.call("set", "gain", gain, channel)
                    require_taken(gain, side.call("get", "gain", channel), 1.0, "radio.rx.gain_db", side.device.name)
        rate = self.sample_rate_hz
        with self._sides[0].device.talking():
            # On a whole sample, so that no device rounds it another way.
            start_s = round((self._sides[0].device.now() + START_DELAY_S) * rate) / rate
        with ThreadPoolExecutor(len(self._sides), "usrp-rx") as pool:
            parts = list(pool.map(lambda side: self._record(side, count, start_s, rate), self._sides))
        return Recorded(np.concatenate(parts), joined_read_back(self._sides))

    def _record(self, side: UsrpSide, count: int, start_s: float, rate: float) -> Array:
        types = side.device.uhd.types
        command = types.StreamCMD(types.StreamMode.num_done)
        command.num_samps, command.stream_now, command.time_spec = (
            self._settle + count,
            False,
            types.TimeSpec(start_s),
        )
        integers = np.empty((len(side.channels), self._settle + count, 2), "<i2")
        # UHD writes nothing into a slice of a larger array.
        scratch, metadata, done = np.empty((len(side.channels), _CHUNK), np.complex64), types.RXMetadata(), 0
        with side.device.talking():
            side.streamer.issue_stream_cmd(command)
            while done < command.num_samps:
                received = side.streamer.recv(scratch, metadata, START_DELAY_S + _TIMEOUT_S + _CHUNK / rate)
                # Every error code is truthy, "none" included.
                if metadata.error_code != types.RXMetadataErrorCode.none:
                    fault = _FAULTS.get(metadata.error_code.name, "gap")
                elif not received or abs((metadata.time_spec - command.time_spec).get_real_secs() * rate - done) > 0.5:
                    fault = "gap"
                else:
                    received = min(received, command.num_samps - done)
                    integers[:, done : done + received] = to_integers(scratch[:, :received], self.converter_bits)
                    done += received
                    continue
                # What is still on its way would be the start of the next capture.
                side.streamer.issue_stream_cmd(types.StreamCMD(types.StreamMode.stop_cont))
                while (
                    side.streamer.recv(scratch, metadata, 0.1)
                    or metadata.error_code == types.RXMetadataErrorCode.overflow
                ):
                    pass
                raise StreamFault(fault)
        return integers[:, self._settle :]
