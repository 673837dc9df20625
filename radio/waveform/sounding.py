"""From a capture of a sounding to a full-resolution reference, and to the one-bit pilots it will judge.

Timing and carrier come from the full-resolution samples. The signs are taken first, of the raw
samples, and only then turned by those corrections, as behind a real one-bit converter.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import fft

from testbed.captures.errors import RadioError
from testbed.captures.request import Sounding
from testbed.captures.schema import Array
from testbed.radio.waveform.detection import without_dc
from testbed.radio.waveform.framing import is_sounding_pilot, sounding_symbols
from testbed.radio.waveform.numerology import TRAINING_SYMBOLS
from testbed.radio.waveform.signals import mean_power, phasor, power
from testbed.radio.waveform.synchronisation import locate, spectra_at
from testbed.radio.waveform.tracking import residual_drift, smooth_phase


def signs_of(samples: Array) -> Array:
    """(sign Re + j sign Im) / sqrt(2). A converter's zero lies between the two signs, and stays zero."""
    parts = np.sign(np.ascontiguousarray(samples, np.complex64).view(np.float32))
    return np.asarray(parts * np.float32(np.sqrt(0.5))).view(np.complex64)


@dataclass(frozen=True)
class Sounded:
    """Raw samples that hold known pilots, and the channel that other symbols showed."""

    samples: Array
    """[antenna, sample]"""
    pilots: Array
    """[user, symbol, FFT bin]"""
    times: Array
    """[symbol]: the sample at which each pilot's body begins."""
    offset: float
    """Carrier offset in cycles a sample."""
    advance: float
    phases: Array
    """[symbol]: each pilot's common phase, in radians."""
    reference: Array
    """[user, antenna, FFT bin], 0 where unused."""
    reference_error: float
    """The reference's own error power, relative to its power."""
    signal_power: float
    """Per user and used subcarrier, averaged over antennas."""
    noise_power: float

    def one_bit_pilots(self, samples: Array) -> Array:
        """[antenna, symbol, sample] without prefixes, from these samples or a noisier copy of them."""
        signs = signs_of(samples)
        # Removing a mean that is only chance would add distortion of its own.
        dc = signs.mean(axis=1, keepdims=True)
        signs = signs - dc * (power(dc) > 16 / signs.shape[1])
        spectra = spectra_at(signs, self.times, self.offset, self.advance, self.pilots.shape[-1])
        return np.asarray(fft.ifft(spectra * phasor(-self.phases / (2 * np.pi))[:, None], norm="ortho"))


def least_squares(spectra: Array, pilots: Array) -> Array:
    """[user, antenna, bin] from [antenna, symbol, bin] and pilots [user, symbol, bin] that are orthogonal."""
    energy = power(pilots).sum(axis=1, keepdims=True)
    sums = (pilots.conj().transpose(2, 0, 1) @ spectra.transpose(2, 1, 0)).transpose(1, 2, 0)
    return np.asarray(sums / np.where(energy > 0, energy, np.inf).astype(energy.dtype))


def _predict(channel: Array, pilots: Array) -> Array:
    return np.asarray((channel.transpose(2, 1, 0) @ pilots.transpose(2, 0, 1)).transpose(1, 2, 0))


def _products(spectra: Array, channel: Array, pilots: Array) -> tuple[Array, Array]:
    """Received times conjugate expected values [symbol, bin], and the expected energy [symbol]."""
    expected = _predict(channel, pilots)
    return (expected.conj() * spectra).sum(axis=0), power(expected).sum(axis=(0, 2))


def receive_sounding(samples: Array, request: Sounding) -> Sounded:
    centred = without_dc(samples)
    located = locate(centred, request)
    if located is None or not located.found.all():
        found = 0 if located is None else located.found.sum()
        raise RadioError(
            f"Only {found} of the sounding's {request.count} frames were found. Run `testbed check` on the link."
        )
    timing, size = located.timing, request.frame.fft_size
    noise_power = mean_power(timing.idle_spectra(centred)[..., timing.plan.used]) + 1e-15
    pilots, is_pilot = sounding_symbols(request), is_sounding_pilot(request)
    times = timing.times(timing.plan.windows[TRAINING_SYMBOLS:])[np.argsort(located.indices)].ravel()[: request.symbols]
    # The capture may begin in mid-period, so the order of arrival is not that of the request.
    order = np.argsort(times)
    elapsed = (times - times.mean()) / request.frame.symbol_length
    subcarriers = fft.fftfreq(size, 1 / size)

    def spectra_now() -> Array:
        return spectra_at(centred, times, timing.offset, timing.advance, size)

    def reference_from(spectra: Array, chosen: Array = ~is_pilot) -> Array:
        return least_squares(spectra[:, chosen], pilots[:, chosen])

    # A first channel from the symbols nearest the middle, before drift has turned them apart.
    spectra = spectra_now()
    middle = np.abs(np.repeat(elapsed.reshape(-1, request.users)[:, 0], request.users))
    near = ~is_pilot & (middle <= np.sort(middle[~is_pilot])[min(15, (~is_pilot).sum() - 1)])
    channel = reference_from(spectra, near)
    phases = np.zeros(request.symbols)
    for _ in range(2):
        products, strengths = _products(spectra, channel, pilots)
        turning = products[order].sum(axis=1)
        steps = np.diff(elapsed[order])
        carrier = np.angle((turning[1:] * turning[:-1].conj())[steps < 1.5].sum()) / (2 * np.pi)
        timing = replace(timing, offset=timing.offset + carrier / request.frame.symbol_length)
        level = products[order] * phasor(-np.angle(turning) / (2 * np.pi))[:, None]
        _, slope = residual_drift(level[None], subcarriers)
        times = times - slope * size * elapsed / steps.mean()
        spectra = spectra_now()
        products, strengths = _products(spectra, channel, pilots)
        phases[order] = _track(products.sum(axis=1)[order], strengths[order], noise_power)
        unturn = phasor(-phases / (2 * np.pi))[:, None]
        channel = reference_from(spectra * unturn)

    # A fractional delay is left in the channel, so that on a steady link the signs need no interpolation.
    times = times - np.angle(phasor(times).sum()) / (2 * np.pi)
    steady = spectra_now() * unturn
    channel = reference_from(steady)

    # Two halves, interleaved in time, differ by twice the error of their mean.
    odd = np.cumsum(~is_pilot[:: request.users]).repeat(request.users) % 2 == 1
    halves = reference_from(steady, ~is_pilot & odd) - reference_from(steady, ~is_pilot & ~odd)
    error = mean_power(halves) / 4
    signal = max(mean_power(channel) - error, 1e-20)
    return Sounded(
        samples,
        pilots[:, is_pilot],
        times[is_pilot],
        timing.offset,
        timing.advance,
        phases[is_pilot],
        channel,
        error / signal,
        signal / float(pilots[0, 0].astype(bool).mean()),
        noise_power,
    )


def _track(correlations: Array, strengths: Array, noise_power: float) -> Array:
    # Scaled to what is really seen, since the first reference is noisy.
    strengths = strengths * np.abs(correlations).sum() / strengths.sum()
    return np.asarray(smooth_phase(correlations[None] / noise_power, strengths[None] / noise_power)[0])
