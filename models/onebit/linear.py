"""Estimators that treat one-bit quantisation as a gain and uncorrelated distortion (Bussgang)."""

import numpy as np
from scipy import fft, linalg

from testbed.captures.errors import ConfigError
from testbed.captures.schema import Array
from testbed.models.onebit.prior import blind_prior
from testbed.models.onebit.settings import Context
from testbed.radio.waveform.signals import power

# The covariance of this many samples takes 1 GB.
_MAX_OBSERVATIONS = 8192
# Assuming less noise than this share of the signal would amplify every small error in timing, phase or prior.
_MIN_NOISE_SHARE = 0.1


def bussgang_least_squares(signs: Array, pilots: Array, _: Context) -> Array:
    """Least squares on each subcarrier. With orthogonal pilots it is the mean of diag(F r x^H)."""
    spectra = fft.fft(signs, norm="ortho").transpose(2, 1, 0)
    return np.asarray((np.linalg.pinv(pilots.transpose(2, 1, 0), rcond=1e-4) @ spectra).transpose(1, 2, 0))


def bussgang_lmmse(signs: Array, pilots: Array, context: Context) -> Array:
    """The best linear estimate, with the signs' exact covariance from the arcsine law."""
    users, symbols, size = pilots.shape
    if symbols * size > _MAX_OBSERVATIONS:
        raise ConfigError(f"blmmse takes at most {_MAX_OBSERVATIONS} samples an antenna. Use fewer pilot symbols.")
    prior = context.prior or blind_prior(signs, pilots, bussgang_least_squares(signs, pilots, context))
    strengths, vectors = np.linalg.eigh(prior.covariance)
    matters = strengths > 1e-6 * strengths.max()
    basis = vectors[:, matters] * np.sqrt(strengths[matters])
    # From each user's white coefficients to the time samples: [symbol * sample, user * coefficient].
    sensing = (
        fft.ifft(pilots[..., None] * basis, axis=2, norm="ortho").transpose(1, 2, 0, 3).reshape(symbols * size, -1)
    )
    signal = power(sensing).sum(axis=1, keepdims=True)
    sensing /= np.sqrt(signal + max(prior.noise_power, _MIN_NOISE_SHARE * signal.mean()))
    correlation = (sensing @ sensing.conj().T).astype(np.complex128, copy=False)
    covariance = np.arcsin(correlation.view(float).clip(-1, 1)).view(complex) * (2 / np.pi)
    np.fill_diagonal(covariance, 1)
    factor = linalg.cho_factor(covariance, check_finite=False)
    weighted = linalg.cho_solve(factor, signs.reshape(len(signs), -1).T, check_finite=False)
    coefficients = np.sqrt(2 / np.pi) * sensing.conj().T @ weighted
    return np.asarray((basis @ coefficients.reshape(users, basis.shape[1], -1)).swapaxes(1, 2))
