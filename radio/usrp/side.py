"""The transmit or the receive channels of USRPs, with settings that are read back."""

from typing import Any

from testbed.captures.errors import ConfigError, RadioError
from testbed.radio.frontend import require_taken, require_within
from testbed.radio.settings import FrontEndSettings
from testbed.radio.usrp.device import LOCK_TIMEOUT_S, UsrpDevice, wait_for

_B2XX_TWO_CHANNEL_RATE = 30.72e6


class UsrpSide:
    """Those of one device. UHD's setters default to channel 0 and round silently."""

    def __init__(self, device: UsrpDevice, settings: FrontEndSettings, side: str, sample_rate_hz: float) -> None:
        self.device, self.settings, self._side, self.channels = device, settings, side, settings.channel_list
        self._tuned: tuple[float, float] | None = None
        with device.talking():
            if settings.subdevice:
                try:
                    self.call("set", "subdev_spec", device.uhd.usrp.SubdevSpec(settings.subdevice))
                except (RuntimeError, LookupError, ValueError) as error:
                    raise ConfigError(
                        f"{device.name} refuses radio.{side}.subdevice = {settings.subdevice!r}: {error}"
                    ) from error
            require_within(
                max(self.channels),
                0,
                self.call("get", "num_channels") - 1,
                f"radio.{side}.channels",
                device.name,
            )
            if len(self.channels) > 1 and device.usrp.get_mboard_name().startswith("B2"):
                require_within(
                    sample_rate_hz,
                    0,
                    _B2XX_TWO_CHANNEL_RATE,
                    "radio.sample_rate_hz",
                    f"two channels of {device.name}",
                )
            for channel, lo_source in zip(self.channels, settings.by_channel(settings.lo_source), strict=True):
                self._configure(channel, sample_rate_hz, lo_source)
            arguments = device.uhd.usrp.StreamArgs("fc32", "sc16")
            arguments.channels = self.channels
            # One streamer for the device's life: making another can change the master clock.
            device.streamers[side] = self.call("get", "stream", arguments)

    @property
    def streamer(self) -> Any:
        return self.device.streamers[self._side]

    def call(self, verb: str, what: str, *arguments: Any) -> Any:
        return getattr(self.device.usrp, f"{verb}_{self._side}_{what}")(*arguments)

    def within(self, value: float, what: str, channel: int, setting: str) -> None:
        limits = self.call("get", what, channel)
        require_within(value, limits.start(), limits.stop(), setting, self.device.name)

    def _configure(self, channel: int, sample_rate_hz: float, lo_source: str | None) -> None:
        settings, device, key = self.settings, self.device, f"radio.{self._side}"
        # The range follows the master clock, which setting the rate may move, so it is judged afterwards.
        self.call("set", "rate", sample_rate_hz, channel)
        if abs(self.call("get", "rate", channel) / sample_rate_hz - 1) > 1e-6:
            self.within(sample_rate_hz, "rates", channel, "radio.sample_rate_hz")
        if settings.antenna:
            self.call(
                "set",
                "antenna",
                device.choose(settings.antenna, self.call("get", "antennas", channel), f"{key}.antenna"),
                channel,
            )
        if settings.bandwidth_hz:
            self.within(settings.bandwidth_hz, "bandwidth_range", channel, f"{key}.bandwidth_hz")
            self.call("set", "bandwidth", settings.bandwidth_hz, channel)
        if lo_source:
            choice = device.choose(lo_source, self.call("get", "lo_sources", "all", channel), f"{key}.lo_source")
            self.call("set", "lo_source", choice, "all", channel)
        if channel in (settings.lo_export or []):
            self.call("set", "lo_export_enabled", True, "all", channel)

    @property
    def sample_rate_hz(self) -> float:
        with self.device.talking():
            return float(self.call("get", "rate", self.channels[0]))

    def _lo_offset_hz(self) -> float:
        if self.settings.lo_offset_hz is not None or self._side == "tx":
            # A transmitter's leak stays on the empty centre subcarrier, not in a neighbour's band.
            return self.settings.lo_offset_hz or 0.0
        rate = self.sample_rate_hz
        room = (
            min(self.device.usrp.get_master_clock_rate(), self.call("get", "bandwidth", self.channels[0])) - rate
        ) / 2
        return float(min(room, 0.75 * rate)) if room >= 0.5 * rate else 0.0

    def tune(self, frequency_hz: float) -> None:
        """Only when the frequency changes, since each tune draws new phases."""
        if self._tuned and self._tuned[0] == frequency_hz:
            return
        self._tuned, offset_hz, device = None, self._lo_offset_hz(), self.device
        for channel in self.channels:
            self.within(frequency_hz, "freq_range", channel, "radio.center_frequency_hz")
            self.call("set", "freq", device.uhd.types.TuneRequest(frequency_hz, offset_hz), channel)
            require_taken(
                frequency_hz, self.call("get", "freq", channel), 100, "radio.center_frequency_hz", device.name
            )
        sensed = [channel for channel in self.channels if "lo_locked" in self.call("get", "sensor_names", channel)]
        wait_for(
            lambda: all(self.call("get", "sensor", "lo_locked", channel).to_bool() for channel in sensed),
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
            "center_frequency_hz": self.call("get", "freq", first),
            "lo_offset_hz": self._tuned and self._tuned[1],
            "sample_rate_hz": self.sample_rate_hz,
            "gain_db": [self.call("get", "gain", channel) for channel in self.channels],
            "antenna": self.call("get", "antenna", first),
            "bandwidth_hz": self.call("get", "bandwidth", first),
            "subdevice": self.call("get", "subdev_spec").to_string(),
            "lo_source": self.settings.lo_source
            and [self.call("get", "lo_source", "all", channel) for channel in self.channels],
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
