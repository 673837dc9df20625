"""Measuring a link's health from captures of coded frames and of silence."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, signal

from testbed.captures.request import PREAMBLE_SYMBOLS, CodedFrames
from testbed.captures.schema import Array
from testbed.radio.waveform import ofdm
from testbed.radio.waveform.detection import baseband, without_dc
from testbed.radio.waveform.numerology import numerology
from testbed.radio.waveform.oversampling import decimated, decimated_frames
from testbed.radio.waveform.payload import payload_of
from testbed.radio.waveform.receiver import Reception
from testbed.radio.waveform.sample_pairs import sent_frames
from testbed.radio.waveform.signals import mean_power, phasor, power
from testbed.radio.waveform.synchronisation import locate

_SPECTRUM_BINS = 256
_BAND_EDGE = 26.5 / 64


def spectrum(samples: Array) -> tuple[Array, Array]:
    """Frequencies in cycles a sample, and the power density of [sample] there, whose mean is the total power."""
    frequencies, density = signal.welch(samples, nperseg=_SPECTRUM_BINS, return_onesided=False, detrend=False)
    return fft.fftshift(frequencies), fft.fftshift(density) + 1e-20


@dataclass(frozen=True)
class Interference:
    power: float
    """Within the signal's band, beyond the noise floor."""
    frequency: float | None
    """Of the strongest line, in cycles a sample; None for bursts."""


def find_interference(idle: Array, rounding: float) -> Interference | None:
    """Lines or bursts that stand well above the noise and the `rounding` in [sample], with the transmitter off."""
    idle = without_dc(idle)
    blocks = power(idle[: idle.size // 64 * 64]).reshape(-1, 64).mean(axis=1)
    if (bursts := blocks > 5 * max(np.quantile(blocks, 0.1), rounding)).mean() > 0.002:
        return Interference(float(blocks[bursts].mean()), None)
    frequencies, density = spectrum(idle)
    # Around DC lies the receiver's own flicker, on a subcarrier that carries nothing.
    inside = (np.abs(frequencies) < _BAND_EDGE) & (np.abs(frequencies) > 0.5 / 64)
    lines = inside & (density > 8 * max(np.quantile(density[inside], 0.25), rounding))
    if not lines.any():
        return None
    return Interference(float(density[lines].sum() / density.size), float(frequencies[(density * lines).argmax()]))


def is_mirrored(samples: Array, request: CodedFrames) -> bool:
    return locate(baseband(samples[:1], request.frame).conj(), request) is not None


def far_offset(samples: Array, request: CodedFrames) -> float | None:
    """The offset, in cycles a radio sample, of frames that lie beyond the receiver's search."""
    factor = request.frame.oversampling
    # Shifts of a quarter of the OFDM rate, together with the receiver's own search, cover all offsets.
    for shift in sorted(np.arange(2 * factor, -2 * factor, -1) / (4 * factor), key=abs)[1:]:
        shifted = without_dc(samples[:1]) * phasor(-shift * np.arange(samples.shape[1]))
        if located := locate(decimated(shifted, factor), request):
            return float((shift + located.timing.offset / factor + 0.5) % 1 - 0.5)
    return None


def error_vector_power(reception: Reception, request: CodedFrames, values: Array | None = None) -> float:
    """Relative to the signal, with each subcarrier weighted by its strength, so that a notch does not rule it.

    `values` is [frame, data point] as the mapper gave them, if not the points of the request's constellation.
    """
    errors = power(reception.symbols - (payload_of(request).symbols if values is None else values)[reception.indices])
    is_data = reception.timing.plan.is_data
    strengths = np.broadcast_to(power(reception.estimate.responses).sum(axis=1), (len(errors), *is_data.shape))[
        :, is_data
    ]
    return float(np.average(errors, weights=strengths + 1e-30))


def compression(reception: Reception, request: CodedFrames) -> float:
    """The share of the signal that follows x |x|^2 and not x. Noise does not correlate with that."""
    frame, plan = request.frame, numerology(request.frame)
    sent, first = sent_frames(reception), PREAMBLE_SYMBOLS + 2
    cubes = ofdm.demodulate(decimated_frames(sent * power(sent), frame), frame.fft_size, frame.prefix)
    cubes = cubes[:, first : first + frame.payload_symbols, plan.used][:, ~plan.is_pilot]
    symbols = payload_of(request).symbols[reception.indices]
    weights = 1 / np.maximum(reception.noise, np.median(reception.noise))
    cubes = cubes - symbols * np.vdot(symbols, cubes) / np.vdot(symbols, symbols)
    share = np.vdot(cubes * weights, reception.symbols - symbols) / np.vdot(cubes * weights, cubes)
    return float(abs(share) ** 2 * mean_power(cubes))


@dataclass(frozen=True)
class Echoes:
    spread: float
    """Root-mean-square delay spread in OFDM samples, with the measurement's own width removed."""
    beyond_prefix: float
    """Share of the power that no placing of the prefix covers."""
    span: int
    """Samples from the first to the last echo that matters."""


def echoes(samples: Array, reception: Reception, request: CodedFrames) -> Echoes:
    length, prefix = request.frame.length, request.frame.prefix
    sent = fft.fft(decimated_frames(sent_frames(reception), request.frame))
    frequencies = fft.fftfreq(length)
    taper = np.cos(np.pi / 2 * frequencies / _BAND_EDGE) ** 2 * (np.abs(frequencies) < _BAND_EDGE)
    inverse = taper * sent.conj() / (power(sent) + 0.01 * mean_power(sent))

    def profile_of(spectra: Array) -> Array:
        profile = fft.fftshift(power(fft.ifft(spectra * inverse)).mean(axis=0))
        floor = np.median(profile)
        kept = np.where(profile - floor > max(2 * floor, 1e-3 * profile.max()), profile - floor, 0)
        kept[profile.argmax()] += 1e-30
        return np.asarray(kept / kept.sum())

    def variance(profile: Array) -> float:
        return float(np.cov(np.arange(length), aweights=profile, ddof=0))

    profile = profile_of(fft.fft(reception.aligned_samples()))
    covered = np.convolve(profile, np.ones(prefix + 3), "valid").max()
    strong = np.flatnonzero(profile > 0.02 * profile.max())
    return Echoes(
        max(variance(profile) - variance(profile_of(sent)), 0) ** 0.5, float(1 - covered), int(np.ptp(strong))
    )
