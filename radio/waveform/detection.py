"""Finding preambles in samples about which nothing else is known.

The short training field repeats every 16 samples at any carrier offset, which proposes a place and
the offset modulo 1/16 of the sample rate. The long training field then settles the offset and the
timing, and rejects what only looked like a preamble.
"""

from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft
from scipy.ndimage import maximum_filter1d

from testbed.captures.errors import ConfigError, DataError
from testbed.captures.request import FrameFormat
from testbed.captures.schema import Array
from testbed.radio.waveform.numerology import SHORT_PERIOD, Numerology, numerology
from testbed.radio.waveform.oversampling import decimated
from testbed.radio.waveform.signals import decibels, phasor, power

# Whole multiples of 1/16 of the sample rate that are searched, so offsets reach 15.6% of it.
_OFFSET_STEPS = np.arange(-2, 3)
# A repetition counts from this many standard deviations of what noise alone gives.
_REPETITION_SIGMAS = 3.0
# A frame has at least this share of each long training symbol's energy in its strongest taps.
_MIN_MATCH = 0.2
_STRONGEST_TAPS = 4
_BATCH_SAMPLES = 2**20
_SEARCH_SAMPLES = 2**21

PREAMBLE = np.dtype(
    [
        ("start", int),  # by the strongest path
        ("centre", float),  # by the delay profile's centre of gravity
        ("offset", float),  # cycles a sample
        ("snr", float),
        ("match", float),
        ("certain", bool),
    ]
)


@dataclass(frozen=True)
class Frame:
    start: int
    """The preamble's first sample."""
    cfo_hz: float
    """Positive when the signal arrives above the receiver's centre."""
    snr_db: float
    """Es/N0 from the two long training symbols alone, so good to a decibel or two."""


def find_frames(samples: ArrayLike, sample_rate_hz: float, frame: FrameFormat | None = None) -> list[Frame]:
    """Find testbed frames and IEEE 802.11a/n packets in [sample] or [channel, sample], in order of time."""
    # A large recording only stands for an array, and is read block by block.
    is_indexable = isinstance(getattr(samples, "dtype", None), np.dtype) and getattr(samples, "ndim", 0) == 2
    signal = cast(Array, samples) if is_indexable else np.atleast_2d(np.asarray(samples))
    if signal.ndim != 2 or signal.dtype.kind != "c":
        raise DataError(
            f"find_frames needs complex samples, [sample] or [channel, sample]; got {signal.dtype} {signal.shape}."
        )
    if len(signal) > max(signal.shape[1], 1):
        raise DataError(f"The samples have shape {signal.shape}, but need [channel, sample]. Transpose them.")
    if sample_rate_hz is None or not 0 < sample_rate_hz < np.inf:
        raise ConfigError(f"sample_rate_hz must be a positive number, not {sample_rate_hz}.")
    plan, frames = numerology(frame or FrameFormat()), list[Frame]()
    factor = plan.frame.oversampling
    slack, field_length = SHORT_PERIOD * factor, plan.field_length * factor
    margin = 2 * SHORT_PERIOD * field_length
    length = max(_SEARCH_SAMPLES // max(len(signal), 1) // margin, 4) * margin
    for first in range(0, signal.shape[1], length):
        origin = max(0, first - margin)
        found = _certain_preambles(np.asarray(signal[:, origin : first + length + margin]), plan)
        # Both blocks look a little past their border, and what both find counts once.
        earliest = max(first - slack, frames[-1].start + field_length if frames else -slack)
        frames += [
            Frame(max(0, start), float(each["offset"] * sample_rate_hz / factor), decibels(each["snr"]))
            for each in found
            if earliest <= (start := origin + int(each["start"]) * factor) < first + length + slack
        ]
    return frames


def _certain_preambles(signal: Array, plan: Numerology) -> Array:
    if not np.isfinite(signal).all():
        raise DataError("The samples hold NaN or infinity. Check the datatype that they were read with.")
    if not signal.any():
        return np.empty(0, PREAMBLE)
    # Scaled, so that fourth powers stay within single precision.
    signal = (signal / max(np.abs(signal).max(), 1e-30)).astype(np.complex64, copy=False)
    found = find_preambles(baseband(signal, plan.frame), plan)
    return np.asarray(found[found["certain"]])


def without_dc(samples: Array) -> Array:
    return np.asarray(samples - samples.mean(axis=-1, keepdims=True))


def baseband(samples: Array, frame: FrameFormat) -> Array:
    """A recording [..., radio sample] as the synchroniser takes it: without DC, and at the OFDM rate."""
    return decimated(without_dc(samples), frame.oversampling)


def find_preambles(samples: Array, plan: Numerology) -> Array:
    """Every likely preamble in [channel, sample], as `PREAMBLE` records."""
    if samples.shape[1] < plan.preamble.size:
        return np.empty(0, PREAMBLE)
    starts, offsets = _repetitions(samples, plan)
    batch = max(1, _BATCH_SAMPLES // (len(samples) * plan.preamble.size))
    examined = [
        _examine(samples, plan, starts[first : first + batch], offsets[first : first + batch])
        for first in range(0, starts.size, batch)
    ]
    found = np.concatenate([np.empty(0, PREAMBLE), *examined])
    whole = (found["start"] > -SHORT_PERIOD) & (found["start"] + plan.preamble.size <= samples.shape[1] + 4)
    found = np.sort(found[whole], order="start")
    # Two proposals can lead to one preamble.
    overlaps = np.flatnonzero(np.diff(found["start"]) < plan.field_length)
    return np.delete(found, overlaps + (found["match"][overlaps] >= found["match"][overlaps + 1]))


def _repetition_threshold(channels: int, plan: Numerology) -> float:
    return float(_REPETITION_SIGMAS / np.sqrt(channels * (plan.field_length - SHORT_PERIOD)))


def _repetitions(samples: Array, plan: Numerology) -> tuple[Array, Array]:
    """Rough starts of short training fields, and their carrier offsets modulo 1/16."""
    blocks = samples[:, : samples.shape[1] // SHORT_PERIOD * SHORT_PERIOD].reshape(len(samples), -1, SHORT_PERIOD)
    window = np.ones(plan.field_length // SHORT_PERIOD - 1)
    correlation = np.convolve(np.vecdot(blocks[:, :-1], blocks[:, 1:]).sum(axis=0), window, "valid")
    energy = np.convolve(np.vecdot(blocks, blocks).real.sum(axis=0), np.convolve(window, [0.5, 0.5]), "valid")
    # Not a ratio: a transmitter's faint carrier leak repeats perfectly in the silence before a frame.
    excess = np.abs(correlation) - _repetition_threshold(len(samples), plan) * energy
    peaks = np.flatnonzero((excess > 0) & (excess == maximum_filter1d(excess, 2 * window.size + 1)))
    return peaks * SHORT_PERIOD, np.angle(correlation[peaks]) / (2 * np.pi * SHORT_PERIOD)


def _cut(samples: Array, starts: Array, length: int, offsets: Array) -> Array:
    """[channel, start, sample], with each piece's carrier offset removed."""
    time = np.arange(length)
    return np.asarray(samples.take(starts[:, None] + time, axis=1, mode="clip") * phasor(-offsets[:, None] * time))


def _lag_product(pieces: Array, lag: int) -> Array:
    return np.asarray(np.vecdot(pieces[..., :-lag], pieces[..., lag:]).sum(axis=0))


def _repetition(pieces: Array) -> Array:
    """How much of each piece repeats with the short period, from 0 to 1."""
    energy = power(pieces).sum(axis=(0, 2)) * (1 - SHORT_PERIOD / pieces.shape[-1])
    return np.asarray(np.abs(_lag_product(pieces, SHORT_PERIOD)) / (energy + 1e-30))


def _examine(samples: Array, plan: Numerology, starts: Array, offsets: Array) -> Array:
    size, prefix, field = plan.frame.fft_size, plan.frame.prefix, plan.field_length
    # Windows open in the middle of the long field's double prefix, where an error either way is harmless.
    long_conjugate = fft.fft(np.roll(plan.long_symbol, prefix), norm="ortho").conj()

    def long_spectra(pieces: Array) -> Array:
        return np.asarray(fft.fft(pieces.reshape(*pieces.shape[:2], 2, size), norm="ortho"))

    spectra = long_spectra(_cut(samples, starts + field + prefix, 2 * size, offsets))
    turn = np.vecdot(spectra[:, :, 1], spectra[:, :, 0]).sum(axis=0)
    both = spectra[:, :, 0] + spectra[:, :, 1] * phasor(np.angle(turn) / (2 * np.pi))[:, None]
    shifted = np.stack([np.roll(long_conjugate, step * size // SHORT_PERIOD) for step in _OFFSET_STEPS])
    profiles = power(fft.ifft(both[:, :, None] * shifted)).sum(axis=0)
    step, delay = np.divmod(profiles.reshape(starts.size, -1).argmax(axis=1), size)
    starts = starts + (delay + size // 2) % size - size // 2
    offsets = offsets + _OFFSET_STEPS[step] / SHORT_PERIOD

    pieces = _cut(samples, starts, 2 * field, offsets)
    short, long = pieces[..., :field], pieces[..., field:]
    # The first samples are left out: a real transmitter is still settling, and echoes are building up.
    turn = _lag_product(short[..., 2 * prefix :], size) + _lag_product(long[..., prefix // 2 :], size)
    remaining = np.angle(turn) / (2 * np.pi * size)
    spectra = long_spectra(long[..., prefix : prefix + 2 * size] * phasor(-remaining[:, None] * np.arange(2 * size)))
    taps = fft.ifft(spectra * long_conjugate, norm="ortho")
    profile = (taps[:, :, 0] * taps[:, :, 1].conj()).real.sum(axis=0)
    # Both symbols must hold a tap, and agree on it: 802.11n packets have a second short field, then other long symbols.
    agreed = np.minimum(power(taps).sum(axis=0).min(axis=1), profile)
    shares = agreed / (power(spectra).sum(axis=(0, 3)).max(axis=1)[:, None] + 1e-30)
    used = spectra[..., plan.used]
    noise = power(used[:, :, 0] - used[:, :, 1]).mean(axis=(0, 2)) / 2

    found = np.empty(starts.size, PREAMBLE)
    found["start"] = starts
    found["centre"] = starts + np.angle(profile @ phasor(np.arange(size) / size)) * size / (2 * np.pi)
    found["offset"] = offsets + remaining
    found["snr"] = power(used).mean(axis=(0, 2, 3)) / (noise + 1e-20) - 1
    found["match"] = np.sort(shares)[:, -_STRONGEST_TAPS:].sum(axis=1).clip(0)
    # A preamble is equally clean and equally strong throughout. Its first fifth may overlap an earlier packet.
    parts = np.array_split(short[..., field // 5 :], 3, axis=-1)
    all_echoes = shares[:, np.arange(-prefix, prefix)].sum(axis=1)
    equally_clean = all_echoes > 0.6 * np.max([_repetition(part) for part in parts], axis=0) - 0.1
    equally_strong = np.min([power(part).mean(axis=(0, 2)) for part in parts], axis=0) > 0.3 * power(long).mean(
        axis=(0, 2)
    )
    found["certain"] = equally_clean & equally_strong & (found["match"] > _MIN_MATCH)
    return np.asarray(found[_repetition(short) > 0.7 * _repetition_threshold(len(samples), plan)])
