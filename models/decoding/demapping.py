"""From symbols to bit LLRs, given what the decoder believes of the other bits.

A demapper maps symbols and noise levels [...] to log-likelihoods [..., label]. The rest takes NumPy
arrays or torch tensors, so that training and counting cannot disagree.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from array_api_compat import array_namespace, device

from testbed.captures.errors import DataError
from testbed.captures.schema import Array
from testbed.radio.waveform.constellation import label_bits
from testbed.radio.waveform.payload import BlockLayout
from testbed.radio.waveform.signals import mean_power

Demapper = Callable[[Array, Array], Array]

# Both keep exp() within single precision, with room for an extrinsic LLR beyond any prior.
_MAX_PRIOR = 25.0
_LOG_FLOOR = -80.0


class BitDemapper(Protocol):
    """A receiver inside iterative demapping and decoding (IDD)."""

    def observe(self, symbols: Any, noise: Any) -> Any:
        """All that is worked out once from [word, symbol] inputs, as an array [word, ...]."""

    def extrinsic(self, evidence: Any, priors: Any) -> Any:
        """[word, bit, symbol] LLRs, each without its own prior."""


def _like(constant: Array, other: Any) -> Any:
    return array_namespace(other).asarray(constant, device=device(other))


def combine_priors(log_likelihoods: Any, priors: Any) -> Any:
    """Exact extrinsic LLRs [word, bit, symbol] from log-likelihoods [word, label, symbol] and prior LLRs."""
    xp, bits = array_namespace(priors), priors.shape[1]
    ones = label_bits(bits)
    priors = priors.clip(-_MAX_PRIOR, _MAX_PRIOR)
    scores = log_likelihoods - _like(ones, priors) @ priors
    weights = xp.exp((scores - xp.max(scores, axis=1, keepdims=True)).clip(_LOG_FLOOR, None))
    sums = xp.log(_like(np.concatenate([1 - ones.T, ones.T]), priors) @ weights)
    return sums[:, :bits] - sums[:, bits:] - priors


def to_symbol_order(llrs: Any, layout: BlockLayout) -> Any:
    """[word, n] to [word, bit, symbol]. Filler bits get 0."""
    slots = layout.bit_of_slot.reshape(layout.symbols, -1).T
    is_coded = (slots < layout.checks.n).astype(np.float32)
    return llrs[:, _like(np.minimum(slots, layout.checks.n - 1), llrs)] * _like(is_coded, llrs)


def to_codeword_order(llrs: Any, layout: BlockLayout) -> Any:
    """[word, bit, symbol] to [word, n]."""
    symbol, bit = np.divmod(layout.slot_of_bit, layout.bits_per_symbol)
    return llrs.reshape(len(llrs), -1)[:, _like(bit * layout.symbols + symbol, llrs)]


def gaussian_log_likelihoods(symbols: Any, noise: Any, points: Any) -> Any:
    """-|y - c|^2 / noise for each point c, as [..., label], up to a constant."""
    xp = array_namespace(symbols)
    features = xp.stack([2 * symbols.real, 2 * symbols.imag, -xp.ones_like(noise)], axis=-1) / noise[..., None]
    return features @ xp.stack([points.real, points.imag, points.real**2 + points.imag**2])


def exact_demapper(points: Array) -> Demapper:
    """Optimal in Gaussian noise, with each subcarrier's own level."""
    return lambda symbols, noise: gaussian_log_likelihoods(symbols, noise, points)


def single_level_demapper(points: Array) -> Demapper:
    """Treats each word's MMSE-equalised symbols as one AWGN channel, with the gain and noise that fit best."""

    def demap(symbols: Array, noise: Array) -> Array:
        shrink = 1 / (1 + noise)
        gain = shrink.mean(axis=-1, keepdims=True)
        level = (shrink * noise).mean(axis=-1, keepdims=True) / gain * mean_power(points)
        return np.asarray(
            gaussian_log_likelihoods(symbols * shrink / gain, np.broadcast_to(level, noise.shape), points)
        )

    return demap


@dataclass(frozen=True)
class WithExactPriors:
    """Any demapper as a `BitDemapper`."""

    demapper: Demapper
    labels: int

    def observe(self, symbols: Array, noise: Array) -> Array:
        scores = np.asarray(self.demapper(symbols, noise), np.float32)
        if scores.shape != (*symbols.shape, self.labels) or not np.isfinite(scores.max(axis=-1)).all():
            raise DataError(
                f"A demapper must return log-likelihoods of shape {(*symbols.shape, self.labels)}, "
                f"with no NaN or +inf; got shape {scores.shape}."
            )
        return np.ascontiguousarray(scores.swapaxes(1, 2))

    def extrinsic(self, evidence: Array, priors: Array) -> Array:
        return np.asarray(combine_priors(evidence, priors))
