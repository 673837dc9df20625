"""What a transmitter emits beside its own channel, as a receiver with an oversampling of 4 sees it.

ACLR = power on the used subcarriers / power on the same span one FFT size away, on the worse side.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from testbed.captures.request import FrameFormat
from testbed.captures.schema import Array
from testbed.radio.waveform.demodulation import FoundFrames
from testbed.radio.waveform.numerology import numerology
from testbed.radio.waveform.signals import decibels, mean_power, phasor, power

OVERSAMPLING = 4
# Of the power, within half an FFT size of the centre. Without this rule, the gaps between channels would be free.
MIN_OCCUPIED_SHARE = 0.99
BINS_PER_SUBCARRIER = 4

_PAPR_PROBABILITY = 1e-3
# Overlapping Hann windows over a silence of two FFT sizes are worth this many independent ones, for a band's power.
_LOOKS_PER_SILENCE = 1.25
# The floor limits a measurement once its error could move the ACLR by a decibel.
_LIMITING_SHARE = 0.26


def papr_db(frames: Array, frame: FrameFormat) -> float:
    """The power that one sample in a thousand exceeds, over the mean, in frames [..., radio sample] as sent."""
    plan = numerology(frame)
    powers = power(
        frames.reshape(-1, frame.radio_length)[:, : (plan.windows[-1] + frame.fft_size) * frame.oversampling]
    )
    return decibels(np.quantile(powers, 1 - _PAPR_PROBABILITY) / powers.mean())


def spectrum_bins(frame: FrameFormat) -> int:
    return BINS_PER_SUBCARRIER * frame.fft_size * frame.oversampling


@cache
def hann(size: int) -> Array:
    """Of power 1."""
    window = np.sin(np.pi * (np.arange(size) + 0.5) / size) ** 2
    return np.asarray(window / mean_power(window) ** 0.5, np.float32)


@cache
def bands(frame: FrameFormat) -> Array:
    """[FFT bin, band]: weights that sum a spectrum over the channel, the lower and the upper neighbour, the
    occupied band and everything."""
    size, edge = frame.fft_size, numerology(frame).used[-1] + 0.5
    subcarriers = fft.fftfreq(spectrum_bins(frame), 1 / (size * frame.oversampling))
    spans = [(0, edge), (-size, edge), (size, edge), (0, size / 2), (0, np.inf)]
    # A bin on an edge counts half.
    inside = [np.clip(0.5 + BINS_PER_SUBCARRIER * (reach - np.abs(subcarriers - at)), 0, 1) for at, reach in spans]
    return np.stack(inside, axis=1).astype(np.float32)


def leakage_and_spill(band_powers: Any) -> tuple[Any, Any]:
    """From powers [band], as an array or a tensor: 1 / ACLR, and the share outside the occupied band."""
    return band_powers[1:3].max() / band_powers[0], 1 - band_powers[3] / band_powers[4]


@dataclass(frozen=True)
class Emissions:
    """Hann-windowed Welch spectra [FFT bin], centred on the transmitter's carrier."""

    frame: FrameFormat
    sending: Array
    """Of whole frames."""
    floor: Array
    """Of the silences between them."""
    frames: int

    @staticmethod
    def pooled(several: Sequence["Emissions"]) -> "Emissions":
        counts = [each.frames for each in several]
        sending, floor = np.average([[each.sending, each.floor] for each in several], axis=0, weights=counts)
        return Emissions(several[0].frame, sending, floor, sum(counts))

    @property
    def _powers(self) -> Array:
        """[band], corrected for the floor."""
        return np.asarray(np.maximum((self.sending - self.floor) @ bands(self.frame), 1e-30))

    @property
    def leakage(self) -> float:
        """1 / ACLR, corrected for the floor."""
        return float(leakage_and_spill(self._powers)[0])

    @property
    def resolution(self) -> float:
        """Two standard errors of `leakage`, from the few samples of the floor."""
        looks = _LOOKS_PER_SILENCE * self.frames * numerology(self.frame).used.size
        return float(
            2 * leakage_and_spill(np.r_[self._powers[0], (self.floor @ bands(self.frame))[1:]])[0] / looks**0.5
        )

    @property
    def is_limited_by_noise(self) -> bool:
        return self.resolution > _LIMITING_SHARE * self.leakage

    @property
    def assured_aclr_db(self) -> float:
        """The ACLR is at least this, whatever the error in the floor."""
        return -decibels(self.leakage + self.resolution)

    @property
    def aclr_db(self) -> float:
        """Where the noise limits the measurement, this is the lower bound."""
        return self.assured_aclr_db if self.is_limited_by_noise else -decibels(self.leakage)

    @property
    def occupied_share(self) -> float:
        return min(1.0, 1 - float(leakage_and_spill(self._powers)[1]))


def _periodogram(segments: Array, bins: int) -> Array:
    spectra = fft.fft(segments * hann(segments.shape[-1]), bins, overwrite_x=True)
    return np.asarray(power(spectra).mean(axis=0, dtype=float) / segments.shape[-1])


def emissions_of(found: FoundFrames) -> Emissions | None:
    """At the first antenna, over one period of the request. None if the neighbouring channels are out of sight."""
    frame, timing = found.request.frame, found.timing.whole_period(found.request.count)
    if frame.oversampling < OVERSAMPLING:
        return None
    factor, bins, samples = frame.oversampling, spectrum_bins(frame), found.radio_samples[0]
    steady = samples * phasor(-timing.offset / factor * np.arange(samples.size))
    period = steady[int(timing.starts[0] * factor) :][: found.request.count * frame.radio_length]
    size, (first, last) = frame.fft_size * factor, timing.plan.idle_windows
    starts = (timing.times(np.linspace(first, last, 4)) * factor).astype(int).ravel()
    silences = sliding_window_view(steady, size)[starts[starts <= steady.size - size]]
    segments = sliding_window_view(period, bins)[:: bins // 3]
    return Emissions(frame, _periodogram(segments, bins), _periodogram(silences, bins), found.request.count)
