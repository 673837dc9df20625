"""The signal and noise levels that every SNR rests on."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from functools import cache
from typing import Protocol

import numpy as np
from scipy.ndimage import maximum_filter1d
from scipy.special import ndtri

from testbed.captures.capture import Capture
from testbed.captures.request import HEADER_SYMBOLS, IDLE_SYMBOLS, CodedFrames, RawWaveform
from testbed.captures.schema import Array
from testbed.radio.waveform import ofdm
from testbed.radio.waveform.detection import baseband
from testbed.radio.waveform.framing import headers, payload_span
from testbed.radio.waveform.numerology import TRAINING_SYMBOLS, numerology
from testbed.radio.waveform.oversampling import decimated_frames
from testbed.radio.waveform.signals import decibels, mean_power, phasor, power
from testbed.radio.waveform.synchronisation import Timing, window_starts

_FAINTEST = 1e-20
# A silence of this variance in I and in Q, in squared steps, dithers the converter, and so holds its rounding.
_DITHERING = 0.28
# A stretch of silence this much above the quiet ones holds a burst, or the tail of an echo.
_BURST = 3.0


@dataclass(frozen=True)
class Levels:
    """Powers per data subcarrier, averaged over the band, in units of the converter's full scale."""

    signal: float
    noise: float
    """The floor, with the converter's rounding."""
    distortion: float = 0.0
    """The error that comes with the signal."""
    interference: float = 0.0
    """Lines and bursts above the floor."""

    @property
    def snr_db(self) -> float:
        return decibels(self.signal / self.noise)

    def noise_to_reach(self, snr_db: float) -> float:
        """The noise power to add for `snr_db`; 0 if the link is already worse."""
        return max(0.0, self.signal / 10 ** (snr_db / 10) - self.noise)


class Found(Protocol):
    """Frames of a capture, as in a `Reception`."""

    @property
    def timing(self) -> Timing: ...

    @property
    def indices(self) -> Array: ...


def pooled(levels: Sequence[Levels]) -> Levels:
    return Levels(*np.mean([astuple(each) for each in levels], axis=0).tolist())


def rounding_noise(converter_bits: int) -> float:
    """step^2 / 12 in each of I and Q."""
    return 4.0 ** (1 - converter_bits) / 6


def levels_at(samples: Array, timing: Timing) -> tuple[Levels, Array]:
    """What an equaliser needs: the long training symbols' level, and all that the silence holds as noise.

    Also the silences [look, used subcarrier]. An SNR to report comes from `levels_of`.
    """
    plan = timing.plan
    idle = timing.idle_spectra(samples)[0][..., plan.used].reshape(-1, plan.used.size)
    noise = mean_power(idle[:, plan.data]) + 1e-15
    training = timing.spectra(samples, plan.windows[:2])[..., plan.used[plan.data]]
    return Levels(max(mean_power(training) - noise, _FAINTEST), noise), idle


def levels_of(capture: Capture, found: Found) -> Levels:
    """The levels of a capture as it was recorded, also if its frames were `found` after noise was added.

    Lost frames count too, or fading would raise the SNR. The SNR is the mean over the receive antennas.
    """
    return levels_by_frame(capture, found)[0]


def levels_by_frame(capture: Capture, found: Found) -> tuple[Levels, Array]:
    """`levels_of`, and each frame's signal level [frame]."""
    request, samples = capture.request, baseband(capture.samples, capture.request.frame)
    assert not isinstance(request, RawWaveform)
    timing = found.timing.whole_period(request.count)
    plan, first = timing.plan, found.indices[0] - np.abs(timing.starts - found.timing.starts[0]).argmin()
    bins, sent = plan.used[plan.data], np.roll(headers(request), -first, axis=0)[..., plan.data]
    windows = plan.windows[TRAINING_SYMBOLS - HEADER_SYMBOLS : TRAINING_SYMBOLS]
    signals, errors = _coherent_power(timing.spectra(samples, windows)[..., bins] * sent.conj())
    if isinstance(request, CodedFrames) and request.samples is not None:
        signals /= _header_gain(request, request.samples)
    plain, tapered = (
        power(timing.idle_spectra(samples, taper)).reshape(len(samples), -1, request.frame.fft_size)
        for taper in (1.0, _taper(request.frame.fft_size))
    )
    silences = plain[..., bins].mean(axis=(1, 2), dtype=float)
    floors = np.array([_noise_floor(*each, bins) for each in zip(silences, tapered, strict=True)])
    rounding, size = rounding_noise(capture.settings.converter_bits), request.frame.fft_size
    silent = window_starts(timing.times(plan.idle_windows[-1:]), 0, samples.shape[1], size) + np.arange(size)
    silent *= request.frame.oversampling
    by_antenna = zip(floors, errors, capture.integers[:, silent], strict=True)
    noises = np.array([_with_rounding(floor, error, rounding, integers) for floor, error, integers in by_antenna])
    signal, interference = signals.mean(axis=1) + _FAINTEST, np.maximum(silences - floors, 0).mean()
    noise = signal.sum() / (signal / noises).sum()
    distortion = max(0.0, (errors - noises).mean() - interference)
    return Levels(*map(float, (signal.mean(), noise, distortion, interference))), signals.mean(axis=0)


def _header_gain(request: CodedFrames, samples: Array) -> float:
    """The power of rendered headers over that of plain ones. A shaper that weakens them must not gain SNR by it."""
    frame, plan = request.frame, numerology(request.frame)
    frames = decimated_frames(samples.reshape(1, request.count, -1), frame)
    header = frames[..., plan.preamble.size : payload_span(frame).start]
    plain = plan.amplitude**2 * frame.oversampling * 10 ** (request.drive_db / 10)
    spectra = ofdm.demodulate(header, frame.fft_size, frame.prefix, frame.prefix // 2)[..., plan.used[plan.data]]
    return float(_coherent_power(spectra * headers(request)[..., plan.data].conj())[0].mean() / plain)


def levels_without_frames(capture: Capture, link: Levels) -> Levels:
    """Of a capture whose frames were all lost: the power that arrived beyond the link's noise is their signal."""
    frame = capture.request.frame
    filled = numerology(frame).used.size / frame.fft_size * (1 - IDLE_SYMBOLS * frame.symbol_length / frame.length)
    arrived = mean_power(baseband(capture.samples, frame)) - link.noise - link.interference
    return replace(link, signal=max(arrived / filled, _FAINTEST))


def _coherent_power(looks: Array) -> tuple[Array, Array]:
    """Signal [antenna, frame] and error power [antenna], from looks at the channel [antenna, frame, 2, subcarrier].

    The two header symbols are random, so they compress as the payload does, and nothing but the signal is common
    to both: S = |mean(h2 conj(h1))|, less what the scatter across that mean adds to its modulus.
    """
    products = looks[:, :, 1] * looks[:, :, 0].conj()
    common = products.mean(axis=-1, dtype=complex)
    unturn = phasor(-np.angle(common) / (2 * np.pi))[..., None]
    across = np.square((products * unturn).imag, dtype=float).mean(axis=-1) / (products.shape[-1] - 1)
    errors = power(looks[:, :, 1] * unturn - looks[:, :, 0]).mean(axis=(1, 2), dtype=float) / 2
    return np.sqrt(np.maximum(power(common) - across, 0)), errors


@cache
def _taper(size: int) -> Array:
    """Its side lobes are 66 dB down, so that a strong line stays within three subcarriers."""
    window = np.kaiser(size, 9)
    return np.asarray(window / mean_power(window) ** 0.5, np.float32)


def _noise_floor(silence: float, tapered: Array, bins: Array) -> float:
    """The silence's mean power without lines and bursts, which show in its tapered spectra [look, FFT bin]."""
    by_bin = tapered.mean(axis=0)
    lines = by_bin > np.median(by_bin[bins]) * (1.2 + 5 / len(tapered) ** 0.5 + 6 / len(tapered))
    clear = bins[~maximum_filter1d(lines, 5, mode="wrap")[bins]]
    by_look = tapered[:, clear if clear.size else bins].mean(axis=1, dtype=float)
    quiet = by_look[by_look <= _BURST * np.sort(by_look)[len(by_look) // 4]]
    floor = float(quiet.mean())
    # A taper wastes over half of the samples, so its figure stands only where there is something to leave out.
    is_white = clear.size == bins.size and silence < floor * (1 + 5 / (len(tapered) * bins.size) ** 0.5)
    return silence if is_white else floor


def _with_rounding(floor: float, error: float, rounding: float, silent: Array) -> float:
    """The noise on the signal, which dithers the converter even where the `silent` integers [..., (I, Q)] stand still.

    There it is the signal's `error`, held between the rounding alone and the most that the silence allows: noise
    of deviation s, in steps, leaves a variance of at least 2 Q(1 / 2s).
    """
    if (variance := silent.var(axis=(0, 1)).mean()) > _DITHERING:
        return max(floor, rounding)
    deviation = 0.5 / ndtri(max(variance, 1 / silent.size) / 2)
    return float(np.clip(error, rounding, rounding * (1 + 12 * deviation**2)))
