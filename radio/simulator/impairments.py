"""What analogue hardware does to samples. Arrays are [..., sample], unless they are spectra."""

import numpy as np
from scipy import fft

from testbed.captures.schema import Array
from testbed.radio.waveform.compiled import compiled
from testbed.radio.waveform.signals import complex_noise, phasor, power


def iq_imbalance(samples: Array, image_db: float) -> Array:
    """y = x + b conj(x), with gain and phase errors contributing equally to the image b."""
    return np.asarray(samples + np.complex64(10 ** (image_db / 20) * np.exp(0.25j * np.pi)) * samples.conj())


def rapp(samples: Array, saturation_power: float, smoothness: float) -> Array:
    """y = x / (1 + (|x|^2 / saturation)^p)^(1 / 2p)"""
    return np.asarray(
        samples * np.exp(np.log(1 + (power(samples) / saturation_power) ** smoothness) * (-0.5 / smoothness))
    )


def amplifier_curve(samples: Array, saturation_power: float, smoothness: float, phase_rad: float) -> Array:
    """Rapp's curve, turned by phase_rad P / (1 + P), where P is the input's power over saturation."""
    compressed = rapp(samples, saturation_power, smoothness)
    if not phase_rad:
        return compressed
    level = power(samples)
    return np.asarray(compressed * phasor(phase_rad / (2 * np.pi) * level / (saturation_power + level)))


def amplify(spectra: Array, saturation_power: float, smoothness: float, phase_rad: float = 0.0) -> Array:
    """[..., FFT bin]. Compress at twice the rate and filter, so that regrowth leaves the band and does not alias."""
    half_sample = phasor(fft.fftfreq(spectra.shape[-1]) / 2)
    even, odd = (
        fft.fft(amplifier_curve(fft.ifft(each), saturation_power, smoothness, phase_rad), overwrite_x=True)
        for each in (spectra, spectra * half_sample)
    )
    odd *= half_sample.conj()
    return np.asarray((even + odd) * 0.5)


def keep_in_band(spectra: Array, offset: float) -> Array:
    """Remove the bins that a carrier offset, in cycles a sample, will push past the receiver's filter."""
    return np.asarray(spectra * (np.abs(fft.fftfreq(spectra.shape[-1]) + offset) <= 0.5).astype(np.complex64))


def carrier(count: int, start: float, offset: float, linewidth: float, rng: np.random.Generator) -> Array:
    """Phasors from `start` turns on. A Wiener process makes their line Lorentzian, `linewidth` cycles a sample wide."""
    steps = complex_noise((-(-count // 2),), linewidth / np.pi, rng).view(np.float32)[:count]
    return phasor(_walk(start, offset, steps))


@compiled
def _walk(turn: float, offset: float, steps: Array) -> Array:
    """Summed in double precision, and given without the whole turns."""
    turns = np.empty_like(steps)
    for index in range(steps.size):
        turns[index] = turn - np.rint(turn)
        turn += offset + steps[index]
    return turns
