"""The signal and noise levels that every SNR rests on."""

from dataclasses import dataclass

from testbed.captures.request import CodedFrames
from testbed.captures.schema import Array
from testbed.radio.waveform.detection import without_dc
from testbed.radio.waveform.signals import decibels, mean_power
from testbed.radio.waveform.synchronisation import Timing, locate


@dataclass(frozen=True)
class Levels:
    """Powers per data subcarrier, averaged over the band, in units of the converter's full scale."""

    signal: float
    """From the long training symbols, which all setups share."""
    noise: float
    """From the silence after each frame."""
    distortion: float = 0.0
    """What the pilots show beyond that noise."""

    @property
    def snr_db(self) -> float:
        return decibels(self.signal / self.noise)

    def noise_to_reach(self, snr_db: float) -> float:
        """The noise power to add for `snr_db`; 0 if the link is already worse."""
        return max(0.0, self.signal / 10 ** (snr_db / 10) - self.noise)


def levels_at(samples: Array, timing: Timing) -> tuple[Levels, Array]:
    """Also the silences [look, used subcarrier]. Lost frames count too, or fading would raise the SNR reported."""
    plan = timing.plan
    idle = timing.idle_spectra(samples)[0][..., plan.used].reshape(-1, plan.used.size)
    noise = mean_power(idle[:, plan.data]) + 1e-15
    training = timing.spectra(samples, plan.windows[:2])[..., plan.used[plan.data]]
    return Levels(max(mean_power(training) - noise, 1e-20), noise), idle


def measure_levels(samples: Array, request: CodedFrames) -> Levels | None:
    """Signal and noise of the first channel, without equalising."""
    samples = without_dc(samples[:1])
    located = locate(samples, request)
    return levels_at(samples, located.timing)[0] if located else None
