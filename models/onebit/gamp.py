"""EM-GAMP, after Mo, Schniter and Heath (2018).

The channel's coefficients in angle and delay are independent draws from a mixture of a spike and Gaussians,
learned by expectation-maximisation. As in the paper, it is told the noise level and the channel's power, but
not the delay profile.
"""

import numpy as np
from scipy import fft, special

from testbed.captures.schema import Array
from testbed.models.onebit.likelihood import evidence, intervals_of
from testbed.models.onebit.sensing import Sensing
from testbed.models.onebit.settings import Context, Prior
from testbed.radio.waveform.signals import power

_ROUNDS, _DAMPING = 80, 0.8
# Told of less noise than this, it diverges on arrays whose antennas differ.
_MAX_SNR = 30.0
_FIRST_VARIANCES = np.array([0, 0.03, 0.3, 3, 30])
_FIRST_SHARES = np.array([0.6, 0.2, 0.1, 0.07, 0.03])


def em_gamp(signs: Array, pilots: Array, prior: Prior, context: Context) -> Array:
    sensing, (users, symbols, size) = Sensing(pilots, context.carrier), pilots.shape
    level, energies = min(1 / prior.noise_power, _MAX_SNR), power(pilots).sum(axis=1).mean(axis=1)[:, None, None] + 1e-9
    shares, variances = _FIRST_SHARES, _FIRST_VARIANCES * level
    # Taps in the half of the symbol around zero delay, so that unused subcarriers leave them determined.
    taps = np.abs(fft.fftfreq(size)) <= 0.25
    means = smoothed = np.zeros((users, len(signs), size), complex)
    uncertainties, slopes, curvature = np.full(users, level), np.zeros_like(signs), 0.0
    offsets = np.zeros((len(signs), 1, 1), np.complex64)
    intervals, scale = intervals_of(signs, context.thresholds), np.sqrt(level * prior.noise_power)
    for done in range(_ROUNDS):
        damping, spread = _DAMPING if done else 1.0, float(uncertainties @ energies.ravel()) / symbols
        expected = sensing.samples(fft.fft2(means, norm="ortho")) + offsets - spread * slopes
        seen = evidence(intervals, expected, np.full(1, spread), scale)
        slopes += damping * (seen.slopes - slopes)
        curvature += damping * (float(seen.curvatures.mean()) + 1e-12 - curvature)
        offsets += damping * slopes.mean(axis=(1, 2), keepdims=True) / curvature
        smoothed = smoothed + damping * (means - smoothed)

        errors = 1 / (curvature * energies)
        views = (smoothed + errors * fft.ifft2(sensing.matched(slopes), norm="ortho"))[..., taps]
        # [component, user, beam, tap]
        totals = variances[:, None, None, None] + errors
        beliefs = special.softmax(
            np.log(shares + 1e-12)[:, None, None, None] - np.log(totals) - power(views) / totals, axis=0
        )
        shrinks = 1 - errors / totals
        squares = beliefs * (shrinks**2 * power(views) + shrinks * errors)
        means = np.zeros_like(means)
        means[..., taps] = (beliefs * shrinks).sum(axis=0) * views
        uncertainties = (squares.sum(axis=0) - power(means[..., taps])).mean(axis=(1, 2)) * taps.mean()
        shares = beliefs.mean(axis=(1, 2, 3))
        variances = squares.mean(axis=(1, 2, 3)) / (shares + 1e-12)
        variances *= level / taps.mean() / max(shares @ variances, 1e-3 * level)
    return np.asarray(fft.fft2(means, norm="ortho") / scale)
