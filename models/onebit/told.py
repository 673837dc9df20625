"""Yardsticks that are told the prior: full EP, the unquantised estimate and the Bayesian Cramér-Rao bound."""

import numpy as np
from scipy import linalg

from testbed.captures.schema import Array
from testbed.models.onebit.likelihood import mills_ratio
from testbed.models.onebit.sensing import Sensing, prior_basis, responses, with_offset_column
from testbed.models.onebit.settings import Context, Prior
from testbed.radio.waveform.signals import power

_ROUNDS, _DAMPING, _SETTLED = 60, 0.7, 1e-6


def full_ep(signs: Array, pilots: Array, prior: Prior, context: Context) -> Array:
    """Expectation propagation with a variance for every sign, and each antenna's whole posterior covariance."""
    basis = prior_basis(prior)
    matrix = with_offset_column(Sensing(pilots, context.carrier).matrix(basis))
    # Acts on (Re, Im) pairs of unit variance, and gives (I, Q) pairs with noise of unit variance.
    real = np.stack([matrix.conj().view(float), (1j * matrix.conj()).view(float)], axis=1).reshape(2 * len(matrix), -1)
    means = [_posterior_mean(real, np.sign(antenna.view(np.float32).ravel())) for antenna in signs]
    return responses(basis, np.array(means).view(complex)[:, :-1] / np.sqrt(2))


def _posterior_mean(matrix: Array, signs: Array) -> Array:
    rows = (matrix * signs[:, None])[(signs != 0) & matrix.any(axis=1)]
    precisions, shifts, mean = np.zeros(len(rows)), np.zeros(len(rows)), np.zeros(matrix.shape[1])
    root: Array = np.eye(matrix.shape[1])
    for _ in range(_ROUNDS):
        whitened = rows @ root
        variances = np.vecdot(whitened, whitened)
        spreads = variances / (1 - variances * precisions)
        centres = spreads * (rows @ mean / variances - shifts)
        margins = centres / np.sqrt(1 + spreads)
        ratios = mills_ratio(margins)
        bends = ratios * (ratios + margins) / (1 + spreads)
        precisions += _DAMPING * (bends / (1 - spreads * bends) - precisions)
        shifts += _DAMPING * ((centres * bends + ratios / np.sqrt(1 + spreads)) / (1 - spreads * bends) - shifts)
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
