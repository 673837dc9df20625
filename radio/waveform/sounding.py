"""From a capture of a sounding to the place of each symbol in it, and to a full-resolution reference."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import fft

from testbed.captures.errors import RadioError
from testbed.captures.request import Sounding
from testbed.captures.schema import Array
from testbed.radio.waveform.detection import without_dc
from testbed.radio.waveform.framing import is_sounding_pilot, sounding_symbols
from testbed.radio.waveform.numerology import TRAINING_SYMBOLS, numerology
from testbed.radio.waveform.signals import mean_power, phasor, power
from testbed.radio.waveform.sounding_levels import beyond_prefix, measure_silence, movement
from testbed.radio.waveform.synchronisation import Located, locate, spectra_at, window_starts
from testbed.radio.waveform.tracking import residual_drift, smooth_phase


@dataclass(frozen=True)
class SymbolTiming:
    """Where symbols lie in raw samples, and how the carrier has turned them."""

    times: Array
    """[symbol]: the sample at which each body begins."""
    phases: Array
    """[symbol]: each one's common phase, in radians."""
    offset: float
    """Carrier offset in cycles a sample."""
    advance: float
    size: int

    def only(self, symbols: Array) -> "SymbolTiming":
        return replace(self, times=self.times[symbols], phases=self.phases[symbols])

    def spectra(self, samples: Array) -> Array:
        """[antenna, symbol, FFT bin], with timing and carrier corrected."""
        spectra = spectra_at(samples, self.times, self.offset, self.advance, self.size)
        return np.asarray(spectra * phasor(-self.phases / (2 * np.pi))[:, None])

    def uncorrected(self, samples: Array) -> tuple[Array, Array, Array]:
        """The raw windows [antenna, symbol, sample], and what they hold besides the channel.

        That is the timing, as a factor on what was sent [symbol, FFT bin], and the carrier [symbol, sample].
        """
        first = window_starts(self.times, self.advance, samples.shape[1], self.size)
        places = first[:, None] + np.arange(self.size)
        timing = phasor((first - self.times)[:, None] * fft.fftfreq(self.size))
        return samples[:, places], timing, phasor(self.offset * places + self.phases[:, None] / (2 * np.pi))

    def anchored_like(self, other: "SymbolTiming") -> "SymbolTiming":
        """The same windows, with the other's zero of delay and of phase, which no receiver can know."""
        later = float(np.mean(self.times - other.times))
        turns = (self.offset - other.offset) * (other.times + self.size / 2) + (self.phases - other.phases) / (
            2 * np.pi
        )
        ahead = np.angle(phasor(turns).sum())
        return replace(self, times=self.times - later, advance=self.advance - later, phases=self.phases - ahead)


@dataclass(frozen=True)
class Sounded:
    """Raw samples that hold known pilots, and the channel that other symbols showed."""

    samples: Array
    """[antenna, sample]"""
    symbols: Array
    """[user, symbol, FFT bin]"""
    is_pilot: Array
    """[symbol]: False for those of the reference."""
    alignment: SymbolTiming
    """Found at full resolution."""
    reference: Array
    """[user, antenna, FFT bin], 0 where unused."""
    reference_error: float
    """The reference's own error power, relative to its power."""
    signal_power: float
    """Per user and used subcarrier, averaged over antennas."""
    noise_power: float
    """With the converter's rounding, and without interference."""
    request: Sounding | None = None
    """None if the samples hold no frames of ours to synchronise on."""
    distortion_power: float = 0.0
    """All that a steady, linear channel and the noise leave unexplained."""
    movement: float = 0.0
    """The channel's variance over the symbols, relative to its power."""
    late_echoes: float = 0.0
    """The share of the signal that echoes beyond the prefix turn into interference."""
    carries_data: bool = False
    """Whether the reference symbols are random QPSK, which can stand in for an uplink's data."""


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


def receive_sounding(samples: Array, request: Sounding, converter_step: float = 0.0) -> Sounded:
    """`converter_step` is the distance between the receiver's integers, in the samples' unit."""
    centred = without_dc(samples)
    located = locate(centred, request)
    if located is None or not located.found.all():
        found = 0 if located is None else located.found.sum()
        raise RadioError(
            f"Only {found} of the sounding's {request.count} frames were found. Run `testbed check` on the link."
        )
    symbols, is_pilot = sounding_symbols(request), is_sounding_pilot(request)
    alignment = _align(centred, request, located, symbols, is_pilot)
    silence = measure_silence(samples, located.timing, converter_step)
    sounded = with_reference(samples, symbols, is_pilot, alignment, silence.floor, request)
    # An echo that comes a whole symbol late looks punctual on the subcarriers, but still sounds in the silence.
    very_late = min(silence.echo, sounded.distortion_power) / (request.users * sounded.signal_power)
    return replace(sounded, late_echoes=max(sounded.late_echoes, very_late))


def pilots_in_one_frame(request: Sounding) -> int:
    """How many of the pilot symbols fit into one frame, beside one group of reference symbols."""
    return min(request.pilot_symbols, (request.frame.payload_symbols // request.users - 1) * request.users)


def first_frame(sounded: Sounded) -> Sounded:
    """Pilots and reference from the first frame alone, for a channel that does not last through the sounding."""
    request, centred = sounded.request, without_dc(sounded.samples)
    assert request
    located = locate(centred, request)
    assert located
    groups = min(request.frame.payload_symbols, request.symbols) // request.users
    spare = groups - pilots_in_one_frame(request) // request.users
    # Spread evenly around the middle, so that both kinds of symbol see the same mean channel.
    is_pilot = ~np.isin(np.arange(groups), (2 * np.arange(spare) + 1) * groups // (2 * spare)).repeat(request.users)
    symbols = sounded.symbols[:, : is_pilot.size]
    alignment = _align(centred, request, located, symbols, is_pilot)
    return with_reference(sounded.samples, symbols, is_pilot, alignment, sounded.noise_power, request)


def align_like(sounded: Sounded, quantised: Array) -> SymbolTiming | None:
    """What a receiver finds that has only a quantised copy of the samples. None if it finds no frame."""
    assert sounded.request
    centred = without_dc(quantised)
    located = locate(centred, sounded.request)
    return _align(centred, sounded.request, located, sounded.symbols, sounded.is_pilot) if located else None


def with_reference(
    samples: Array,
    symbols: Array,
    is_pilot: Array,
    alignment: SymbolTiming,
    noise_power: float,
    request: Sounding | None = None,
) -> Sounded:
    """Measure the channel, and all that it leaves unexplained, on `symbols` of modulus 1 in orthogonal groups."""
    spectra, users, used = alignment.spectra(without_dc(samples)), len(symbols), symbols[0, 0] != 0
    reference = least_squares(spectra[:, ~is_pilot], symbols[:, ~is_pilot])
    received, sent = (each[..., used].reshape(len(each), -1, users, used.sum()) for each in (spectra, symbols))
    # [group, subcarrier, user, antenna]: each group's own estimate, with 1 / users of the noise.
    channels = sent.conj().transpose(1, 3, 0, 2) @ received.transpose(1, 3, 2, 0) / users
    groups, mean = len(channels), channels.mean(axis=0)
    unexplained = mean_power(channels - mean) * users * groups / (groups - 1)
    distortion, error = max(unexplained - noise_power, 0), unexplained / float((~is_pilot).sum())
    # A new frame's preamble leaves a gap between two groups.
    spacing = np.abs(np.diff(alignment.times[::users]))
    moved = movement(channels, spacing < spacing.min() + alignment.size)
    late = 0.0
    if request:
        late = min(beyond_prefix(reference, error, numerology(request.frame), alignment.advance), distortion / users)
    steady = mean_power(mean) - unexplained / is_pilot.size
    # What moves or comes late is signal all the same, unlike an amplifier's distortion or an interferer.
    signal = max(steady + (distortion / users if late > 0.5 * distortion / users else moved + late), 1e-20)
    return Sounded(
        samples,
        symbols,
        is_pilot,
        alignment,
        reference,
        error / signal,
        signal,
        # A silence that rounds to zero only bounds the noise, and the symbols may bound it more closely.
        min(noise_power, unexplained) + 1e-15,
        request,
        distortion,
        moved / signal,
        late / signal,
        carries_data=True,
    )


def _align(centred: Array, request: Sounding, located: Located, pilots: Array, is_pilot: Array) -> SymbolTiming:
    """Track carrier, clock and phase over the request's first symbols, `pilots` [user, symbol, FFT bin]."""
    timing, size = located.timing, request.frame.fft_size
    noise_power = mean_power(timing.idle_spectra(centred)[..., timing.plan.used]) + 1e-15
    times = timing.times(timing.plan.windows[TRAINING_SYMBOLS:])[np.argsort(located.indices)].ravel()[: is_pilot.size]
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
    phases = np.zeros(is_pilot.size)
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
        phases[order] = track_phase(products.sum(axis=1)[order], strengths[order], noise_power)
        channel = reference_from(spectra * phasor(-phases / (2 * np.pi))[:, None])

    # A fractional delay is left in the channel, so that on a steady link the signs need no interpolation.
    times = times - np.angle(phasor(times).sum()) / (2 * np.pi)
    return SymbolTiming(times, phases, timing.offset, timing.advance, size)


def track_phase(correlations: Array, strengths: Array, noise_power: float) -> Array:
    """[symbol] in radians, from received times conjugate expected values, and the expected energies."""
    # Scaled to what is really seen, since the first reference is noisy.
    strengths = strengths * np.abs(correlations).sum() / strengths.sum()
    return np.asarray(smooth_phase(correlations[None] / noise_power, strengths[None] / noise_power)[0])
