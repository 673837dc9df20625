"""What analogue hardware does to samples. All arrays are [..., sample]."""

import numpy as np
from scipy import fft

from testbed.captures.schema import Array
from testbed.radio.waveform.signals import power


def iq_imbalance(samples: Array, image_db: float) -> Array:
    """y = x + b conj(x), with gain and phase errors contributing equally to the image b."""
    return np.asarray(samples + np.complex64(10 ** (image_db / 20) * np.exp(0.25j * np.pi)) * samples.conj())


def rapp(samples: Array, saturation_power: float, smoothness: float) -> Array:
    """y = x / (1 + (|x|^2 / saturation)^p)^(1 / 2p)"""
    return np.asarray(samples * (1 + (power(samples) / saturation_power) ** smoothness) ** (-0.5 / smoothness))


def amplify(samples: Array, saturation_power: float, smoothness: float) -> Array:
    """Compress at twice the rate and filter, so that regrowth leaves the band instead of aliasing into it."""
    length = samples.shape[-1]
    positive = (length + 1) // 2
    spectrum = fft.fft(samples, norm="forward")
    wide = np.concatenate([spectrum[..., :positive], np.zeros_like(spectrum), spectrum[..., positive:]], axis=-1)
    wide = fft.fft(rapp(fft.ifft(wide, norm="forward"), saturation_power, smoothness), norm="forward")
    return np.asarray(fft.ifft(np.delete(wide, slice(positive, positive + length), axis=-1), norm="forward"))


def keep_in_band(samples: Array, offset: float) -> Array:
    """Remove what a carrier offset, in cycles a sample, will push past the receiver's filter."""
    inside = np.abs(fft.fftfreq(samples.shape[-1]) + offset) <= 0.5
    return np.asarray(fft.ifft(fft.fft(samples) * inside))


def phase_noise(count: int, linewidth: float, rng: np.random.Generator) -> Array:
    """A Wiener process in turns, whose carrier has a Lorentzian line `linewidth` cycles a sample wide."""
    return np.asarray(np.cumsum(rng.standard_normal(count, np.float32), dtype=float) * np.sqrt(linewidth / (2 * np.pi)))
