"""The rules that score every estimate: its error, and what it is worth to an uplink with one-bit converters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import optimize, special

from testbed.captures.schema import Array
from testbed.models.statistics import TAILS
from testbed.radio.waveform.signals import decibels, power

COMBINERS = ("mrc", "zf")
_MIDPOINTS = (np.arange(200) + 0.5) / 200


def antenna_errors(estimate: Array, reference: Array, scale: float | None = None) -> tuple[Array, Array]:
    """[antenna]: squared error and squared reference. Zeros of `reference` are unused.

    By default the estimate gets the one real scale that suits it best, since signs carry no level.
    """
    used = reference.any(axis=1, keepdims=True)
    estimate, reference = (estimate * used).astype(complex), reference.astype(complex)
    if scale is None:
        scale = max(np.vdot(estimate, reference).real, 0) / (power(estimate).sum() + 1e-300)
    return power(scale * estimate - reference).sum(axis=(0, 2)), power(reference).sum(axis=(0, 2))


def nmse(estimate: Array, reference: Array, scale: float | None = None) -> float:
    errors, powers = antenna_errors(estimate, reference, scale)
    return float(errors.sum() / powers.sum())


def median_nmse(estimate: Array, reference: Array) -> float:
    """The middle antenna's, still after one scale for all."""
    errors, powers = antenna_errors(estimate, reference)
    return float(np.median(errors / (powers + 1e-300)))


def mean_interval_db(errors: Sequence[float]) -> tuple[float, float] | None:
    """A 95% interval for the mean of a few errors, in dB. None for one alone.

    Errors scatter by factors, so the mean is that of a log-normal, m + s^2 / 2 in the logarithms' mean and variance.
    The lower end is Cox's. His upper end is too low for a few errors, so that one is Krishnamoorthy and Mathew's: it
    averages over all variances that the sample allows.
    """
    if (count := len(errors)) < 2:
        return None
    logs = np.log(np.add(errors, 1e-20))
    variance = logs.var(ddof=1) + 1e-20
    reach = special.stdtrit(count - 1, TAILS[1]) * np.sqrt(variance / count + variance**2 / (2 * (count - 1)))
    allowed = variance * (count - 1) / special.chdtri(count - 1, _MIDPOINTS)

    def excess(end: float) -> float:
        return float(special.ndtr((end - allowed / 2) / np.sqrt(allowed / count)).mean() - TAILS[1])

    high = optimize.brentq(excess, 0, allowed.max() + 5 * allowed.max() ** 0.5)
    low_db, high_db = 10 / np.log(10) * (logs.mean() + np.array([variance / 2 - reach, high]))
    mean_db = decibels(float(np.mean(errors)))
    # After the best scale, no estimate errs by more than the channel's own power.
    return min(float(low_db), mean_db), float(np.clip(high_db, mean_db, 0))


def lead(errors: Sequence[float], others: Sequence[float]) -> dict[str, Any]:
    """How many dB the first errors lie below the others on the same soundings, on average, with Student's interval."""
    leads_db = 10 * np.log10(np.add(others, 1e-20) / np.add(errors, 1e-20))
    mean_db, count = float(leads_db.mean()), leads_db.size
    if count < 2:
        return {"db": mean_db, "interval_db": None}
    reach_db = float(special.stdtrit(count - 1, TAILS[1]) * leads_db.std(ddof=1) / count**0.5)
    return {"db": mean_db, "interval_db": [mean_db - reach_db, mean_db + reach_db]}


def uplink(estimate: Array, spectra: Array, sent: Array, combiner: str) -> tuple[float, Array]:
    """EVM as a power ratio, and the bit errors in each symbol, of QPSK data.

    `spectra` [antenna, symbol, subcarrier] are those of the signs, and `sent` is [user, symbol, subcarrier].
    """
    used = sent.any(axis=(0, 1))
    channel = estimate[..., used].transpose(2, 1, 0).astype(complex)
    if combiner == "zf":
        weights = np.linalg.pinv(channel)
    else:
        weights = channel.conj().swapaxes(1, 2) / (power(channel).sum(axis=1)[..., None] + 1e-300)
    # [subcarrier, user, symbol], turned so that what was sent is 1.
    combined = (weights @ spectra[..., used].transpose(2, 0, 1)) * sent[..., used].transpose(2, 0, 1).conj()
    # Each user has a gain control, which is set to make the error smallest.
    gains = np.maximum(combined.real.mean(axis=(0, 2)), 0) / (power(combined).mean(axis=(0, 2)) + 1e-300)
    wrong = (combined.real <= combined.imag).astype(int) + (combined.real < -combined.imag)
    return float(power(combined * gains[:, None] - 1).mean()), wrong.sum(axis=(0, 1))
