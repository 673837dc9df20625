"""The transmit or the receive channels of USRPs, with settings that are read back."""

from typing import Any

from testbed.captures.errors import ConfigError, RadioError
from testbed.radio.frontend import require_taken, require_within
from testbed.radio.journal import note
from testbed.radio.settings import FrontEndSettings
from testbed.radio.usrp.device import LOCK_TIMEOUT_S, UsrpDevice, wait_for

_B2XX_TWO_CHANNEL_RATE = 30.72e6


class UsrpSide:
    """Those of one device. UHD's setters default to channel 0 and round silently.

    `opposite` is the number of channels that the same device uses the other way.
    """

    def __init__(
        self, device: UsrpDevice, settings: FrontEndSettings, side: str, sample_rate_hz: float, opposite: int
    ) -> None:
        self.device, self.settings, self._side, self.channels = device, settings, side, settings.channel_list
        self._tuned: tuple[float, float] | None = None
        with device.talking():
            if settings.subdevice:
                with device.talking(f"radio.{side}.subdevice = {settings.subdevice!r}"):
                    spec = device.uhd.usrp.SubdevSpec(settings.subdevice)
                self.apply("subdev_spec", spec, setting="subdevice")
            highest = self.get("num_channels") - 1
            require_within(max(self.channels), 0, highest, f"radio.{side}.channels", device.name)
            # A spare channel comes last. It sends zeros at the least gain, or its samples are dropped.
            self.streamed = self.channels + self._spare_channels(opposite, highest)
            if len(self.streamed) > 1 and device.is_b2xx:
                require_within(
                    sample_rate_hz, 0, _B2XX_TWO_CHANNEL_RATE, "radio.sample_rate_hz", f"two channels of {device.name}"
                )
            for channel in self.streamed:
                self._set_rate(channel, sample_rate_hz)
            for channel, lo_source in zip(self.channels, settings.by_channel(settings.lo_source), strict=True):
                self._configure(channel, lo_source)
            arguments = device.uhd.usrp.StreamArgs("fc32", "sc16")
            arguments.channels = self.streamed
            # One streamer for the device's life: making another can change the master clock.
            device.streamers[side] = self.get("stream", arguments)
            note(
                device.address,
                f"{side} streamer",
                channels=self.streamed,
                master_clock_hz=device.usrp.get_master_clock_rate(),
                front_end=self.get("subdev_name", self.channels[0]),
            )

    def _spare_channels(self, opposite: int, highest: int) -> list[int]:
        """A B210 cannot stream one channel one way and two the other."""
        if not self.device.is_b2xx or (len(self.channels), opposite) != (1, 2):
            return []
        if not highest:
            raise ConfigError(
                f"{self.device.name} cannot use one channel one way and two the other, unless the spare one is there "
                f"to idle. Remove radio.{self._side}.subdevice, and choose with radio.{self._side}.channels."
            )
        return [1 - self.channels[0]]

    @property
    def streamer(self) -> Any:
        return self.device.streamers[self._side]

    def get(self, what: str, *arguments: Any) -> Any:
        return getattr(self.device.usrp, f"get_{self._side}_{what}")(*arguments)

    def apply(self, what: str, value: Any, *place: Any, setting: str | None = None) -> Any:
        """Set and read back. `setting` is the key under radio.tx or radio.rx that a refusal is to name."""
        key = setting and f"radio.{self._side}.{setting}"
        return self.device.apply(f"{self._side}_{what}", value, *place, setting=key)

    def within(self, value: float, what: str, channel: int, setting: str) -> None:
        limits = self.get(what, channel)
        require_within(value, limits.start(), limits.stop(), setting, self.device.name)

    def _set_rate(self, channel: int, sample_rate_hz: float) -> None:
        read = self.device.apply(f"{self._side}_rate", sample_rate_hz, channel, setting="radio.sample_rate_hz")
        # The range follows the master clock, which setting the rate may move, so it is judged afterwards.
        if abs(read / sample_rate_hz - 1) > 1e-6:
            self.within(sample_rate_hz, "rates", channel, "radio.sample_rate_hz")

    def _configure(self, channel: int, lo_source: str | None) -> None:
        settings, device, key = self.settings, self.device, f"radio.{self._side}"
        if settings.antenna:
            choice = device.choose(settings.antenna, self.get("antennas", channel), f"{key}.antenna")
            self.apply("antenna", choice, channel, setting="antenna")
        if settings.bandwidth_hz:
            self.within(settings.bandwidth_hz, "bandwidth_range", channel, f"{key}.bandwidth_hz")
            self.apply("bandwidth", settings.bandwidth_hz, channel, setting="bandwidth_hz")
        if lo_source:
            choice = device.choose(lo_source, self.get("lo_sources", "all", channel), f"{key}.lo_source")
            self.apply("lo_source", choice, "all", channel, setting="lo_source")
        if channel in (settings.lo_export or []):
            self.apply("lo_export_enabled", True, "all", channel, setting="lo_export")

    @property
    def sample_rate_hz(self) -> float:
        with self.device.talking():
            return float(self.get("rate", self.channels[0]))

    def _lo_offset_hz(self) -> float:
        if self.settings.lo_offset_hz is not None or self._side == "tx":
            # A transmitter's leak stays on the empty centre subcarrier, not in a neighbour's band.
            return self.settings.lo_offset_hz or 0.0
        rate = self.sample_rate_hz
        room = (min(self.device.usrp.get_master_clock_rate(), self.get("bandwidth", self.channels[0])) - rate) / 2
        return float(min(room, 0.75 * rate)) if room >= 0.5 * rate else 0.0

    def tune(self, frequency_hz: float) -> None:
        """Only when the frequency changes, since each tune draws new phases."""
        if self._tuned and self._tuned[0] == frequency_hz:
            return
        self._tuned, offset_hz, device = None, self._lo_offset_hz(), self.device
        for channel in self.channels:
            self.within(frequency_hz, "freq_range", channel, "radio.center_frequency_hz")
            read = self.apply("freq", device.uhd.types.TuneRequest(frequency_hz, offset_hz), channel)
            require_taken(frequency_hz, read, 100, "radio.center_frequency_hz", device.name)
        sensed = [channel for channel in self.channels if "lo_locked" in self.get("sensor_names", channel)]
        wait_for(
            lambda: all(self.get("sensor", "lo_locked", channel).to_bool() for channel in sensed),
            LOCK_TIMEOUT_S,
            f"The LO of {device.name} does not lock at {frequency_hz:g} Hz. Check "
            "the frequency, clock_source and lo_source.",
        )
        self._tuned = (frequency_hz, offset_hz)

    def read_back(self) -> dict[str, Any]:
        usrp, first = self.device.usrp, self.channels[0]
        if self.settings.clock_source not in (None, "internal") and not self.device.reference_locked():
            raise RadioError(f"{self.device.name} has lost its 10 MHz reference. Check that cable.")
        return {
            "backend": "usrp",
            "model": usrp.get_mboard_name(),
            "driver": f"UHD {self.device.uhd.get_version_string()}",
            "channels": self.channels,
            "center_frequency_hz": self.get("freq", first),
            "lo_offset_hz": self._tuned and self._tuned[1],
            "sample_rate_hz": self.sample_rate_hz,
            "gain_db": [self.get("gain", channel) for channel in self.channels],
            "antenna": self.get("antenna", first),
            "bandwidth_hz": self.get("bandwidth", first),
            "subdevice": self.get("subdev_spec").to_string(),
            "lo_source": self.settings.lo_source
            and [self.get("lo_source", "all", channel) for channel in self.channels],
            "clock_source": usrp.get_clock_source(0),
            "time_source": usrp.get_time_source(0),
        }


def common_rate(sides: list[UsrpSide]) -> float:
    rates = [side.sample_rate_hz for side in sides]
    require_taken(
        rates[0],
        max(rates, key=lambda rate: abs(rate - rates[0])),
        1e-3,
        "radio.sample_rate_hz",
        "One of the USRPs",
    )
    return rates[0]


def joined_read_back(sides: list[UsrpSide]) -> dict[str, Any]:
    """The first device's settings, the gains of all channels, and each device's own if there are several."""
    each = []
    for side in sides:
        with side.device.talking():
            each.append(side.read_back())
    return each[0] | (
        {"gain_db": [gain for one in each for gain in one["gain_db"]], "devices": each} if each[1:] else {}
    )
