"""One Pluto: connecting, rate, tuning, calibration and silence."""

import gc
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from testbed.captures.errors import ConfigError, RadioError
from testbed.radio.frontend import require_taken, require_within
from testbed.radio.journal import note
from testbed.radio.pluto.attributes import REFUSALS, Attributes, name_of
from testbed.radio.settings import FrontEndSettings

MIN_TX_GAIN_DB = -89.75
# One kernel buffer is contiguous. Between two of them, samples may be lost.
MAX_BUFFER_SAMPLES = 4 * 2**20
RX_OVERFLOW, TX_UNDERFLOW = 4, 1

_STATUS_REGISTER = 0x80000088
# With the FIR filter that pyadi-iio loads. The device lists the lowest rate without it.
_LOWEST_RATE_HZ = 521e3
# How far from its last calibration the kernel's own rule lets the transmitter go.
_CALIBRATION_SPAN_HZ = 100e6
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
    driver: Any
    _context: Any
    _phy: Any

    def __init__(self, address: str) -> None:
        adi, iio = _load_driver()
        self.address, self.name = address, name_of(address)
        self._calibrated_hz: float | None = None
        driver = f"pyadi-iio {adi.__version__}, libiio {iio.version[0]}.{iio.version[1]}"
        note(address, "opening", driver=driver)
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
            "driver": driver,
        }
        note(address, "opened", **self.description, channels=self.channel_count)

    @contextmanager
    def talking(self, setting: str | None = None) -> Iterator[None]:
        """Tells a device that refuses, perhaps the `setting` named, from one that is gone."""
        if self._context is None:
            raise RadioError(f"The connection to {self.name} is closed. Open the station again.")
        try:
            yield
        except BaseException as error:
            # The traceback's frames hold the buffer. It would stay open, and crash Python if freed after its context.
            traceback.clear_frames(error.__traceback__)
            if not isinstance(error, OSError):
                raise
            note(self.address, "error", errno=error.errno)
            if error.errno in REFUSALS and setting:
                raise ConfigError(f"{self.name} refuses {setting}: {error.strerror}. Choose another value.") from error
            if error.errno in REFUSALS:
                raise RadioError(
                    f"{self.name} refused a command: {error.strerror}. It is still connected. "
                    "`testbed check` leaves a file that shows which command it was."
                ) from error
            raise RadioError(
                f"Lost {self.name}: {error.strerror or error}. "
                "It may be unplugged, stalled or in use. Reconnect it; captures made so far are kept."
            ) from error

    def _attributes(self, device: Any, channel: str, transmit: bool) -> Attributes:
        label = f"{device.name} {'out' if transmit else 'in'} {channel}"
        return Attributes(self.address, label, device.find_channel(channel, transmit).attrs)

    @property
    def _chip(self) -> Attributes:
        return Attributes(self.address, self._phy.name, self._phy.attrs)

    def path(self, channel: int, transmit: bool) -> Attributes:
        """The attributes of one signal path."""
        return self._attributes(self._phy, f"voltage{channel}", transmit)

    def _oscillator(self, transmit: bool) -> Attributes:
        return self._attributes(self._phy, f"altvoltage{int(transmit)}", True)

    def transmit_gain_limits(self) -> tuple[float, float, float]:
        """Lowest gain, step and highest gain, in dB."""
        low, step, high = self.path(0, True).limits("hardwaregain")
        # Firmware v0.29 lists the attenuation, in thousandths of a dB.
        return (-high / 1000, step / 1000, 0 - low / 1000) if high > 0 else (low, step, high)

    def take_over(self) -> None:
        """Undo what an earlier program may have left, and forbid the chip to calibrate of its own accord.

        It would do so on the air, at whatever frequency it was last tuned to, after each change of rate or bandwidth.
        """
        with self.talking():
            lists_ranges = "hardwaregain_available" in self.path(0, True).attributes
            if not lists_ranges or "manual_tx_quad" not in self._chip.text("calib_mode_available"):
                raise RadioError(
                    f"The firmware of {self.name}, {self.description['firmware']}, is too old to be kept from "
                    "transmitting. Upgrade it to v0.29 or later."
                )
            self._chip.set_choice("calib_mode", "manual_tx_quad", "the calibration mode")
            # In mode 2, the device would retransmit whatever it receives.
            Attributes(self.address, "debug", self._phy.debug_attrs).write("loopback", "0")
            if self._chip.text("ensm_mode") != "fdd":
                self._chip.write("ensm_mode", "fdd")

    def set_rate(self, sample_rate_hz: float) -> None:
        with self.talking(f"radio.sample_rate_hz = {sample_rate_hz:g}"):
            path = self.path(0, False)
            highest = path.limits("sampling_frequency")[2]
            require_within(sample_rate_hz, _LOWEST_RATE_HZ, highest, "radio.sample_rate_hz", self.name)
            note(self.address, "sample rate, with its FIR filter", written=round(sample_rate_hz))
            self.driver.sample_rate = round(sample_rate_hz)
            self.sample_rate_hz = path.number("sampling_frequency")
            note(self.address, "sample rate", read=self.sample_rate_hz)
            # An earlier program may have left the FPGA's own decimation or interpolation on.
            for transmit, converter in self._converters.items():
                fpga = self._attributes(converter, "voltage0", transmit)
                if abs(fpga.number("sampling_frequency") - self.sample_rate_hz) > 10:
                    read = fpga.write("sampling_frequency", str(round(self.sample_rate_hz)))
                    require_taken(self.sample_rate_hz, float(read), 10, "its FPGA's rate", self.name)

    def configure(self, settings: FrontEndSettings, transmit: bool) -> dict[str, Any]:
        """Set what one side shares between its channels, and return it as read back."""
        if max(settings.channel_list) >= self.channel_count:
            raise ConfigError(f"{self.name} has one channel. Two need a rev C board with its firmware in 2r2t mode.")
        side, attributes = "radio.tx" if transmit else "radio.rx", self.path(0, transmit)
        with self.talking():
            wanted = settings.bandwidth_hz or min(self.sample_rate_hz, attributes.limits("rf_bandwidth")[2])
            bandwidth_hz = attributes.set_number("rf_bandwidth", wanted, f"{side}.bandwidth_hz", 0.01 * wanted)
            if settings.antenna:
                attributes.set_choice("rf_port_select", settings.antenna.upper(), f"{side}.antenna")
            antenna = attributes.text("rf_port_select")
        return self.description | {
            "channels": settings.channel_list,
            "bandwidth_hz": bandwidth_hz,
            "antenna": antenna,
        }

    def tune(self, frequency_hz: float, transmit: bool) -> float:
        attributes = self._oscillator(transmit)
        # The synthesiser's step is a few hertz, and each retune draws a new phase.
        if abs((read := attributes.number("frequency")) - frequency_hz) <= 5:
            return read
        return attributes.set_number("frequency", frequency_hz, "radio.center_frequency_hz", 100)

    def calibrate_transmitter(self, frequency_hz: float) -> None:
        """Once it is tuned there and powered, unless it was calibrated nearby. This puts a tone on the air."""
        if self._calibrated_hz is None or abs(frequency_hz - self._calibrated_hz) > _CALIBRATION_SPAN_HZ:
            self._chip.write("calib_mode", "tx_quad")
            self._calibrated_hz = frequency_hz

    def power_transmitter(self, on: bool) -> None:
        self._oscillator(True).write("powerdown", str(int(not on)))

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
        note(self.address, f"{'tx' if transmit else 'rx'} status", flags=status)
        return bool(status & (TX_UNDERFLOW if transmit else RX_OVERFLOW))

    def silence(self) -> None:
        """Without a buffer, the DAC falls back to its tone generator, so the gain goes first and the LO last."""
        steps: list[Callable[[], object]] = [
            self._wake,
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

    def _wake(self) -> None:
        """Asleep, the chip refuses every setting. In the alert state it takes them, and does not transmit."""
        if self._chip.text("ensm_mode") == "sleep":
            self._chip.write("ensm_mode", "alert")

    def _lower_gains(self) -> None:
        for channel in range(self.channel_count):
            self.path(channel, True).write("hardwaregain", str(MIN_TX_GAIN_DB))

    def _zero_tones(self) -> None:
        for tone in self._converters[True].channels:
            if tone.id.startswith("altvoltage"):
                for name in ("scale", "raw"):
                    Attributes(self.address, f"tone {tone.id}", tone.attrs).write(name, "0")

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
