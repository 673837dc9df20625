"""One Pluto: connecting, attributes that are read back, and silence."""

import gc
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from testbed.captures.errors import ConfigError, RadioError
from testbed.radio.frontend import require_taken, require_within
from testbed.radio.settings import FrontEndSettings

MIN_TX_GAIN_DB = -89.75
# One kernel buffer is contiguous. Between two of them, samples may be lost.
MAX_BUFFER_SAMPLES = 4 * 2**20
RX_OVERFLOW, TX_UNDERFLOW = 4, 1

_STATUS_REGISTER = 0x80000088
_RATE_RANGE_HZ = (521e3, 61.44e6)
_BASE_TIMEOUT_S = 5.0
# Well below what USB 2 carries, so that a busy hub is not taken for a dead device.
_SLOWEST_TRANSFER_RATE = 1e6
_INSTALL = (
    "The Pluto driver is missing or unusable ({}). Install libiio 0.x (`sudo apt install libiio0`), "
    "then `pip install pyadi-iio==0.0.21 pylibiio==0.25`."
)


def _load_driver() -> tuple[Any, Any]:
    try:
        import adi
        import iio
    # Without its C library, pylibiio fails while it looks up the first function.
    except (ImportError, AttributeError, OSError, TypeError) as error:
        raise RadioError(_INSTALL.format(error)) from error
    if iio.version[0] != 0:
        raise RadioError(_INSTALL.format("with libiio 1.x, a cyclic transmission cannot be stopped"))
    return adi, iio


class PlutoDevice:
    """Attributes go through libiio, which refuses a misspelt name; pyadi-iio would accept it."""

    driver: Any
    _context: Any
    _phy: Any

    def __init__(self, address: str) -> None:
        adi, iio = _load_driver()
        self.address, self.name = address, f"the Pluto at {address}"
        try:
            # Opened here, because pyadi-iio hides the cause of a failure and probes when given no address.
            self._context = iio.Context(address)
        except OSError as error:
            raise RadioError(
                f"Cannot connect to {self.name}: {error.strerror or error}. Check the cable and the address, "
                "and that no other program is using it."
            ) from error
        self._phy = self._context.find_device("ad9361-phy")
        self._converters = {tx: self._context.find_device(f"cf-ad9361{'-dds-core' * tx}-lpc") for tx in (False, True)}
        if None in (self._phy, *self._converters.values()):
            raise RadioError(
                f"The device at {address} is not a Pluto: it has no AD936x transceiver. Check the address."
            )
        self.channel_count = sum(channel.scan_element for channel in self._converters[False].channels) // 2
        with self.talking():
            self.driver = (adi.ad9361 if self.channel_count > 1 else adi.Pluto)(uri_ctx=self._context)
        self.description = {
            "backend": "pluto",
            "model": self._context.attrs.get("hw_model"),
            "firmware": self._context.attrs.get("fw_version"),
            "driver": f"pyadi-iio {adi.__version__}, libiio {iio.version[0]}.{iio.version[1]}",
        }

    @contextmanager
    def talking(self) -> Iterator[None]:
        if self._context is None:
            raise RadioError(f"The connection to {self.name} is closed. Open the station again.")
        try:
            yield
        except BaseException as error:
            # The traceback's frames hold the buffer. It would stay open, and crash Python if freed after its context.
            traceback.clear_frames(error.__traceback__)
            if not isinstance(error, OSError):
                raise
            raise RadioError(
                f"Lost {self.name}, or it refused a command: {error.strerror or error}. "
                "It may be unplugged, stalled or in use. Reconnect it; captures made so far are kept."
            ) from error

    def path(self, channel: int, transmit: bool) -> Any:
        """The attributes of one signal path."""
        return self._phy.find_channel(f"voltage{channel}", transmit).attrs

    def _oscillator(self, transmit: bool) -> Any:
        return self._phy.find_channel(f"altvoltage{int(transmit)}", True).attrs

    @staticmethod
    def number(attributes: Any, name: str) -> float:
        return float(attributes[name].value.split()[0])

    @staticmethod
    def limits(attributes: Any, name: str) -> tuple[float, float, float]:
        """Lowest value, step and highest value."""
        low, step, high = map(float, attributes[f"{name}_available"].value.strip("[] \n").split())
        return low, step, high

    def set_number(self, attributes: Any, name: str, value: float, setting: str, tolerance: float) -> float:
        low, _, high = self.limits(attributes, name)
        require_within(value, low, high, setting, self.name)
        # The kernel parses these as integers.
        attributes[name].value = str(round(value))
        require_taken(value, read := self.number(attributes, name), tolerance, setting, self.name)
        return read

    def set_choice(self, attributes: Any, name: str, value: str, setting: str) -> None:
        if value not in (choices := attributes[f"{name}_available"].value.split()):
            raise ConfigError(f"{setting} = {value!r} is not among those of {self.name}: {', '.join(choices)}.")
        if attributes[name].value != value:
            attributes[name].value = value
        if (read := attributes[name].value) != value:
            raise RadioError(f"{self.name} kept {name} = {read} when set to {value}. Power it off and on again.")

    def set_rate(self, sample_rate_hz: float) -> None:
        require_within(sample_rate_hz, *_RATE_RANGE_HZ, "radio.sample_rate_hz", self.name)
        with self.talking():
            # In mode 2, the device would retransmit whatever it receives.
            self.driver.loopback = 0
            self.driver.sample_rate = round(sample_rate_hz)
            self.sample_rate_hz = self.number(self.path(0, False), "sampling_frequency")
            # An earlier program may have left the FPGA's own decimation or interpolation on.
            for transmit, converter in self._converters.items():
                attributes = converter.find_channel("voltage0", transmit).attrs
                if abs(self.number(attributes, "sampling_frequency") - self.sample_rate_hz) > 10:
                    attributes["sampling_frequency"].value = str(round(self.sample_rate_hz))
                require_taken(
                    self.sample_rate_hz,
                    self.number(attributes, "sampling_frequency"),
                    10,
                    "its FPGA's rate",
                    self.name,
                )

    def configure(self, settings: FrontEndSettings, transmit: bool) -> dict[str, Any]:
        """Set what one side shares between its channels, and return it as read back."""
        if max(settings.channel_list) >= self.channel_count:
            raise ConfigError(f"{self.name} has one channel. Two need a rev C board with its firmware in 2r2t mode.")
        side, attributes = "radio.tx" if transmit else "radio.rx", self.path(0, transmit)
        with self.talking():
            wanted = settings.bandwidth_hz or min(self.sample_rate_hz, self.limits(attributes, "rf_bandwidth")[2])
            bandwidth_hz = self.set_number(attributes, "rf_bandwidth", wanted, f"{side}.bandwidth_hz", 0.01 * wanted)
            if settings.antenna:
                self.set_choice(attributes, "rf_port_select", settings.antenna.upper(), f"{side}.antenna")
            antenna = attributes["rf_port_select"].value
        return self.description | {
            "channels": settings.channel_list,
            "bandwidth_hz": bandwidth_hz,
            "antenna": antenna,
        }

    def tune(self, frequency_hz: float, transmit: bool) -> float:
        attributes = self._oscillator(transmit)
        # The synthesiser's step is a few hertz, and each retune draws a new phase.
        if abs((read := self.number(attributes, "frequency")) - frequency_hz) <= 5:
            return read
        return self.set_number(attributes, "frequency", frequency_hz, "radio.center_frequency_hz", 100)

    def power_transmitter(self, on: bool) -> None:
        self._oscillator(True)["powerdown"].value = str(int(not on))

    def allow_time_for(self, samples: int, channels: int) -> None:
        if samples * channels > MAX_BUFFER_SAMPLES:
            raise ConfigError(
                f"{self.name} holds {MAX_BUFFER_SAMPLES} contiguous samples over all channels, and this needs "
                f"{samples * channels}. Ask for fewer frames in a capture."
            )
        seconds = _BASE_TIMEOUT_S + samples / self.sample_rate_hz + samples * channels / _SLOWEST_TRANSFER_RATE
        self._context.set_timeout(round(1000 * seconds))

    def take_flag(self, transmit: bool) -> bool:
        """Whether the converter has run over or dry since this was last asked."""
        converter = self._converters[transmit]
        status = converter.reg_read(_STATUS_REGISTER)
        converter.reg_write(_STATUS_REGISTER, status)
        return bool(status & (TX_UNDERFLOW if transmit else RX_OVERFLOW))

    def silence(self) -> None:
        """Without a buffer, the DAC falls back to its tone generator, so the gain goes first and the LO last."""
        steps: list[Callable[[], object]] = [
            self._lower_gains,
            self.driver.tx_destroy_buffer,
            self._zero_tones,
            lambda: self.power_transmitter(False),
        ]
        failures = []
        for step in steps:
            try:
                step()
            except OSError as error:
                failures.append(error)
        for failure in failures:
            traceback.clear_frames(failure.__traceback__)
        if failures:
            raise failures[0]

    def _lower_gains(self) -> None:
        for channel in range(self.channel_count):
            self.path(channel, True)["hardwaregain"].value = str(MIN_TX_GAIN_DB)

    def _zero_tones(self) -> None:
        for tone in self._converters[True].channels:
            if tone.id.startswith("altvoltage"):
                tone.attrs["scale"].value = "0"
                tone.attrs["raw"].value = "0"

    def release(self) -> None:
        """Close the connection now, since USB admits one at a time. libiio's objects refer to each other."""
        self.driver = self._context = self._phy = None
        self._converters = {}
        gc.collect()

    def ensure_silent(self) -> None:
        if self._context is None:
            return
        try:
            self.silence()
        except OSError as error:
            # A stall breaks the connection but not the device, which would go on transmitting.
            self.release()
            try:
                fresh = PlutoDevice(self.address)
                fresh.silence()
                fresh.release()
            except (OSError, RadioError):
                raise RadioError(
                    f"Lost {self.name} ({error.strerror or error}), so it could not be silenced. If it still has "
                    "power, unplug it, or reconnect it and run `testbed off`. Captures made so far are kept."
                ) from error
