"""Estimators that treat quantisation as a gain and uncorrelated distortion (Bussgang)."""

import numpy as np
from scipy import fft, linalg

from testbed.captures.errors import ConfigError
from testbed.captures.schema import Array
from testbed.models.onebit.sensing import Sensing, prior_basis, responses, without_offset
from testbed.models.onebit.settings import Context, Prior
from testbed.radio.waveform.quantiser import DISTORTION_SHARES
from testbed.radio.waveform.signals import power

# The covariance of this many samples takes half a gigabyte.
_MAX_OBSERVATIONS = 8192
# Assuming less noise than this share of the signal would amplify every small error in timing, phase or prior.
_MIN_NOISE_SHARE = 0.05


def bussgang_least_squares(signs: Array, pilots: Array, _: Context) -> Array:
    """Least squares on each subcarrier. With orthogonal pilots it is the mean of diag(F r x^H)."""
    spectra = fft.fft(signs, norm="ortho").transpose(2, 1, 0)
    return np.asarray((np.linalg.pinv(pilots.transpose(2, 1, 0), rcond=1e-4) @ spectra).transpose(1, 2, 0))


def bussgang_lmmse(signs: Array, pilots: Array, prior: Prior, context: Context) -> Array:
    """The best linear estimate, with the signs' exact covariance from the arcsine law.

    The distortion of finer converters is taken to be white.
    """
    if pilots[0].size > _MAX_OBSERVATIONS:
        raise ConfigError(f"blmmse takes at most {_MAX_OBSERVATIONS} samples an antenna. Use fewer pilot symbols.")
    basis = prior_basis(prior)
    sensing = Sensing(pilots, context.carrier).matrix(basis)
    signal = power(sensing).sum(axis=1, keepdims=True)
    share = context.distortion_share
    # Finer converters add less distortion of their own, and so can afford to assume less noise.
    totals = signal + max(1, _MIN_NOISE_SHARE * share / DISTORTION_SHARES[1] * signal.mean())
    sensing /= np.sqrt(totals)
    sensing = sensing.astype(np.complex64)
    correlation = sensing @ sensing.conj().T
    if context.thresholds is None:
        covariance = np.arcsin(correlation.view(np.float32).clip(-1, 1)).view(np.complex64) * (2 / np.pi)
    else:
        covariance, signs = correlation * (1 - share), signs / np.sqrt((1 - share) * totals.reshape(signs.shape[1:]))
    np.fill_diagonal(covariance, 1)
    factor = linalg.cho_factor(covariance, check_finite=False)
    weighted = linalg.cho_solve(factor, without_offset(signs).reshape(len(signs), -1).T, check_finite=False)
    return responses(basis, np.sqrt(1 - share) * weighted.T @ sensing.conj())
