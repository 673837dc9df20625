"""The one way from a capture of coded frames to their subcarrier values and their time samples."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from testbed.captures.request import CodedFrames
from testbed.captures.schema import Array
from testbed.radio.waveform.denoising import noise_by_subcarrier
from testbed.radio.waveform.detection import without_dc
from testbed.radio.waveform.levels import Levels, levels_at
from testbed.radio.waveform.oversampling import decimated
from testbed.radio.waveform.resampling import resample
from testbed.radio.waveform.signals import complex_noise, phasor
from testbed.radio.waveform.synchronisation import Located, Timing, locate


@dataclass(frozen=True, eq=False)
class FoundFrames:
    """The frames that a capture holds, in the order sent."""

    request: CodedFrames
    samples: Array
    """[antenna, sample]: the whole capture at the OFDM rate, without DC."""
    located: Located
    radio_samples: Array
    """The same at the radio's rate, which `at_snr` leaves as it was recorded."""
    recorded: Levels | None = None
    """The levels that an SNR rests on, from `levels_of`."""

    @cached_property
    def _order(self) -> Array:
        found = np.flatnonzero(self.located.found)
        return np.asarray(found[self.located.indices[found].argsort()])

    @property
    def indices(self) -> Array:
        """[frame]: each one's place in the request."""
        return np.asarray(self.located.indices[self._order])

    @property
    def timing(self) -> Timing:
        return replace(self.located.timing, starts=self.located.timing.starts[self._order])

    @cached_property
    def _levels_and_noise(self) -> tuple[Levels, Array]:
        levels, silences = zip(*(levels_at(each[None], self.located.timing) for each in self.samples), strict=True)
        signal, noise = np.mean([[each.signal, each.noise] for each in levels], axis=0).tolist()
        return Levels(signal, noise), np.array(list(map(noise_by_subcarrier, silences)), np.float32)

    @property
    def levels(self) -> Levels:
        """What an equaliser needs, as the mean over the antennas."""
        return self._levels_and_noise[0]

    @property
    def noise(self) -> Array:
        """[antenna, used subcarrier]"""
        return self._levels_and_noise[1]

    def values(self) -> Array:
        """[frame, antenna, symbol, used subcarrier]"""
        plan = self.located.timing.plan
        return np.asarray(self.timing.spectra(self.samples, plan.windows).take(plan.used, axis=-1).swapaxes(0, 1))

    def time_samples(self) -> Array:
        """[frame, antenna, sample] on the transmitter's clock, without the carrier offset."""
        timing = self.timing
        times = timing.times(np.arange(self.request.frame.length))
        steady = self.samples * phasor(-timing.offset * np.arange(self.samples.shape[1]))
        return np.stack([resample(antenna, times) for antenna in steady], axis=1)

    def at_snr(self, snr_db: float, seed: int) -> "FoundFrames":
        """The same frames for training, with noise added if the link is better. They are not searched for again."""
        if not (noise_power := (self.recorded or self.levels).noise_to_reach(snr_db)):
            return self
        noise = complex_noise(self.samples.shape, noise_power, np.random.default_rng(seed))
        return replace(self, samples=self.samples + noise)


def frames_in(samples: Array, request: CodedFrames) -> FoundFrames | None:
    """None if [antenna, radio sample] holds no frame of the request."""
    radio_samples = without_dc(samples)
    samples = decimated(radio_samples, request.frame.oversampling)
    located = locate(samples, request)
    return FoundFrames(request, samples, located, radio_samples) if located else None
