"""The noise of a sounding, and how far its channel departs from one that is steady and within the prefix."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, special

from testbed.captures.schema import Array
from testbed.radio.waveform.delay_profiles import steering
from testbed.radio.waveform.numerology import Numerology
from testbed.radio.waveform.signals import mean_power, power
from testbed.radio.waveform.synchronisation import Timing

# A power counts as real from this many standard deviations of its estimate.
_SIGMAS = 5.0


@dataclass(frozen=True)
class Silence:
    """Powers a sample, or a subcarrier, in the silence after the frames."""

    floor: float
    """The noise, with the converter's rounding and without interference."""
    echo: float
    """What still arrives of the payload, about half a symbol after its end."""


def measure_silence(samples: Array, timing: Timing, converter_step: float) -> Silence:
    """Short tapered spectra keep echoes, tones and bursts in their own places, where they are left out."""
    size, window = timing.plan.frame.fft_size, timing.plan.frame.fft_size // 2
    starts = np.rint(timing.times(timing.plan.idle_windows[0] + window // 2 * np.arange(7))).astype(int)
    # [antenna, frame, position, sample]
    pieces = samples.take(starts[..., None] + np.arange(window), axis=1, mode="clip")
    taper = np.sin(np.pi * (np.arange(window, dtype=np.float32) + 0.5) / window) ** 2
    centred = pieces - pieces.mean(axis=(1, 2, 3), keepdims=True)
    spectra = fft.fft(centred * taper)
    in_band = np.abs(fft.fftfreq(window)) <= timing.plan.used.max() / size
    powers = power(spectra[..., in_band]).mean(axis=0) / (taper @ taper)
    by_position = np.median(powers.mean(axis=2), axis=0)
    # Noise may be somewhat coloured, so a bin must stand out further than a time.
    for axis, quantile, factor in ((2, 0.25, 2.0), (0, 0.25, 1.1), (1, 0.0, 1.05)):
        means = np.moveaxis(powers, axis, 0).reshape(powers.shape[axis], -1).mean(axis=1)
        chance = _SIGMAS * np.sqrt(2 * means.size / (len(samples) * powers.size))
        powers = powers.compress(means <= np.quantile(means, quantile) * (factor + chance), axis)
    floor, rounding = float(powers.mean()), converter_step**2 / 6
    echo = by_position[0] - np.median(by_position) * (1 + _SIGMAS * np.sqrt(4 / (len(samples) * starts.size)))
    if (swing := mean_power(centred)) < 3 * rounding:
        # So little no longer dithers the converter, and the silence may even round to zero.
        noise = _noise_before_rounding(pieces / converter_step) * converter_step**2 - max(swing - floor, 0)
        floor = rounding + float(np.clip(noise, 0, floor + rounding / 3))
    return Silence(floor + 1e-15, max(float(echo), 0.0))


def _noise_before_rounding(integers: Array) -> float:
    """The power of the Gaussian that leaves the commonest integer as often, and at most that if it never does."""
    parts = np.rint(np.concatenate([integers.real, integers.imag]).reshape(2 * len(integers), -1))
    centred = parts - np.median(parts, axis=1, keepdims=True).round()
    tails = ((np.stack([centred < 0, centred > 0]).sum(axis=2) + 0.5) / (parts.shape[1] + 1)).clip(max=0.49)
    return float(2 * np.mean(special.ndtri(tails).sum(axis=0) ** -2.0))


def movement(channels: Array, follows: Array) -> float:
    """The variance over time of noisy estimates [group, ...], as far as it is more than their noise.

    Noise is new in each group, and a change of the channel is shared with the group that `follows` [group - 1] at once.
    """
    changes = (channels - channels.mean(axis=0)).reshape(len(channels), -1)
    products = (changes[:-1][follows] * changes[1:][follows].conj()).real
    if not products.size:
        return 0.0
    shared = float(products.mean())
    return shared if shared > _SIGMAS * products.std() / np.sqrt(products.size) else 0.0


def beyond_prefix(channel: Array, error: float, plan: Numerology, advance: float) -> float:
    """The power in [..., FFT bin], measured with this `error` power, that no paths within the prefix explain."""
    delays = np.arange(0, plan.frame.prefix + 0.25, 0.5) - advance
    paths = steering(plan.used, delays, plan.frame.fft_size)
    strengths, directions = np.linalg.eigh(paths @ paths.conj().T)
    outside = channel[..., plan.used] @ directions[:, strengths < 1e-4 * strengths.max()].conj()
    excess = mean_power(outside) - error * (1 + _SIGMAS / np.sqrt(outside.size))
    return float(max(excess, 0) * outside.shape[-1] / plan.used.size)
