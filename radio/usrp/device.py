"""One UHD device: opening it, its clock, and settings that are read back."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from testbed.captures.errors import ConfigError, RadioError
from testbed.radio.frontend import require_taken, require_within
from testbed.radio.settings import FrontEndSettings

# Time for a timed command to reach every device.
START_DELAY_S = 0.05

_LOCK_TIMEOUT_S = 2.0
_PPS_TIMEOUT_S = 1.5
_B2XX_TWO_CHANNEL_RATE = 30.72e6
_INSTALL = (
    "The USRP driver is missing or unusable ({}). In a conda environment, run `conda install -c conda-forge uhd`, "
    "and install this package into the same environment."
)


def load_driver() -> Any:
    try:
        uhd = import_module("uhd")
        version = tuple(map(int, uhd.get_version_string().split(".")[:2]))
    except (ImportError, AttributeError, OSError) as error:
        raise RadioError(_INSTALL.format(error)) from error
    if version < (4, 7):
        raise RadioError(_INSTALL.format("before 4.7, UHD can crash beside NumPy 2"))
    return uhd


def _wait_for(condition: Callable[[], bool], timeout_s: float, complaint: str) -> None:
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline:
            raise RadioError(complaint)
        time.sleep(0.005)


class UsrpDevice:
    usrp: Any

    def __init__(self, address: str) -> None:
        self.uhd, self.name = load_driver(), f"the USRP at {address}"
        try:
            self.usrp = self.uhd.usrp.MultiUSRP(address)
        except (RuntimeError, LookupError, ValueError) as error:
            raise RadioError(
                f"Cannot open {self.name}: {' '.join(str(error).split())}. Check the cable and the address, "
                "that no other program is using it, and that `uhd_images_downloader` has run."
            ) from error
        self.boards = range(self.usrp.get_num_mboards())
        self.streamers: dict[str, Any] = {}

    def release(self) -> None:
        """While any reference lives, UHD keeps the device claimed, and hands the same one out again."""
        self.streamers.clear()
        self.usrp = None

    @contextmanager
    def talking(self) -> Iterator[None]:
        if self.usrp is None:
            raise RadioError(f"The connection to {self.name} is closed. Open the station again.")
        try:
            yield
        except ConfigError:
            raise
        except (RuntimeError, LookupError, ValueError, OSError) as error:
            raise RadioError(
                f"Lost {self.name}, or it refused a command: {' '.join(str(error).split())}. "
                "It may be unplugged. Reconnect it; captures made so far are kept."
            ) from error

    def now(self) -> float:
        return float(self.usrp.get_time_now().get_real_secs())

    def set_clock(self, settings: FrontEndSettings) -> None:
        if len(self.boards) > 1 and not settings.shares_time:
            raise ConfigError(
                f'{self.name} is several devices, which need one 10 MHz and PPS. Set clock_source = "external".'
            )
        sources = {"clock": settings.clock_source, "time": settings.time_source or settings.clock_source}
        with self.talking():
            for board in self.boards:
                for kind, source in sources.items():
                    if source:
                        self.choose(source, getattr(self.usrp, f"get_{kind}_sources")(board), f"{kind}_source")
                        getattr(self.usrp, f"set_{kind}_source")(source, board)
            if settings.clock_source not in (None, "internal"):
                _wait_for(
                    self.reference_locked,
                    _LOCK_TIMEOUT_S,
                    f"{self.name} does not lock to its 10 MHz reference. Check that cable.",
                )

    def reference_locked(self) -> bool:
        # A sensor object is truthy whatever it reads.
        has_sensor = [board for board in self.boards if "ref_locked" in self.usrp.get_mboard_sensor_names(board)]
        return all(self.usrp.get_mboard_sensor("ref_locked", board).to_bool() for board in has_sensor)

    def choose(self, value: str, choices: list[str], setting: str) -> str:
        matches = [choice for choice in choices if choice.lower() == value.lower()]
        if not matches:
            raise ConfigError(f"{setting} = {value!r} is not among those of {self.name}: {', '.join(choices)}.")
        return matches[0]

    def ensure_silent(self) -> None:
        """A USRP sends only what is streamed to it, but its LO leaks at whatever gain was left."""
        with self.talking():
            for channel in range(self.usrp.get_tx_num_channels()):
                self.usrp.set_tx_gain(self.usrp.get_tx_gain_range(channel).start(), channel)


def share_time(devices: list[UsrpDevice]) -> None:
    """Give all devices the same time, at one PPS edge, and prove that they have it."""

    def last_edges() -> list[float]:
        return [device.usrp.get_time_last_pps(board).get_real_secs() for device in devices for board in device.boards]

    def await_edge() -> None:
        before = last_edges()
        _wait_for(
            lambda: all(now != then for now, then in zip(last_edges(), before, strict=True)),
            _PPS_TIMEOUT_S,
            f"No PPS reaches {' or '.join(device.name for device in devices)}. Check those cables.",
        )

    with devices[0].talking():
        # Just after an edge, there is a whole second in which to tell every device.
        await_edge()
        for device in devices:
            device.usrp.set_time_next_pps(device.uhd.types.TimeSpec(0.0))
        await_edge()
        await_edge()
        if max(edges := last_edges()) - min(edges) > 1e-6:
            raise RadioError("The USRPs did not take the time at the same PPS edge. Feed them all from one source.")


class UsrpSide:
    """The transmit or the receive channels of one device. UHD's setters default to channel 0 and round silently."""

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
        _wait_for(
            lambda: all(self.call("get", "sensor", "lo_locked", channel).to_bool() for channel in sensed),
            _LOCK_TIMEOUT_S,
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
