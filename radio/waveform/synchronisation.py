"""From a capture of a request's frames to their subcarrier values.

The transmitter repeats its frames without a break, so all preambles lie on one regular grid and share
one carrier offset. Fitting that grid places even the frames whose own preamble faded. Each frame must
then prove by its header that it belongs to the request.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from testbed.captures.request import CodedFrames, Sounding, UplinkFrame
from testbed.captures.schema import Array
from testbed.radio.waveform.detection import find_preambles
from testbed.radio.waveform.framing import headers
from testbed.radio.waveform.numerology import TRAINING_SYMBOLS, Numerology, numerology
from testbed.radio.waveform.signals import phasor, power

MAX_CLOCK_OFFSET = 300e-6
# In standard deviations of a foreign frame's score: one in 25 billion passes.
_HEADER_SIGMAS = 6.5


@dataclass(frozen=True)
class Timing:
    """Where one period's frames lie in a capture, in order of time."""

    plan: Numerology
    starts: Array
    """[frame], in fractional samples, by the centre of gravity of the echoes."""
    stretch: float
    """Receiver samples for each transmitter sample."""
    offset: float
    """Carrier offset in cycles a sample."""
    advance: float
    """How far each FFT window opens before the end of its prefix."""

    def times(self, windows: Array) -> Array:
        """[frame, window]: where the given samples of each frame arrive."""
        return np.asarray(self.starts[:, None] + windows * self.stretch)

    def spectra(self, samples: Array, windows: Array) -> Array:
        """[channel, frame, window, FFT bin], free of carrier offset and of the grid's delay."""
        return spectra_at(samples, self.times(windows), self.offset, self.advance, self.plan.frame.fft_size)

    def idle_spectra(self, samples: Array, taper: Array | float = 1.0) -> Array:
        """The same of the silence after each frame, through a window function."""
        return spectra_at(samples, self.times(self.plan.idle_windows), self.offset, 0, self.plan.frame.fft_size, taper)

    def whole_period(self, count: int) -> "Timing":
        """All `count` frames of the period that these belong to, found or not."""
        frame = self.plan.frame
        spacing = frame.length * self.stretch
        return replace(self, starts=_grid(self.starts[0], spacing, frame.prefix, count))


@dataclass(frozen=True)
class Located:
    timing: Timing
    indices: Array
    """[frame]: each frame's place in the request. No index comes twice."""
    found: Array
    """[frame]: whether the header was that of this request and index."""


def window_starts(times: Array, advance: float, length: int, size: int) -> Array:
    return np.asarray(np.clip(np.rint(times - advance).astype(int), 0, length - size))


def spectra_at(
    samples: Array, times: Array, offset: float, advance: float, size: int, taper: Array | float = 1.0
) -> Array:
    """[channel, *times.shape, FFT bin] of the symbols whose bodies begin at fractional `times`."""
    first = window_starts(times, advance, samples.shape[1], size)
    windows = sliding_window_view(samples, size, axis=1)[:, first]
    windows *= taper * phasor(-offset * np.arange(size))
    spectra: Array = fft.fft(windows, norm="ortho", overwrite_x=True)
    early, carrier = (times - first).astype(np.float32), (offset * first % 1).astype(np.float32)
    spectra *= phasor(early[..., None] * fft.fftfreq(size).astype(np.float32) - carrier[..., None])
    return spectra


def locate(samples: Array, request: CodedFrames | Sounding | UplinkFrame) -> Located | None:
    """Find a request's frames in DC-free [channel, sample]. None if it holds none of them."""
    plan = numerology(request.frame)
    preambles = find_preambles(samples, plan)
    if not preambles.size:
        return None
    timing = _fit_grid(preambles, plan, request.count)
    timing = replace(timing, advance=_best_advance(timing, samples))
    training = timing.spectra(samples, plan.windows[:TRAINING_SYMBOLS])[..., plan.used]
    indices, found = _identify(training, plan, headers(request))
    found &= timing.starts + request.frame.length * timing.stretch <= samples.shape[1] + 1
    return Located(timing, indices, found) if found.any() else None


def _fit_grid(preambles: Array, plan: Numerology, count: int) -> Timing:
    length, size = plan.frame.length, plan.frame.fft_size
    centres, weights = preambles["centre"], preambles["match"]

    def near_grid(origin: float, spacing: float, offset: float, reach: float, drift: float) -> tuple[Array, Array]:
        slots = np.rint((centres - origin) / spacing)
        on_time = np.abs(centres - origin - slots * spacing) < plan.frame.prefix + drift * np.abs(slots) * length
        return slots, on_time & (np.abs(slots) <= reach) & (np.abs(preambles["offset"] - offset) < 0.25 / size)

    def support(anchor: int) -> float:
        _, agree = near_grid(centres[anchor], length, preambles["offset"][anchor], 16, MAX_CLOCK_OFFSET)
        return float((weights[agree] ** 2).sum())

    anchor = max(np.argsort(weights)[-8:], key=support)
    origin, spacing, offset = centres[anchor], float(length), preambles["offset"][anchor]
    # Outwards from the anchor, so that clock drift never becomes a whole frame.
    drift = MAX_CLOCK_OFFSET
    for reach in (16, 128, 1024, 8192):
        slots, agree = near_grid(origin, spacing, offset, reach, drift)
        if agree.any():
            origin, spacing = _fit_line(slots[agree], centres[agree], weights[agree], length)
            offset = np.average(preambles["offset"][agree], weights=weights[agree] + 1e-9)
        drift = plan.frame.prefix / (reach * length)
    starts = _grid(origin, spacing, plan.frame.prefix, count)
    return Timing(plan, starts, spacing / length, float(offset), plan.frame.prefix / 2)


def _grid(origin: float, spacing: float, earliest: int, count: int) -> Array:
    return np.asarray((origin - earliest) % spacing + earliest + spacing * np.arange(count))


def _fit_line(slots: Array, centres: Array, weights: Array, length: int) -> tuple[float, float]:
    """The time of slot 0 and the spacing, which stays near `length` until the data say otherwise."""
    weights = (weights + 1e-9) / (weights + 1e-9).mean()
    lateness = centres - slots * length
    slot, late = np.mean(weights * slots), np.mean(weights * lateness)
    spread, covariance = weights @ (slots - slot) ** 2, weights @ ((slots - slot) * (lateness - late))
    scatter = max(weights @ (lateness - late) ** 2 - covariance**2 / max(spread, 1e-9), 0)
    jitter = (scatter + 1 / slots.size) / max(slots.size - 2, 1)
    slope = covariance / (spread + jitter / (length * MAX_CLOCK_OFFSET / 3) ** 2)
    return float(late - slope * slot), float(length + slope)


def _best_advance(timing: Timing, samples: Array) -> float:
    """Place the FFT windows so that the earliest and the latest echo both fall within the prefix."""
    plan, prefix = timing.plan, timing.plan.frame.prefix
    some = replace(timing, starts=timing.starts[:: max(1, timing.starts.size // 32)], advance=prefix)
    taper = plan.spread(plan.long_training * np.kaiser(plan.used.size, 3))
    taps = fft.ifft(some.spectra(samples, plan.windows[:2]).sum(axis=2) * taper)
    profile = power(taps).mean(axis=(0, 1))
    delays = np.arange(-prefix, prefix + 1)
    echoes = np.maximum(profile[delays] - max(4 * np.median(profile), 0.005 * profile.max()), 0)
    advances = np.arange(prefix + 1)
    off_centre = np.abs(delays + advances[:, None] - prefix / 2) / (prefix / 2)
    cost = np.minimum(off_centre, 1.5) ** 6 @ echoes + 1e-12 * np.abs(advances - prefix / 2) * profile.max()
    return float(advances[cost.argmin()])


def _identify(training: Array, plan: Numerology, expected: Array) -> tuple[Array, Array]:
    """Each frame's index, and whether its header proves it. `training`: [channel, frame, symbol, used]."""
    count = len(expected)
    response = training[:, :, :2].sum(axis=2, keepdims=True) * plan.long_training
    heard = (training[:, :, 2:] * response.conj()).sum(axis=0).reshape(count, -1)
    # Phases only, scaled so that any other header scores like a standard normal number.
    heard /= (np.abs(heard) + 1e-30) * np.sqrt(heard.shape[1] / 2, dtype=np.float32)
    expected = expected.reshape(count, -1)
    voters = np.arange(0, count, max(1, count // 16))
    scores = (heard[voters] @ expected.conj().T).real
    votes = np.take_along_axis(scores, (voters[:, None] + np.arange(count)) % count, axis=1).sum(axis=0)
    indices = (votes.argmax() + np.arange(count)) % count
    return indices, np.vecdot(expected[indices], heard).real > _HEADER_SIGMAS
