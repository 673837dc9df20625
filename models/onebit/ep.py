"""Expectation propagation on the exact likelihood of the converters' output, with a prior that it learns itself.

    signs of (carrier * IFFT(sum over users of pilot * response) + the radios' faults + noise)

The unit is the noise, which is taken to be equally strong at every antenna. The signs and the prior exchange
Gaussian messages with one variance for each antenna and block of users, so a round costs two FFTs. Few-bit samples
differ only in their thresholds, whose distance in units of each antenna's noise is learned along with its gain.
"""

from dataclasses import replace

import numpy as np

from testbed.captures.schema import Array
from testbed.models.onebit.gains import even_out, rescale
from testbed.models.onebit.likelihood import Evidence, evidence, intervals_of
from testbed.models.onebit.profile import DelayProfile, Denoised, likely_delays
from testbed.models.onebit.radios import Radios
from testbed.models.onebit.sensing import Sensing
from testbed.models.onebit.settings import Context
from testbed.radio.waveform.signals import power

_ROUNDS, _PATHS = 14, 256
_DAMPING = 0.8
_EM_ITERATIONS = 14
# Signs without a single flip would drive the scale up for ever.
_MAX_SNR = 3e3
# The radios' faults wait until the channel has taken all that it can explain.
_FAULTS_FROM_ROUND = 5


def expectation_propagation(signs: Array, pilots: Array, context: Context) -> tuple[Array, Array]:
    """The posterior's mean and variance, both [user, antenna, subcarrier].

    They are in the unit of few-bit samples, and for signs in that of the noise.
    """
    return channel_and_noise(signs, pilots, context)[:2]


def channel_and_noise(
    signs: Array, pilots: Array, context: Context, rounds: int = _ROUNDS, paths: int = _PATHS
) -> tuple[Array, Array, Array]:
    """The same, and the power [antenna] of the noise in front of the converters, in the same unit.

    Fewer `rounds`, and fewer `paths` on the grid of delays, are quicker and lose most at high SNR.
    """
    unit = np.sqrt(power(pilots).sum(axis=0).mean())
    messages = _Messages(signs, context.thresholds, Sensing(pilots / unit, context.carrier), paths)
    for done in range(rounds):
        if done > 1:
            messages.step_in_scale()
        messages.exchange(done)
    mean, variance = messages.posterior()
    return mean / unit, variance / unit**2, messages.noise


def _each(factors: Array) -> Array:
    """Factors for the leading axes of [antenna, symbol, sample]."""
    return factors.astype(np.float32).reshape(*factors.shape, *(1,) * (3 - factors.ndim))


class _Messages:
    _denoised: Denoised

    def __init__(self, samples: Array, thresholds: Array | None, sensing: Sensing, paths: int) -> None:
        # A converter that is stuck says nothing.
        is_stuck = (samples == samples[:, :1, :1]).all(axis=(1, 2))
        self._intervals, self._has_levels = intervals_of(samples, thresholds), thresholds is not None
        self._intervals[0, is_stuck], self._intervals[1, is_stuck] = -np.inf, np.inf
        levels = np.sqrt(np.where(is_stuck, 1, power(samples).mean(axis=(1, 2)))) if self._has_levels else np.ones(1)
        signs = samples * _each(~is_stuck / levels)
        # [antenna]: from the samples' unit to the noise's. At first, signal and noise are taken to be equally strong.
        self._scales = np.sqrt(2) / levels
        self._signs, self._radios, overlaps = signs, Radios(sensing, len(signs)), sensing.overlaps
        self._profile = DelayProfile(likely_delays(sensing.matched(signs), overlaps, paths), overlaps)
        self._pilot_energies = np.diagonal(overlaps, 0, 1, 2).real.T
        energies = power(sensing.pilots).sum(axis=2).reshape(self._profile.blocks, -1, signs.shape[1]).sum(axis=1)
        energies = energies.astype(float) + 1e-12
        # [block, symbol]: how each block's energy falls on the symbols, and each symbol's on the blocks.
        self._of_block, self._of_symbol = (
            energies / energies.sum(axis=1, keepdims=True),
            energies / energies.sum(axis=0),
        )

        antennas = len(signs)
        self._gains, self._scale_variances = np.ones(antennas), np.ones(antennas)
        self._unknowns = np.ones(antennas)
        self._coordinates = np.zeros((self._profile.blocks, antennas, 1))
        self._smooth = np.zeros((len(sensing.pilots), antennas, signs.shape[2]), np.complex64)
        self._fitted = np.zeros_like(signs)
        # What all other signs predict for each sample: EP's cavity.
        self._predicted, self._variances = np.zeros_like(signs), np.ones(signs.shape[:2])

    @property
    def _snr(self) -> Array:
        """[antenna]"""
        return np.asarray(power(self._coordinates).sum(axis=(0, 2)) / self._signs[0].size)

    @property
    def noise(self) -> Array:
        """[antenna], with the radios' distortion."""
        return np.asarray((1 + self._radios.unexplained * self._snr) / (self._scales**2 if self._has_levels else 1))

    def _evidence(self) -> Evidence:
        distortion = self._radios.unexplained * self._snr
        seen = evidence(self._intervals, self._predicted, self._variances + distortion[:, None], self._scales)
        # Distortion flips signs too, and more at some antennas than at others, so it blurs what flips say of gains.
        # So does the fit's own error, whose power strays from its variance by 1 / sqrt(unknowns) at each antenna.
        blur = distortion**2 + self._variances.mean(axis=1) ** 2 / (4 * self._unknowns)
        trust = 1 / (1 + seen.scale_curvatures * blur)
        return replace(seen, scale_slopes=seen.scale_slopes * trust, scale_curvatures=seen.scale_curvatures * trust)

    def step_in_scale(self) -> None:
        step = rescale(self._evidence(), self._denoised, self._gains)
        room = min(1.0, _MAX_SNR / (self._snr * step.factors**2 + 1e-9).mean())
        self._gains, self._scale_variances, factors = step.gains * room, step.variances, step.factors * np.sqrt(room)
        self._scales = self._scales * factors
        self._predicted *= _each(factors)
        self._fitted *= _each(factors)
        self._variances *= factors[:, None] ** 2
        for estimate in (self._coordinates, self._smooth, self._radios.offsets.values.T):
            estimate *= factors[:, None]

    def exchange(self, done: int) -> None:
        # From the signs: a Gaussian view of each sample, given as its distance from the fit.
        seen, variances = self._evidence(), self._variances
        by_block = np.maximum(seen.curvatures @ self._of_block.T, 1e-4 / (1 + variances @ self._of_block.T))
        curvatures = by_block @ self._of_symbol
        precisions = (curvatures / np.maximum(1 - variances * curvatures, 0.05)).astype(np.float32)
        observed = self._predicted + seen.slopes * _each(1 / curvatures)
        pull = (observed - self._fitted) * _each(precisions)

        # From the prior: the fit to those views.
        radios, learns_faults = self._radios, done >= _FAULTS_FROM_ROUND
        radios.fit_offsets(pull, precisions)
        spent = radios.fit_mixers_and_amplifiers(pull, precisions, self._fitted, self._smooth) if learns_faults else 0
        matched = radios.sensing.matched(pull)
        self._precisions = self._of_block @ precisions.T
        pulled = self._profile.analyse(matched * (1 + radios.ripple.values.conj())[:, None])
        self._views = self._coordinates + pulled / self._precisions[..., None]
        for _ in range(done % 2 if done else _EM_ITERATIONS):
            self._profile.learn(self._views, self._precisions, self._gains)
        self._denoised = self._profile.denoise(self._views, self._precisions, self._gains)
        self._coordinates, determined = self._denoised.coordinates, self._denoised.determined + spent / len(self._views)
        earlier, self._smooth = self._smooth, self._profile.synthesise(self._coordinates)
        if learns_faults and self._profile.blocks == len(matched):
            weights = self._precisions[..., None] * self._pilot_energies[:, None]
            left = matched - weights * radios.with_ripple(self._smooth - earlier)
            determined = determined + radios.fit_ripple(left, weights, self._smooth)
        self._fitted, self._unknowns = radios.samples(self._smooth), 1 + determined.sum(axis=0)

        # Each sample's own part in the fit is taken out again.
        leverage = precisions * ((determined / self._precisions).T @ self._of_block) / self._signs.shape[2]
        odds, damping = 1 / (1 - np.minimum(leverage, 0.9)) - 1, _DAMPING if done else 1.0
        self._predicted += damping * (self._fitted + _each(odds) * (self._fitted - observed) - self._predicted)
        self._variances = variances + damping * (odds / precisions - variances)

    def posterior(self) -> tuple[Array, Array]:
        mean, variance = self._profile.posterior(self._views, self._precisions, self._gains)
        if self._has_levels:
            # Levels show each antenna's scale, which signs leave in doubt.
            factors, evenness = 1 / self._scales, 1.0
        else:
            links = (power(mean) * (self._pilot_energies[:, None] > 0)).sum(axis=2)
            factors, evenness = even_out(self._evidence(), self._denoised, self._snr, links, self._radios.unexplained)
        mean, variance = mean * factors[:, None], variance * factors[:, None] ** 2
        relative = (1 - evenness) * self._scale_variances[:, None] + self._radios.ripple.variances[:, None]
        return self._radios.with_ripple(mean), variance + power(mean) * relative
