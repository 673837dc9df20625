"""Delay profiles and noise levels, as estimated from channel estimates."""

import numpy as np
from scipy import fft

from testbed.captures.schema import Array
from testbed.models.onebit.settings import Prior
from testbed.radio.waveform.delay_profiles import steering
from testbed.radio.waveform.signals import mean_power, power

_ITERATIONS = 40
_DELAY_STEP = 0.5


def stationary_covariance(estimates: Array, error_power: float) -> Array:
    """The covariance of the likeliest delay profile behind [link, subcarrier] estimates with white errors.

    Subcarriers that are 0 throughout count as unmeasured. The result has a mean diagonal of 1.
    """
    size = estimates.shape[1]
    used = estimates.any(axis=0)
    paths = steering(fft.fftfreq(size, 1 / size), np.arange(-size / 4, size / 4, _DELAY_STEP), size)
    seen, estimates = paths[used], estimates[:, used]
    level = mean_power(estimates)
    profile = np.full(paths.shape[1], level / paths.shape[1])
    floor = max(error_power, 1e-6 * level) * np.eye(len(seen))
    for _ in range(_ITERATIONS):
        whitened = np.linalg.solve((seen * profile) @ seen.conj().T + floor, seen)
        profile *= np.sqrt(power(estimates @ whitened.conj()).mean(axis=0) / np.vecdot(seen.T, whitened.T).real)
    return np.asarray((paths * profile / (profile.sum() + 1e-30)) @ paths.conj().T)


def blind_prior(signs: Array, pilots: Array, estimate: Array) -> Prior:
    """A prior from the signs alone, given their least-squares estimate [user, antenna, subcarrier]."""
    users, symbols, size = pilots.shape
    used = pilots.any(axis=(0, 1))
    residual = (fft.fft(signs, norm="ortho") - np.einsum("kmn,ktn->mtn", estimate, pilots))[..., used]
    # With no more symbols than users nothing is left over, and only the distortion is known.
    unexplained = mean_power(residual) * symbols / (symbols - users) if symbols > users else 0
    unexplained = float(np.clip(unexplained, 1.05 * (1 - 2 / np.pi), 0.99))
    energy = power(pilots).sum(axis=1)
    covariance = stationary_covariance(estimate.reshape(-1, size), unexplained / energy[energy > 0].mean())
    signal = power(pilots).sum(axis=0).mean()
    return Prior(covariance, float(signal * (unexplained - (1 - 2 / np.pi)) / (1 - unexplained)))
