"""From symbols to bit LLRs, given what the decoder believes of the other bits.

A demapper maps symbols and noise levels [...] to log-likelihoods [..., label]. As there are two
decoders, there are two ways to combine those with priors: `combine_priors` for gradients, and `WithExactPriors`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from array_api_compat import array_namespace, device

from testbed.captures.errors import DataError
from testbed.captures.schema import Array
from testbed.radio.waveform.compiled import compiled
from testbed.radio.waveform.constellation import label_bits
from testbed.radio.waveform.payload import BlockLayout
from testbed.radio.waveform.signals import mean_power

Demapper = Callable[[Array, Array], Array]

# Both keep exp() within single precision, with room for an extrinsic LLR beyond any prior.
_MAX_PRIOR = 20.0
_LOG_FLOOR = -80.0
# The same for products of a likelihood and a prior probability.
_LEAST_LOG_LIKELIHOOD, _LEAST_PRIOR = np.float32(-46), np.float32(1e-17)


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
    coded, is_coded = layout.by_symbol
    ordered = array_namespace(llrs).take(llrs, _like(coded, llrs), axis=1).reshape(len(llrs), *is_coded.shape)
    return ordered if coded.size == layout.checks.n else ordered * _like(is_coded, llrs)


def to_codeword_order(llrs: Any, layout: BlockLayout) -> Any:
    """[word, bit, symbol] to [word, n]."""
    return array_namespace(llrs).take(llrs.reshape(len(llrs), -1), _like(layout.by_codeword, llrs), axis=1)


def gaussian_log_likelihoods(symbols: Any, noise: Any, points: Any) -> Any:
    """-|y - c|^2 / noise for each point c, as [..., label], up to a constant. Labels lie apart in memory."""
    xp = array_namespace(symbols)
    weights = 1 / noise
    features = xp.stack([symbols.real * weights, symbols.imag * weights, weights], axis=-2)
    terms = xp.stack([2 * points.real, 2 * points.imag, -(points.real**2 + points.imag**2)], axis=-1)
    return (terms @ features).mT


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
        """Likelihoods [word, label, symbol], relative to each symbol's largest."""
        scores = np.asarray(self.demapper(symbols, noise), np.float32)
        if scores.shape == (*symbols.shape, self.labels):
            by_label = scores.swapaxes(1, 2).copy()
            if np.isfinite(best := by_label.max(axis=1, keepdims=True)).all():
                by_label -= best
                return np.asarray(np.exp(np.maximum(by_label, _LEAST_LOG_LIKELIHOOD, out=by_label), out=by_label))
        raise DataError(
            f"A demapper must return log-likelihoods of shape {(*symbols.shape, self.labels)}, "
            f"with no NaN or +inf; got shape {scores.shape}."
        )

    def extrinsic(self, evidence: Array, priors: Array) -> Array:
        odds = np.negative(priors).clip(-_MAX_PRIOR, _MAX_PRIOR)
        _extrinsic_odds(evidence, np.exp(odds, out=odds))
        return np.asarray(np.log(odds, out=odds))


@compiled
def _extrinsic_odds(likelihoods: Array, odds: Array) -> None:
    """Replace each bit's prior odds of a 1, [word, bit, symbol], by the odds of a 0 that the rest give."""
    words, labels, symbols = likelihoods.shape
    weights, zeros, ones = (
        np.empty((labels, symbols), np.float32),
        np.empty(symbols, np.float32),
        np.empty(symbols, np.float32),
    )
    for word in range(words):
        # The labels' prior probabilities grow as a tree, the last bit first.
        weights[0], count = 1, 1
        for bit in range(odds.shape[1] - 1, -1, -1):
            prior = odds[word, bit]
            for symbol in range(symbols):
                zeros[symbol] = np.float32(1) / (np.float32(1) + prior[symbol])
                ones[symbol] = zeros[symbol] * prior[symbol]
            for label in range(count):
                low, high = weights[label], weights[label + count]
                for symbol in range(symbols):
                    high[symbol] = max(low[symbol] * ones[symbol], _LEAST_PRIOR)
                    low[symbol] = max(low[symbol] * zeros[symbol], _LEAST_PRIOR)
            count *= 2
        for label in range(labels):
            weight, likelihood = weights[label], likelihoods[word, label]
            for symbol in range(symbols):
                weight[symbol] *= likelihood[symbol]
        # Folding the tree up again sums out one bit after another.
        for bit in range(odds.shape[1]):
            prior, count = odds[word, bit], count // 2
            zeros[:], ones[:] = 0, 0
            for label in range(count):
                low, high = weights[label], weights[label + count]
                for symbol in range(symbols):
                    zeros[symbol] += low[symbol]
                    ones[symbol] += high[symbol]
                    low[symbol] += high[symbol]
            for symbol in range(symbols):
                prior[symbol] *= zeros[symbol] / ones[symbol]
