"""USRPs as one receiver, with a timed start and timestamps checked for continuity."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from testbed.captures.capture import to_integers
from testbed.captures.schema import Array
from testbed.radio.frontend import Recorded, StreamFault, Take, require_taken
from testbed.radio.journal import note
from testbed.radio.settings import ReceiverSettings
from testbed.radio.usrp.device import START_DELAY_S
from testbed.radio.usrp.side import UsrpSide, common_rate, joined_read_back

# A B210's IQ correction needs about this long to settle.
_SETTLE_SAMPLES = 200_000
_CHUNK = 2**16
# A B2xx or an N210 stamps its down-converter's first output, up to some tens of samples after the commanded time.
_MAX_STAMP_DELAY = 512
_TIMEOUT_S = 1.0
_FAULTS = {"overflow": "overflow", "late": "late start", "timeout": "timeout"}


class UsrpReceiver:
    """Several devices must share their time already, and then start on the same sample."""

    # The width on the wire. The digital down-converter adds bits to the converter's own.
    converter_bits = 16

    def __init__(self, sides: list[UsrpSide], settings: list[ReceiverSettings]) -> None:
        self._sides, self.channels = sides, sum(len(side.channels) for side in sides)
        self._gains, self.finds_gain = [each.starting_gains_db for each in settings], settings[0].finds_gain
        self._prepared: tuple[float, list[list[float]]] | None = None
        self._settle = max(_SETTLE_SAMPLES if each.settle_samples is None else each.settle_samples for each in settings)

    @property
    def sample_rate_hz(self) -> float:
        return common_rate(self._sides)

    def gain_range_db(self, center_frequency_hz: float) -> tuple[float, float]:
        ranges, self._prepared = [], None
        for side in self._sides:
            with side.device.talking():
                side.tune(center_frequency_hz)
                ranges += [side.get("gain_range", channel) for channel in side.channels]
        return max(each.start() for each in ranges), min(each.stop() for each in ranges)

    def set_gain(self, gain_db: float) -> None:
        self._gains = [[gain_db] * len(side.channels) for side in self._sides]

    def prepare(self, center_frequency_hz: float) -> None:
        if self._prepared == (center_frequency_hz, self._gains):
            return
        self._prepared = None
        for side, gains in zip(self._sides, self._gains, strict=True):
            with side.device.talking():
                side.tune(center_frequency_hz)
                for channel, gain in zip(side.channels, gains, strict=True):
                    side.within(gain, "gain_range", channel, "radio.rx.gain_db")
                    require_taken(gain, side.apply("gain", gain, channel), 1.0, "radio.rx.gain_db", side.device.name)
        self._prepared = (center_frequency_hz, self._gains)

    def record(self, count: int, take: Take) -> Recorded:
        self.prepare(take.center_frequency_hz)
        rate, length = self.sample_rate_hz, self._settle + count + _MAX_STAMP_DELAY
        with self._sides[0].device.talking():
            # On a whole sample, so that no device rounds it another way.
            start_s = round((self._sides[0].device.now() + START_DELAY_S) * rate) / rate
        with ThreadPoolExecutor(len(self._sides), "usrp-rx") as pool:
            parts, delays = zip(*pool.map(lambda side: _record(side, length, start_s, rate), self._sides), strict=True)
        # Those that began sooner drop what came before the last one began. The rest is under half a sample.
        leads = [round(max(delays) - delay) for delay in delays]
        if max(leads) > _MAX_STAMP_DELAY:
            raise StreamFault("late start")
        aligned = [part[:, self._settle + lead :][:, :count] for part, lead in zip(parts, leads, strict=True)]
        return Recorded(np.concatenate(aligned), joined_read_back(self._sides))


def _record(side: UsrpSide, count: int, start_s: float, rate: float) -> tuple[Array, float]:
    """[channel, sample, (I, Q)], and by how many samples its first timestamp follows `start_s`."""
    types, channels = side.device.uhd.types, len(side.channels)
    command = types.StreamCMD(types.StreamMode.num_done)
    command.num_samps, command.stream_now, command.time_spec = count, False, types.TimeSpec(start_s)
    integers, done, delay = np.empty((channels, count, 2), "<i2"), 0, 0.0
    # UHD writes nothing into a slice of a larger array.
    scratch, metadata = np.empty((len(side.streamed), _CHUNK), np.complex64), types.RXMetadata()
    with side.device.talking():
        note(side.device.address, "rx command", samples=count, start_s=start_s, now_s=side.device.now())
        side.streamer.issue_stream_cmd(command)
        while done < count:
            received = side.streamer.recv(scratch, metadata, START_DELAY_S + _TIMEOUT_S + _CHUNK / rate)
            stamp, code = (metadata.time_spec - command.time_spec).get_real_secs() * rate, metadata.error_code.name
            flags = {name: getattr(metadata, name) for name in ("has_time_spec", "end_of_burst", "out_of_sequence")}
            note(side.device.address, "rx packet", samples=received, stamp_samples=stamp, error_code=code, **flags)
            delay = delay if done else stamp
            if fault := _fault(code, received, delay, stamp - delay - done):
                _flush(side, scratch)
                raise StreamFault(fault)
            received = min(received, count - done)
            integers[:, done : done + received] = to_integers(
                scratch[:channels, :received], UsrpReceiver.converter_bits
            )
            done += received
    return integers, delay


def _fault(error_code: str, received: int, delay: float, slip: float) -> str | None:
    """`slip` is how far a packet's stamp is from where the first stamp and the samples since then put it."""
    if error_code != "none":
        return _FAULTS.get(error_code, "gap")
    if delay < -_MAX_STAMP_DELAY:
        return "stale buffer"
    return "gap" if not received or abs(slip) > 0.5 else None


def _flush(side: UsrpSide, scratch: Array) -> None:
    """What is still on its way would be the start of the next capture."""
    types = side.device.uhd.types
    side.streamer.issue_stream_cmd(types.StreamCMD(types.StreamMode.stop_cont))
    metadata = types.RXMetadata()
    while side.streamer.recv(scratch, metadata, 0.1) or metadata.error_code == types.RXMetadataErrorCode.overflow:
        pass
