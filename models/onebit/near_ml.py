"""The near maximum-likelihood estimator of Choi, Mo and Heath (2016), for wideband channels.

It maximises the likelihood of the signs within a ball, whose radius is a channel's expected length. Where the
paper is told the number of taps, this is told the subspace in which the prior stands above the estimate's noise.
"""

import numpy as np

from testbed.captures.schema import Array
from testbed.models.onebit.likelihood import evidence, intervals_of
from testbed.models.onebit.sensing import Sensing, prior_basis, responses
from testbed.models.onebit.settings import Context, Prior
from testbed.radio.waveform.quantiser import DISTORTION_SHARES
from testbed.radio.waveform.signals import power

_STEPS = 400


def near_ml(signs: Array, pilots: Array, prior: Prior, context: Context) -> Array:
    basis, sensing = prior_basis(prior), Sensing(pilots, context.carrier)
    strengths, energy = power(basis).sum(axis=0), power(pilots).sum(axis=1).mean()
    # A sign tells 2 / pi of what its sample would, and less the further the signal stands above the noise.
    share, snr = context.distortion_share, power(pilots).sum(axis=0).mean() / prior.noise_power
    information = energy * (1 - share) / np.sqrt(1 + snr * share / DISTORTION_SHARES[1])
    kept = (strengths * information > 1) | (strengths == strengths.max())
    basis, radius = basis[:, kept] / np.sqrt(strengths[kept]), np.sqrt(len(pilots) * strengths[kept].sum())
    matrix = sensing.matrix(basis)
    matrix = np.pad(matrix, [(0, 0), (0, 1)], constant_values=np.sqrt(power(matrix).mean())).astype(np.complex64)
    step, adjoint = 1 / np.linalg.eigvalsh(matrix.conj().T @ matrix).max(), matrix.conj()

    # Projected gradient ascent, with Nesterov's momentum. The last coefficient is the DC offset.
    estimate = ahead = np.zeros((len(signs), matrix.shape[1]), np.complex64)
    intervals = intervals_of(signs, context.thresholds)
    for done in range(_STEPS):
        slopes = evidence(intervals, (ahead @ matrix.T).reshape(signs.shape), np.zeros(1)).slopes
        earlier, estimate = estimate, ahead + step * slopes.reshape(len(signs), -1) @ adjoint
        estimate[:, :-1] /= np.maximum(1, np.linalg.norm(estimate[:, :-1], axis=1, keepdims=True) / radius)
        ahead = estimate + done / (done + 3) * (estimate - earlier)
    return responses(basis, estimate[:, :-1])
