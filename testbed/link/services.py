"""What a radio host does for its peer, within its own limits: be a station, a transmitter or a receiver."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Protocol

import numpy as np

from testbed.captures.errors import ConfigError
from testbed.captures.request import Request, transmit_channels_of
from testbed.captures.schema import Array
from testbed.config.loading import load_config, with_array
from testbed.config.schema import Config
from testbed.link import messages
from testbed.link.keys import load_keys
from testbed.link.messages import Call, FrontEndInfo, Hello, Reply, Welcome
from testbed.link.radio_support import RadioSupport
from testbed.link.station_settings import settings_of
from testbed.radio.frontend import Sending, StreamFault, Take
from testbed.radio.interrupts import uninterrupted
from testbed.radio.rig import open_devices
from testbed.radio.station import MAX_CAPTURE_SAMPLES, capture_length, open_local_station
from testbed.radio.waveform.framing import waveform_of
from testbed.radio.waveform.signals import decibels, power

Answer = tuple[Reply, Array | None]

# For the other computer to tune, settle and fetch its samples, beyond the longest capture.
_TRANSMIT_GRACE_S = 20.0


class Service(Protocol):
    welcome: Welcome

    def answer(self, call: Call) -> Answer: ...

    def tick(self) -> None:
        """Called between calls, at least four times a second."""

    def abort(self) -> None:
        """Fall silent now. This alone may be called from another thread."""


def _require_length(config: Config, samples: int, sample_rate_hz: float) -> None:
    if (seconds := samples / sample_rate_hz) > (longest := config.link.limits.max_capture_s):
        raise ConfigError(
            f"The radio host allows captures of {longest:g} s (link.limits.max_capture_s), not {seconds:.3g} s."
        )


def _require_allowed(config: Config, request: Request, frequency_hz: float, sample_rate_hz: float) -> None:
    limits = config.link.limits
    low, high = sorted(limits.frequency_hz or [config.radio.center_frequency_hz] * 2)
    if not low <= frequency_hz <= high:
        raise ConfigError(
            f"The radio host allows {low:.10g} to {high:.10g} Hz "
            f"(link.limits.frequency_hz), not {frequency_hz:.10g} Hz."
        )
    _require_length(config, capture_length(request), sample_rate_hz)
    if transmit_channels_of(request) * capture_length(request) > MAX_CAPTURE_SAMPLES:
        raise ConfigError(f"The waveform would exceed {MAX_CAPTURE_SAMPLES} samples. Ask for fewer frames at a time.")
    if limits.max_peak < 1 and (peak := np.abs(waveform_of(request).view(np.float32)).max()) > limits.max_peak:
        raise ConfigError(
            f"The radio host allows a peak of {limits.max_peak:g} "
            f"(link.limits.max_peak), not {peak:.3g}. Back off further."
        )
    if limits.max_mean_dbfs < 0:
        mean_dbfs = decibels(power(waveform_of(request)).mean(axis=1).max())
        if mean_dbfs > limits.max_mean_dbfs:
            raise ConfigError(
                f"The radio host allows a mean power of {limits.max_mean_dbfs:g} dBFS "
                f"(link.limits.max_mean_dbfs), not {mean_dbfs:.1f} dBFS. Back off further."
            )


def _settings(config: Config) -> dict[str, Any]:
    return settings_of(config, config.link.offer, load_keys(config.link).secret)


def _unknown(call: Call) -> ConfigError:
    return ConfigError(f"This radio host does not offer {type(call).__name__}; see its link.offer.")


class StationService:
    def __init__(self, config: Config, hello: Hello, resources: ExitStack) -> None:
        # Without the trainer's array, which may differ between the points of a campaign.
        settings = _settings(config)
        if config.radio.is_simulated:
            config = with_array(load_config(config, {"seed": hello.seed}), hello.users, hello.antennas)
        self._config, support = config, RadioSupport(config.link, resources)
        self._station = resources.enter_context(open_local_station(config.radio, config.sim, config.seed, support))
        self._station.info = self._station.info.model_copy(update={"max_mean_dbfs": config.link.limits.max_mean_dbfs})
        self.welcome = Welcome(station=self._station.info, settings=settings | support.host_settings)

    def answer(self, call: Call) -> Answer:
        if not isinstance(call, messages.Measure):
            raise _unknown(call)
        frequency_hz = call.request.center_frequency_hz or self._config.radio.center_frequency_hz
        _require_allowed(self._config, call.request, frequency_hz, self._station.receiver.sample_rate_hz)
        capture = self._station.measure(call.request)
        return Reply(readback=capture.settings, channels=len(capture.integers)), capture.integers

    def tick(self) -> None:
        self._station.resume()

    def abort(self) -> None:
        self._station.abort()


class TransmitterService:
    def __init__(self, config: Config, hello: Hello, resources: ExitStack) -> None:
        self._config, self._lock, self._on_until = config, threading.RLock(), 0.0
        self._aborted = False
        devices = resources.enter_context(open_devices(config.radio))
        self._transmitter = devices.transmitter(config.radio.transmitters)
        devices.share_time()
        info = FrontEndInfo(channels=self._transmitter.channels, sample_rate_hz=self._transmitter.sample_rate_hz)
        self.welcome = Welcome(front_end=info, settings=_settings(config))

    def answer(self, call: Call) -> Answer:
        with self._lock:
            if isinstance(call, messages.Start):
                return Reply(values=self._start(call)), None
            if isinstance(call, messages.Stop):
                self._stop()
            elif not isinstance(call, messages.Confirm):
                raise _unknown(call)
            elif self._on_until:
                self._transmitter.confirm()
            else:
                raise StreamFault("link cut")
            return Reply(), None

    def _start(self, call: messages.Start) -> dict[str, object]:
        self._stop()
        _require_allowed(self._config, call.request, call.center_frequency_hz, self._transmitter.sample_rate_hz)
        if self._aborted:
            raise StreamFault("link cut")
        self._on_until = time.monotonic() + self._config.link.limits.max_capture_s + _TRANSMIT_GRACE_S
        try:
            sending = Sending(call.request, waveform_of(call.request), call.center_frequency_hz, call.first_channel)
            return self._transmitter.start(sending)
        except BaseException:
            self._stop()
            raise

    def _stop(self) -> None:
        with self._lock, uninterrupted():
            if self._on_until:
                self._on_until = 0.0
                self._transmitter.stop()

    def tick(self) -> None:
        self._aborted = False
        if time.monotonic() > self._on_until:
            self._stop()

    def abort(self) -> None:
        self._aborted = True
        self._stop()


class ReceiverService:
    def __init__(self, config: Config, hello: Hello, resources: ExitStack) -> None:
        devices = resources.enter_context(open_devices(config.radio))
        self._config, self._receiver = config, devices.receiver(config.radio.receivers)
        devices.share_time()
        info = FrontEndInfo(**{name: getattr(self._receiver, name) for name in FrontEndInfo.model_fields})
        self.welcome = Welcome(front_end=info, settings=_settings(config))

    def answer(self, call: Call) -> Answer:
        receiver = self._receiver
        if isinstance(call, messages.GainRange):
            return Reply(values={"range_db": list(receiver.gain_range_db(call.center_frequency_hz))}), None
        if not isinstance(call, messages.Record):
            raise _unknown(call)
        _require_length(self._config, call.count, receiver.sample_rate_hz)
        if call.count * receiver.channels > MAX_CAPTURE_SAMPLES:
            raise ConfigError(
                f"The capture would exceed {MAX_CAPTURE_SAMPLES} samples. Ask for fewer frames at a time."
            )
        if call.gain_db is not None and receiver.finds_gain:
            receiver.set_gain(call.gain_db)
        recorded = receiver.record(call.count, Take(call.center_frequency_hz))
        values = {"settings": recorded.settings, "overflow_flagged": recorded.overflow_flagged}
        return Reply(values=values, channels=receiver.channels), recorded.integers

    def tick(self) -> None:
        """A receiver has nothing to time out."""

    def abort(self) -> None:
        """A receiver has nothing to silence."""


SERVICES: dict[str, Callable[[Config, Hello, ExitStack], Service]] = {
    "station": StationService,
    "transmitter": TransmitterService,
    "receiver": ReceiverService,
}
