"""The rules that score every estimate: its error, and what it is worth to an uplink with one-bit converters."""

import numpy as np

from testbed.captures.schema import Array
from testbed.radio.waveform.signals import power

COMBINERS = ("mrc", "zf")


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
    heard = (weights @ spectra[..., used].transpose(2, 0, 1)) * sent[..., used].transpose(2, 0, 1).conj()
    # Each user has a gain control, which is set to make the error smallest.
    gains = np.maximum(heard.real.mean(axis=(0, 2)), 0) / (power(heard).mean(axis=(0, 2)) + 1e-300)
    wrong = (heard.real <= heard.imag).astype(int) + (heard.real < -heard.imag)
    return float(power(heard * gains[:, None] - 1).mean()), wrong.sum(axis=(0, 1))
