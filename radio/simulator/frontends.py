"""The simulator behind the transmitter and receiver protocols."""

from typing import Any

import numpy as np

from testbed.captures.capture import Capture, to_integers
from testbed.captures.schema import Array
from testbed.radio.frontend import Recorded, Sending, Take
from testbed.radio.simulator.air import Air, Emission
from testbed.radio.waveform.framing import waveform_of

_GAIN_RANGE_DB = (-40.0, 80.0)


class SimTransmitter:
    """Gains count from the configured one, at which `sim.snr_db` holds."""

    def __init__(self, air: Air) -> None:
        self.channels, self.sample_rate_hz = air.shape[1], air.sample_rate_hz
        self.emission: Emission | None = None

    def start(self, sending: Sending) -> dict[str, Any]:
        frequency_hz, gain_db = sending.center_frequency_hz, 0 - sending.request.gain_backoff_db
        self.emission = Emission(sending.waveform(self.channels), frequency_hz, gain_db)
        return {"backend": "sim", "center_frequency_hz": frequency_hz, "gain_db": [gain_db] * self.channels}

    def confirm(self) -> None:
        """A simulated transmission has no breaks."""

    def stop(self) -> None:
        self.emission = None


class SimReceiver:
    def __init__(self, air: Air, transmitter: SimTransmitter, gains_db: list[float], finds_gain: bool) -> None:
        self.channels, self.sample_rate_hz = air.shape[0], air.sample_rate_hz
        self.converter_bits, self.finds_gain = air.sim.converter_bits, finds_gain
        self._air, self._transmitter, self._gains_db = air, transmitter, gains_db

    def gain_range_db(self, center_frequency_hz: float) -> tuple[float, float]:
        return _GAIN_RANGE_DB

    def set_gain(self, gain_db: float) -> None:
        self._gains_db = [float(gain_db)] * self.channels

    def record(self, count: int, take: Take) -> Recorded:
        samples = self._air.receive(self._transmitter.emission, count, take)
        samples *= 10 ** (np.array(self._gains_db, np.float32)[:, None] / 20)
        settings = {
            "backend": "sim",
            "center_frequency_hz": take.center_frequency_hz,
            "gain_db": self._gains_db,
            "sim": self._air.sim.model_dump(mode="json", exclude_none=True),
        }
        return Recorded(to_integers(samples, self.converter_bits), settings)


def without_noise(capture: Capture, air: Air) -> Array:
    """[antenna, sample]: a capture that came through this air, as it would be without noise and rounding."""
    request, settings, (sent,) = capture.request, capture.settings, capture.settings.transmitters
    emission = Emission(waveform_of(request), sent["center_frequency_hz"], sent["gain_db"][0])
    take = Take(settings.center_frequency_hz, request.seed, request.frame.radio_length, request.frame.oversampling)
    samples = air.receive(emission, capture.integers.shape[1], take, with_noise=False)
    return np.asarray(samples * 10 ** (np.array(settings.receiver["gain_db"], np.float32)[:, None] / 20))
