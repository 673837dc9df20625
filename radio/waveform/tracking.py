"""Following carrier phase and sample timing through frames, from the symbols that are known."""

import numpy as np
from scipy import fft

from testbed.captures.schema import Array
from testbed.radio.waveform.compiled import compiled
from testbed.radio.waveform.signals import phasor, power

# Phase variances a symbol, in square radians, among which the likeliest is taken.
_WANDER_CHOICES = np.geomspace(1e-7, 0.3, 14)
# The phases, in radians, among which each symbol's is sought where no pilot shows it.
_BLIND_PHASES = np.linspace(-1.8, 1.8, 49, dtype=np.float32)


def residual_drift(products: Array, subcarriers: Array) -> tuple[float, float]:
    """Fit the phase of [frame, symbol, subcarrier], received times conjugate sent, with a plane.

    Returns turns a symbol, and turns a symbol and subcarrier. The channel need not be known.
    """
    symbols = products.shape[1]
    half = symbols // 2
    spectrum = power(fft.fft(products[:64], 8 * symbols, axis=1)).sum(axis=(0, 2))
    carrier = fft.fftfreq(spectrum.size)[spectrum.argmax()]
    steady = products * phasor(-carrier * np.arange(symbols))[:, None]
    turned = steady[:, -half:].sum(axis=1) * steady[:, :half].sum(axis=1).conj()
    common = turned.sum(axis=1, keepdims=True)
    # Phase noise turns all subcarriers of a frame alike, so it is taken out before frames are added.
    tilted = turned * phasor(-np.angle(common) / (2 * np.pi))
    weights = np.abs(turned) + 1e-30
    lever = subcarriers - (weights @ subcarriers / weights.sum(axis=1))[:, None]
    pivot = weights.sum(axis=0) @ subcarriers / weights.sum()
    slope = (weights * lever * np.angle(tilted)).sum() / ((weights * lever**2).sum() + 1e-30)
    to_rate = 1 / (2 * np.pi * (symbols - half))
    return float(carrier + (np.angle(common.sum()) - slope * pivot) * to_rate), float(slope * to_rate)


def smooth_phase(correlations: Array, strengths: Array) -> Array:
    """The common phase of each [frame, symbol], in radians, as a random walk seen through noise.

    `correlations` sums received times conjugate expected values over the noise power; `strengths` is
    what that sum would be without noise. The walk's speed is learned from all frames together.
    """
    correlations, strengths = correlations.astype(np.complex128), strengths.astype(np.float64) + 1e-9
    misfits = [_kalman_smoother(correlations[:64], strengths[:64], wander)[1] for wander in _WANDER_CHOICES]
    return _kalman_smoother(correlations, strengths, _WANDER_CHOICES[np.argmin(misfits)])[0]


def blind_phases(symbols: Array, noise: Array, points: Array) -> Array:
    """The common phase [frame, symbol] of equalised data [frame, symbol, subcarrier], from the constellation alone.

    It is a random walk from 0, whose speed is learned. The forward-backward algorithm gives its mean.
    """
    turned = (phasor(_BLIND_PHASES / (2 * np.pi))[:, None] * points).ravel()
    terms = np.stack([2 * turned.real, 2 * turned.imag, -power(turned)], axis=1)
    scores = np.empty((*symbols.shape[:2], _BLIND_PHASES.size))
    # A phase between two of the choices must not look like a misfit.
    for frame, (seen, level) in enumerate(zip(symbols, noise + np.diff(_BLIND_PHASES)[0] ** 2 / 4, strict=True)):
        features = np.stack([seen.real, seen.imag, np.ones_like(level)]) / level
        exponents = terms @ features.reshape(3, -1) - (power(seen) / level).ravel()
        likelihoods = np.exp(exponents.clip(-60)).reshape(_BLIND_PHASES.size, points.size, *seen.shape).sum(axis=1)
        scores[frame] = np.log(likelihoods).sum(axis=-1).T
    evidence = np.exp(scores - scores.max(axis=-1, keepdims=True)) + 1e-12
    return max((_forward_backward(evidence, wander) for wander in _WANDER_CHOICES[6:-2]), key=lambda each: each[1])[0]


def _forward_backward(evidence: Array, wander: float) -> tuple[Array, float]:
    """Mean phases and the log-likelihood, for evidence [frame, symbol, phase]."""
    moves = np.exp(-(np.subtract.outer(_BLIND_PHASES, _BLIND_PHASES, dtype=float) ** 2) / (2 * wander))
    moves /= moves.sum(axis=1, keepdims=True)
    beliefs, belief, fit = np.empty_like(evidence), np.eye(len(moves))[len(moves) // 2], 0.0
    for symbol in range(evidence.shape[1]):
        belief = belief @ moves * evidence[:, symbol]
        fit += np.log(total := belief.sum(axis=1, keepdims=True)).sum()
        beliefs[:, symbol] = belief = belief / total
    later = np.ones_like(belief)
    for symbol in range(evidence.shape[1] - 1, 0, -1):
        later = (later * evidence[:, symbol]) @ moves.T
        beliefs[:, symbol - 1] *= (later := later / later.max(axis=1, keepdims=True))
    return beliefs @ _BLIND_PHASES / beliefs.sum(axis=-1), fit


@compiled
def _kalman_smoother(correlations: Array, strengths: Array, wander: float) -> tuple[Array, float]:
    phases: Array = np.empty(correlations.shape)
    variances = np.empty(correlations.shape[1])
    misfit = 0.0
    for frame in range(len(phases)):
        phase, variance = np.angle(correlations[frame, 0]), 1.0
        for symbol in range(phases.shape[1]):
            seen, strength = correlations[frame, symbol], strengths[frame, symbol]
            innovation = (seen.imag * np.cos(phase) - seen.real * np.sin(phase)) / strength
            total = variance + 0.5 / strength
            misfit += np.log(total) + innovation**2 / total
            phase += innovation * variance / total
            variances[symbol] = variance * 0.5 / strength / total
            phases[frame, symbol] = phase
            variance = variances[symbol] + wander
        for symbol in range(phases.shape[1] - 2, -1, -1):
            pull = variances[symbol] / (variances[symbol] + wander)
            phases[frame, symbol] += pull * (phases[frame, symbol + 1] - phases[frame, symbol])
    return phases, misfit
