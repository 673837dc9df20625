"""From the log-likelihoods of labels to bit LLRs, given what the decoder believes of the other bits.

As there are two decoders, there are two ways to combine them with priors: `combine_priors` for gradients, and
`extrinsic_llrs` for counting.
"""

from typing import Any

import numpy as np
from array_api_compat import array_namespace

from testbed.captures.schema import Array
from testbed.radio.waveform.compiled import compiled
from testbed.radio.waveform.constants import constant_like
from testbed.radio.waveform.constellation import label_bits
from testbed.radio.waveform.payload import BlockLayout

# Both keep exp() within single precision, with room for an extrinsic LLR beyond any prior.
_MAX_PRIOR = 20.0
_LOG_FLOOR = -80.0
# The same for products of a likelihood and a prior probability.
_LEAST_LOG_LIKELIHOOD, _LEAST_PRIOR = np.float32(-46), np.float32(1e-17)


def combine_priors(log_likelihoods: Any, priors: Any) -> Any:
    """Exact extrinsic LLRs [word, bit, symbol] from log-likelihoods [word, label, symbol] and prior LLRs."""
    xp, bits = array_namespace(priors), priors.shape[1]
    ones = constant_like(label_bits(bits), priors)
    priors = priors.clip(-_MAX_PRIOR, _MAX_PRIOR)
    scores = log_likelihoods - ones @ priors
    weights = xp.exp((scores - xp.max(scores, axis=1, keepdims=True)).clip(_LOG_FLOOR, None))
    sums = xp.log(xp.concat([1 - ones.T, ones.T]) @ weights)
    return sums[:, :bits] - sums[:, bits:] - priors


def to_symbol_order(llrs: Any, layout: BlockLayout) -> Any:
    """[word, n] to [word, bit, symbol]. Filler bits get 0."""
    coded, is_coded = layout.by_symbol
    ordered = array_namespace(llrs).take(llrs, constant_like(coded, llrs), axis=1).reshape(len(llrs), *is_coded.shape)
    return ordered if coded.size == layout.checks.n else ordered * constant_like(is_coded, llrs)


def to_codeword_order(llrs: Any, layout: BlockLayout) -> Any:
    """[word, bit, symbol] to [word, n]."""
    return array_namespace(llrs).take(llrs.reshape(len(llrs), -1), constant_like(layout.by_codeword, llrs), axis=1)


def gaussian_log_likelihoods(symbols: Any, noise: Any, points: Any) -> Any:
    """-|y - c|^2 / noise for each point c, as [..., label], up to a constant. Labels lie apart in memory."""
    xp, rows = array_namespace(symbols), (len(symbols), -1)
    weights = 1 / noise
    features = xp.stack(
        [each.reshape(rows) for each in (symbols.real * weights, symbols.imag * weights, weights)], axis=1
    )
    terms = xp.stack([2 * points.real, 2 * points.imag, -(points.real**2 + points.imag**2)], axis=-1)
    return (terms @ features).mT.reshape(*symbols.shape, -1)


def relative_likelihoods(log_likelihoods: Array) -> Array | None:
    """[word, label, symbol], in place, relative to each symbol's largest. None if one is NaN or +inf."""
    if not np.isfinite(best := log_likelihoods.max(axis=1, keepdims=True)).all():
        return None
    log_likelihoods -= best
    return np.asarray(
        np.exp(np.maximum(log_likelihoods, _LEAST_LOG_LIKELIHOOD, out=log_likelihoods), out=log_likelihoods)
    )


def extrinsic_llrs(likelihoods: Array, priors: Array) -> Array:
    """What `combine_priors` gives, from `relative_likelihoods`."""
    odds = np.negative(priors).clip(-_MAX_PRIOR, _MAX_PRIOR)
    _extrinsic_odds(likelihoods, np.exp(odds, out=odds))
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
