"""Cleaning channel and noise estimates, with no assumption about the room."""

from functools import cache

import numpy as np

from testbed.captures.schema import Array
from testbed.radio.waveform.delay_profiles import steering
from testbed.radio.waveform.numerology import Numerology
from testbed.radio.waveform.signals import power


def denoise_responses(responses: Array, noise_power: float, plan: Numerology, advance: float) -> Array:
    """Clean [frame, used subcarrier] estimates whose errors are white with `noise_power`.

    Responses to echoes within the prefix span few dimensions, and those of one capture fewer still.
    What lies outside the prefix is treated alike but apart, so it survives only if it is really there.
    """
    parts = [_shrink(responses @ basis.conj(), noise_power) @ basis.T for basis in _delay_bases(plan, advance)]
    return np.asarray(parts[0] + parts[1], np.complex64)


@cache
def _delay_bases(plan: Numerology, advance: float) -> list[Array]:
    delays = np.arange(0, plan.frame.prefix + 0.1, 0.5) - advance
    vectors, strengths, _ = np.linalg.svd(steering(plan.used, delays, plan.frame.fft_size))
    return np.split(vectors.astype(np.complex64), [np.sum(strengths > 0.03 * strengths[0])], axis=1)


def _shrink(matrix: Array, noise_power: float) -> Array:
    """The singular-value shrinkage with the least squared error in white noise (Gavish and Donoho)."""
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    aspect = min(matrix.shape) / max(matrix.shape)
    squared = values.astype(float) ** 2 / (max(matrix.shape) * noise_power) + 1e-30
    kept = np.sqrt(np.maximum((squared - aspect - 1) ** 2 - 4 * aspect, 0)) / squared
    return np.asarray(left * (values * kept * (squared > (1 + np.sqrt(aspect)) ** 2)).astype(np.float32) @ right)


def noise_by_subcarrier(idle: Array) -> Array:
    """Noise power of each subcarrier from [look, subcarrier], flat unless the looks show otherwise."""
    levels = power(idle).mean(axis=0) + 1e-15
    typical = levels[levels <= np.median(levels) * (2 + 12 / len(idle))].mean()
    # A spur keeps its own level. The rest is drawn to the mean by the share of its scatter that is chance.
    is_spur = levels > typical * (2 + 12 / len(idle))
    chance = typical**2 / len(idle)
    real_share = max(0.0, 1 - 1.5 * chance / (levels[~is_spur].var() + 1e-36))
    return np.asarray(np.where(is_spur, levels, typical + real_share * (levels - typical)))
