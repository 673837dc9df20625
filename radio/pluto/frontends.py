"""A Pluto behind the transmitter and receiver protocols."""

import math
from typing import Any

import numpy as np

from testbed.captures.capture import to_integers
from testbed.captures.errors import RadioError
from testbed.radio.frontend import Recorded, Sending, StreamFault, Take, require_not_above, transmit_gain
from testbed.radio.journal import note
from testbed.radio.pluto.device import PlutoDevice
from testbed.radio.settings import ReceiverSettings, TransmitterSettings

# The DMA moves whole 8-byte words, and is unreliable on very short cyclic buffers.
_ALIGNMENT = 4
_MIN_BUFFER = 1024
_SETTLE_SAMPLES = 4096


class PlutoTransmitter:
    def __init__(self, device: PlutoDevice, settings: TransmitterSettings) -> None:
        self._device, self._settings = device, settings
        self.channels, self.sample_rate_hz = len(settings.channel_list), device.sample_rate_hz
        self._fixed = device.configure(settings, transmit=True)
        with device.talking():
            self._gains(0.0)

    def _gains(self, backoff_db: float) -> list[float]:
        low, step, high = self._device.transmit_gain_limits()
        configured = self._settings.by_channel(self._settings.gain_db)
        return [transmit_gain(gain, backoff_db, low, high, step, self._device.name) for gain in configured]

    def start(self, sending: Sending) -> dict[str, Any]:
        device, channels, waveform = self._device, self._settings.channel_list, sending.waveform(self.channels)
        whole = _ALIGNMENT // math.gcd(_ALIGNMENT, waveform.shape[1])
        repeats = whole * math.ceil(_MIN_BUFFER / (whole * waveform.shape[1]))
        # pyadi-iio casts without scaling or clipping, and interleaves in the order of the channel numbers.
        integers = to_integers(np.tile(waveform[np.argsort(channels)], repeats), 16)
        samples = integers.astype(np.float32).view(np.complex64)[..., 0]
        with device.talking():
            gains = self._gains(sending.request.gain_backoff_db)
            device.allow_time_for(samples.shape[1], self.channels)
            device.power_transmitter(True)
            frequency_hz = device.tune(sending.center_frequency_hz, transmit=True)
            device.calibrate_transmitter(frequency_hz)
            device.driver.tx_enabled_channels = sorted(channels)
            device.driver.tx_cyclic_buffer = True
            note(device.address, "tx buffer", channels=channels, samples=samples.shape[1])
            device.driver.tx(list(samples) if self.channels > 1 else samples[0])
            device.take_flag(transmit=True)
            # The gain rises last, when frequency and waveform are right.
            read = []
            for channel, gain in zip(channels, gains, strict=True):
                read.append(float(device.path(channel, True).write("hardwaregain", f"{gain:.2f}").split()[0]))
                require_not_above(gain, read[-1], device.name)
        return self._fixed | {
            "center_frequency_hz": frequency_hz,
            "gain_db": read,
            "sample_rate_hz": self.sample_rate_hz,
        }

    def confirm(self) -> None:
        with self._device.talking():
            if self._device.take_flag(transmit=True):
                raise StreamFault("underflow")

    def stop(self) -> None:
        self._device.ensure_silent()


class PlutoReceiver:
    converter_bits = 12

    def __init__(self, device: PlutoDevice, settings: ReceiverSettings) -> None:
        self._device, self._settings = device, settings
        self.channels, self.sample_rate_hz = len(settings.channel_list), device.sample_rate_hz
        self._fixed = device.configure(settings, transmit=False)
        self._gains, self.finds_gain = settings.starting_gains_db, settings.finds_gain

    def gain_range_db(self, center_frequency_hz: float) -> tuple[float, float]:
        with self._device.talking():
            self._device.tune(center_frequency_hz, transmit=False)
            low, _, high = self._device.path(0, False).limits("hardwaregain")
        return low, high

    def set_gain(self, gain_db: float) -> None:
        self._gains = [gain_db] * self.channels

    def _apply_gain(self, channel: int, gain_db: float) -> float:
        # In any other mode the gain is ignored. Its range depends on the band, so this follows tuning.
        path = self._device.path(channel, False)
        path.set_choice("gain_control_mode", "manual", "the gain control mode")
        return path.set_number("hardwaregain", gain_db, "radio.rx.gain_db", tolerance=0.51)

    def record(self, count: int, take: Take) -> Recorded:
        device, driver, channels = self._device, self._device.driver, self._settings.channel_list
        settle = _SETTLE_SAMPLES if self._settings.settle_samples is None else self._settings.settle_samples
        length = math.ceil((settle + count) / _ALIGNMENT) * _ALIGNMENT
        with device.talking():
            device.allow_time_for(length, self.channels)
            frequency_hz = device.tune(take.center_frequency_hz, transmit=False)
            gains = [self._apply_gain(channel, gain) for channel, gain in zip(channels, self._gains, strict=True)]
            # A buffer that outlived a capture would hand out old samples, and keep its old size.
            driver.rx_enabled_channels, driver.rx_buffer_size = channels, length
            note(device.address, "rx buffer", channels=channels, samples=length)
            device.take_flag(transmit=False)
            try:
                samples = np.atleast_2d(driver.rx())
                flagged = device.take_flag(transmit=False)
            finally:
                driver.rx_destroy_buffer()
        if samples.shape != (self.channels, length):
            raise StreamFault("gap")
        integers = np.stack([samples.real, samples.imag], axis=-1)[:, -count:].astype("<i2")
        if np.abs(integers.astype(np.int32)).max() > 2 ** (self.converter_bits - 1):
            raise RadioError(f"{device.name} sent values beyond {self.converter_bits} bits. Power it off and on again.")
        settings = {
            "center_frequency_hz": frequency_hz,
            "gain_db": gains,
            "sample_rate_hz": self.sample_rate_hz,
        }
        return Recorded(integers, self._fixed | settings, flagged)
