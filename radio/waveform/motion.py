"""A channel that moves within a frame: noticing it, learning its statistics, and the LMMSE estimate under them.

The correlation over time is Clarke's, J0(2 pi doppler t), and that over frequency follows from a delay profile. In the
leading eigenvectors of both, three frames of channel have a few dozen coefficients, so the estimate is a small solve.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy import special

from testbed.captures.schema import Array
from testbed.radio.waveform.delay_profiles import steering
from testbed.radio.waveform.numerology import TRAINING_SYMBOLS, Numerology
from testbed.radio.waveform.signals import phasor, power
from testbed.radio.waveform.synchronisation import Timing

_FALSE_ALARM_RATE = 1e-5
# A trend that holds less than this many times its share of the noise is not worth following.
_LEAST_TREND = 1.5
# In cycles a frame.
_DOPPLERS = np.geomspace(0.02, 2, 21)
_PROFILE_ITERATIONS = 10
# Eigenvectors are kept while they hold this share of the noise in one value.
_NEGLIGIBLE = 0.01
_MOST_OVER_TIME, _MOST_OVER_FREQUENCY = 14, 40
_LEARNING_FRAMES, _FRAMES_AT_ONCE = 128, 16
_PLACES = (-1, 0, 1)
_LEAST_FADING = 3e-3


@dataclass(frozen=True)
class Motion:
    responses: Array
    """[frame, antenna, symbol, used subcarrier]"""
    errors: Array
    """The same axes: the power of each one's error."""
    doppler: float
    """The largest Doppler shift, in cycles a sample."""

    @property
    def is_fading(self) -> bool:
        """Whether it changes, within frames and between them, by more than a common phase and its own error."""
        starts, least = self.responses[:, :, 0], 4 * self.errors[:, :, [0, -1]].mean()

        def changes(first: Array, last: Array) -> bool:
            left = power(first).sum() + power(last).sum() - 2 * np.abs(np.vecdot(first, last).sum(axis=1)).sum()
            return bool(left >= least * first.size + _LEAST_FADING * power(first).sum())

        return changes(starts, self.responses[:, :, -1]) and changes(starts[:-1], starts[1:])


def moves(pilots: Array, response: Array) -> bool:
    """Whether pilots [frame, antenna, symbol, pilot] have a trend that no common phase of `response` explains."""
    frames, antennas, symbols, count = pilots.shape
    ramp = np.linspace(-1, 1, symbols, dtype=np.float32)
    ramp /= np.linalg.norm(ramp)
    trends = ramp @ pilots
    scatter = power(pilots).sum() - symbols * power(pilots.mean(axis=2)).sum(dtype=float) - power(trends).sum()
    turning = (trends * response.conj()).imag.sum(axis=(1, 2)) ** 2 / (power(response).sum(axis=(1, 2)) + 1e-30)
    freedom = frames * (2 * antennas * count - 1)
    noise = max(scatter, 1e-6 * power(pilots).sum()) / (2 * trends.size * max(symbols - 2, 1)) + 1e-30
    bound = max(_LEAST_TREND, special.fdtri(freedom, 2 * trends.size * (symbols - 2), 1 - _FALSE_ALARM_RATE))
    return bool((power(trends).sum() - turning.sum()) / freedom > bound * noise)


@cache
def _over_time(plan: Numerology, doppler: float, frames: int, symbols: tuple[int, ...]) -> tuple[Array, Array]:
    """Eigenvalues, largest first, and eigenvectors [frame and symbol, eigenvalue] of so many frames in a row."""
    times = (np.arange(frames)[:, None] + plan.windows[list(symbols)] / plan.frame.length).ravel()
    values, vectors = np.linalg.eigh(special.j0(2 * np.pi * doppler * (times[:, None] - times)))
    return values[::-1][: 2 * _MOST_OVER_TIME].clip(0), vectors[:, ::-1][:, : 2 * _MOST_OVER_TIME].copy()


@cache
def _pilot_series(plan: Numerology) -> dict[tuple[int, ...], list[int]]:
    """The subcarriers that show the most of the motion, by the symbols in which they are known."""
    series: dict[tuple[int, ...], list[int]] = {}
    for subcarrier in plan.pilots if plan.pilots.size else plan.data:
        series.setdefault(tuple(np.flatnonzero(~plan.is_data[:, subcarrier]).tolist()), []).append(int(subcarrier))
    return series


def _log_likelihoods(looks: Array, plan: Numerology) -> Array:
    """[Doppler shift], of [series, frame in a row, symbol, subcarrier] in noise of power 1, up to a constant."""
    known = {symbols: looks[..., its][:, :, symbols] for symbols, its in _pilot_series(plan).items()}
    snr, totals = max(float(np.mean([power(each).mean() for each in known.values()])) - 1, 1e-3), 0 * _DOPPLERS
    for symbols, each in known.items():
        series = np.moveaxis(each, -1, 0).reshape(-1, looks.shape[1] * len(symbols))
        covariance = (series.T @ series.conj()).real
        for index, doppler in enumerate(_DOPPLERS):
            values, vectors = _over_time(plan, doppler, looks.shape[1], symbols)
            seen, snrs = np.vecdot(vectors.T, vectors.T @ covariance), values * snr
            totals[index] += seen @ (snrs / (1 + snrs)) - len(series) * np.log1p(snrs).sum()
    return totals


def _over_frequency(training: Array, noise: float, timing: Timing) -> Array:
    """[used subcarrier, coefficient], from the delay profile that EM finds in responses [look, used subcarrier]."""
    plan = timing.plan
    delays = np.arange(-2, plan.frame.prefix + 2.1, 0.5) - timing.advance
    paths, covariance = steering(plan.used, delays, plan.frame.fft_size), training.T @ training.conj() / len(training)
    profile = np.full(delays.size, power(training).mean() / delays.size)
    for _ in range(_PROFILE_ITERATIONS):
        whitened = np.linalg.solve((paths * profile) @ paths.conj().T + noise * np.eye(len(paths)), paths)
        seen, expected = np.vecdot(whitened.T, (covariance @ whitened).T).real, np.vecdot(paths.T, whitened.T).real
        profile *= np.sqrt(seen.clip(0) / expected)
    vectors, strengths, _ = np.linalg.svd(paths * np.sqrt(profile), full_matrices=False)
    kept = np.clip(np.sum(strengths**2 > _NEGLIGIBLE * noise), 1, _MOST_OVER_FREQUENCY)
    return np.asarray((vectors * strengths)[:, :kept])


class MovingChannel:
    """The statistics of one capture. `products` are received values times the conjugate of what was sent."""

    def __init__(self, products: Array, noise: Array, timing: Timing, turns_a_frame: Array) -> None:
        """`turns_a_frame` [used subcarrier] is the drift that has been taken out of each frame by itself."""
        plan = timing.plan
        # Distortion is noise to the estimate too. Second differences show both, and hardly any motion.
        scatter = power(np.diff(products[:, :, 1:TRAINING_SYMBOLS], 2, axis=2)).mean(axis=(0, 2, 3)) / 6
        noise = noise + (scatter - noise.mean(axis=1)).clip(0)[:, None]
        self._noise = noise[:, None]
        slots = np.rint((timing.starts - timing.starts.min()) / (plan.frame.length * timing.stretch)).astype(int)
        frame_in = np.full(slots.max() + 3, -1)
        frame_in[slots + 1] = np.arange(slots.size)
        # [frame, place]: the frames before and after each one, or -1.
        self._neighbours = frame_in[slots[:, None] + 1 + _PLACES]
        self._onward = phasor(-np.outer(_PLACES, turns_a_frame))

        first = np.flatnonzero(self._neighbours[:, 2] >= 0)[:_LEARNING_FRAMES]
        runs = [products[first], products[self._neighbours[first, 2]] * self._onward[2]]
        looks = np.stack(runs if first.size else [products[:_LEARNING_FRAMES]], axis=2) / np.sqrt(self._noise[:, None])
        # Each frame by itself, and then each with the next.
        fits = [_log_likelihoods(looks.reshape(-1, run, *looks.shape[3:]), plan) for run in (1, 2)[: looks.shape[2]]]
        is_continuous, best = np.unravel_index(np.argmax(fits), np.shape(fits))
        # Phase noise, or a channel that jumps, leaves nothing to learn from the neighbours.
        if not is_continuous:
            self._neighbours[:, [0, 2]] = -1
        self.doppler = float(_DOPPLERS[best] / plan.frame.length)

        self._training, self._timing = products[:_LEARNING_FRAMES, :, :TRAINING_SYMBOLS].mean(axis=2), timing
        self._correlation = _over_time(plan, _DOPPLERS[best], len(_PLACES), tuple(range(plan.windows.size)))

    @cached_property
    def _bases(self) -> tuple[Array, Array]:
        """Over time [place, symbol, coefficient] and over frequency, for coefficients of power 1."""
        plan, noise, (values, vectors) = self._timing.plan, float(self._noise.mean()), self._correlation
        frequencies = _over_frequency(
            self._training.reshape(-1, plan.used.size), noise / TRAINING_SYMBOLS, self._timing
        )
        snrs = values * power(frequencies).sum() / (noise * plan.windows.size)
        kept = np.clip(np.sum(snrs > _NEGLIGIBLE), 2, _MOST_OVER_TIME)
        return (vectors * np.sqrt(values))[:, :kept].reshape(len(_PLACES), plan.windows.size, kept), frequencies

    def estimate(self, products: Array, weights: Array) -> Motion:
        """Both are [frame, antenna, symbol, subcarrier]. A pilot has the weight 1, and products include theirs."""
        batches = np.array_split(self._neighbours, -(-len(products) // _FRAMES_AT_ONCE))
        responses, errors = zip(*(self._posterior(products, weights, each) for each in batches), strict=True)
        return Motion(np.concatenate(responses), np.concatenate(errors), self.doppler)

    def _posterior(self, products: Array, weights: Array, neighbours: Array) -> tuple[Array, Array]:
        (times, frequencies), is_there = self._bases, (neighbours >= 0)[..., None, None, None]
        (_, symbols, over_time), over_frequency = times.shape, frequencies.shape[1]
        time_pairs = (times[..., None] * times[:, :, None]).reshape(len(_PLACES) * symbols, -1)
        frequency_pairs = (frequencies.conj()[..., None] * frequencies[:, None]).reshape(len(frequencies), -1)
        # [frame, antenna, symbol of the three frames, subcarrier]
        seen, precisions = (
            (each * is_there / self._noise)
            .swapaxes(1, 2)
            .reshape(len(neighbours), -1, len(time_pairs), len(frequencies))
            for each in (products[neighbours] * self._onward[:, None, None], weights[neighbours])
        )
        batch, size = seen.shape[:2], over_time * over_frequency
        gram = (time_pairs.T @ precisions @ frequency_pairs).reshape(
            *batch, over_time, over_time, *[over_frequency] * 2
        )
        covariance = np.linalg.inv(gram.swapaxes(3, 4).reshape(*batch, size, size) + np.eye(size))
        matched = times.reshape(-1, over_time).T @ seen @ frequencies.conj()
        coefficients = (covariance @ matched.reshape(*batch, size, 1)).reshape(matched.shape)
        by_pair = covariance.reshape(*batch, *[over_time, over_frequency] * 2).swapaxes(3, 4)
        errors = time_pairs[symbols:-symbols] @ (by_pair.reshape(*batch, over_time**2, -1) @ frequency_pairs.conj().T)
        return (times[1] @ coefficients @ frequencies.T).astype(np.complex64), errors.real.astype(np.float32)
