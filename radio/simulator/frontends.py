"""The simulator behind the transmitter and receiver protocols."""

from typing import Any

from testbed.captures.capture import to_integers
from testbed.captures.schema import Array
from testbed.radio.frontend import Take
from testbed.radio.simulator.air import Air, Emission


class SimTransmitter:
    def __init__(self, air: Air) -> None:
        self.channels, self.sample_rate_hz = air.shape[1], air.sample_rate_hz
        self.emission: Emission | None = None

    def start(self, waveform: Array, center_frequency_hz: float, gain_backoff_db: float) -> dict[str, Any]:
        self.emission = Emission(waveform, center_frequency_hz, -gain_backoff_db)
        return {"backend": "sim", "center_frequency_hz": center_frequency_hz, "gain_db": -gain_backoff_db}

    def stop(self) -> None:
        self.emission = None

    def close(self) -> None:
        self.stop()


class SimReceiver:
    def __init__(self, air: Air, transmitter: SimTransmitter, gain_db: float) -> None:
        self.channels, self.sample_rate_hz = air.shape[0], air.sample_rate_hz
        self.converter_bits = air.sim.converter_bits
        self._air, self._transmitter, self._gain_db = air, transmitter, gain_db

    def record(self, count: int, take: Take) -> tuple[Array, dict[str, Any]]:
        samples = self._air.receive(self._transmitter.emission, count, take) * 10 ** (self._gain_db / 20)
        settings = {
            "backend": "sim",
            "center_frequency_hz": take.center_frequency_hz,
            "gain_db": self._gain_db,
            "sim": self._air.sim.model_dump(mode="json", exclude_none=True),
        }
        return to_integers(samples, self.converter_bits), settings

    def close(self) -> None:
        pass
