"""Yardsticks that are told the prior: full EP, the unquantised estimate and the Bayesian Cramér-Rao bound."""

import numpy as np
from scipy import linalg

from testbed.captures.schema import Array
from testbed.models.onebit.likelihood import intervals_of, mills_ratio
from testbed.models.onebit.sensing import Sensing, prior_basis, responses, with_offset_column
from testbed.models.onebit.settings import Context, Prior
from testbed.radio.waveform.signals import power

_ROUNDS, _DAMPING, _SETTLED = 60, 0.7, 1e-6


def full_ep(signs: Array, pilots: Array, prior: Prior, context: Context) -> Array:
    """Expectation propagation with a variance for every sample, and each antenna's whole posterior covariance."""
    basis = prior_basis(prior)
    matrix = with_offset_column(Sensing(pilots, context.carrier).matrix(basis))
    # Acts on (Re, Im) pairs of unit variance, and gives (I, Q) pairs with noise of unit variance.
    real = np.stack([matrix.conj().view(float), (1j * matrix.conj()).view(float)], axis=1).reshape(2 * len(matrix), -1)
    intervals = np.sqrt(2) * intervals_of(signs, context.thresholds).reshape(2, len(signs), -1).swapaxes(0, 1)
    means = [_posterior_mean(real, each) for each in intervals]
    return responses(basis, np.array(means).view(complex)[:, :-1] / np.sqrt(2))


def interval_derivatives(over: Array, under: Array) -> tuple[Array, Array]:
    """Slope and negated curvature of log P by the mean, which lies so many deviations over and under the two ends."""
    near, far = np.minimum(over, under), -np.minimum(np.maximum(over, under), 1e30)
    at_near, densities = mills_ratio(near), np.exp((near - far) * (near + far) / 2)
    if densities.any():
        at_near /= 1 - densities * at_near / mills_ratio(far)
    slopes = at_near * (1 - densities)
    return np.sign(under - over) * slopes, slopes**2 + at_near * (near - far * densities)


def _posterior_mean(matrix: Array, intervals: Array) -> Array:
    informative = np.isfinite(intervals).any(axis=0) & matrix.any(axis=1)
    rows, (lower, upper) = matrix[informative], intervals[:, informative]
    precisions, shifts, mean = np.zeros(len(rows)), np.zeros(len(rows)), np.zeros(matrix.shape[1])
    root: Array = np.eye(matrix.shape[1])
    for _ in range(_ROUNDS):
        whitened = rows @ root
        variances = np.vecdot(whitened, whitened)
        spreads = variances / (1 - variances * precisions)
        centres = spreads * (rows @ mean / variances - shifts)
        deviations = np.sqrt(1 + spreads)
        slopes, bends = interval_derivatives((centres - lower) / deviations, (upper - centres) / deviations)
        bends /= 1 + spreads
        precisions += _DAMPING * (bends / (1 - spreads * bends) - precisions)
        shifts += _DAMPING * ((centres * bends + slopes / deviations) / (1 - spreads * bends) - shifts)
        weighted = rows * np.sqrt(precisions.clip(0))[:, None]
        root = linalg.inv(linalg.cholesky(weighted.T @ weighted + np.eye(len(mean))))
        mean, earlier = root @ (shifts @ rows @ root), mean
        if np.sum((mean - earlier) ** 2) <= _SETTLED * (mean @ mean):
            break
    return mean


def unquantised(samples: Array, pilots: Array, prior: Prior, context: Context) -> Array:
    """The LMMSE estimate from the same samples at full resolution, given in units of the noise."""
    basis = prior_basis(prior)
    matrix = with_offset_column(Sensing(pilots, context.carrier).matrix(basis))
    information = matrix.conj().T @ matrix + np.eye(matrix.shape[1])
    return responses(basis, np.linalg.solve(information, matrix.conj().T @ samples.reshape(len(samples), -1).T)[:-1].T)


def cramer_rao_bound(pilots: Array, prior: Prior) -> float:
    """The Bayesian bound on the NMSE of any estimate from signs, if the channel is Gaussian with this prior."""
    basis = prior_basis(prior)
    matrix = Sensing(pilots, None).matrix(basis)
    # A sign's Fisher information is averaged over its sample's Gaussian. It vanishes a few deviations of the
    # noise away from zero, so the nodes follow whichever of the two is narrower.
    signal = power(matrix).sum(axis=1, keepdims=True)
    nodes, weights = np.polynomial.hermite_e.hermegauss(24)
    margins = nodes * np.sqrt(signal / (1 + signal))
    fisher = mills_ratio(margins) * mills_ratio(-margins) * np.exp(margins**2 / 2)
    averages = fisher @ (weights / weights.sum()) / np.sqrt(1 + signal[:, 0])
    errors = np.linalg.inv((matrix.conj().T * averages) @ matrix + np.eye(matrix.shape[1]))
    used = pilots.any(axis=(0, 1))
    lengths = np.kron(np.eye(len(pilots)), basis[used].conj().T @ basis[used])
    return float(np.trace(errors @ lengths).real / np.trace(lengths).real)
