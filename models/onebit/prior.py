"""Delay profiles and noise levels, as estimated from channel estimates."""

import numpy as np
from scipy import fft

from testbed.captures.schema import Array
from testbed.models.onebit.linear import bussgang_least_squares
from testbed.models.onebit.profile import DelayProfile, likely_delays
from testbed.models.onebit.settings import Context, Prior
from testbed.radio.waveform.signals import mean_power, power

_EM_ITERATIONS, _PATHS = 60, 384


def stationary_covariance(estimates: Array, error_power: float) -> Array:
    """The covariance of the likeliest delay profile behind [link, subcarrier] estimates with white errors.

    Subcarriers that are 0 throughout count as unmeasured. The result has a mean diagonal of 1.
    """
    matched = estimates[None] / np.sqrt(max(error_power, 1e-4 * mean_power(estimates), 1e-30))
    overlaps = estimates.any(axis=0).astype(complex)[:, None, None]
    profile, ones = DelayProfile(likely_delays(matched, overlaps, _PATHS), overlaps), np.ones(len(estimates))
    views = profile.analyse(matched)
    for _ in range(_EM_ITERATIONS):
        profile.learn(views, ones[None], ones)
    return np.asarray(profile.covariance / profile.powers.sum())


def blind_prior(signs: Array, pilots: Array, context: Context) -> Prior:
    """A prior from the converters' output alone, of a mean power of 1 and free of the carrier."""
    estimate, share = bussgang_least_squares(signs, pilots, context), context.distortion_share
    users, symbols, size = pilots.shape
    used = pilots.any(axis=(0, 1))
    residual = (fft.fft(signs, norm="ortho") - np.einsum("kmn,ktn->mtn", estimate, pilots))[..., used]
    # With no more symbols than users nothing is left over, and only the distortion is known.
    unexplained = mean_power(residual) * symbols / (symbols - users) if symbols > users else 0
    unexplained = float(np.clip(unexplained, 1.05 * share, 0.99))
    energy = power(pilots).sum(axis=1)
    links = (estimate * used).reshape(-1, size) + 1e-12 * used
    covariance = stationary_covariance(links, unexplained / energy[energy > 0].mean())
    signal = power(pilots).sum(axis=0).mean()
    noise = unexplained - share
    return Prior(covariance, float(signal * noise / (1 - unexplained)), float(np.sqrt(noise) / (1 - share)))
