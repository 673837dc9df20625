"""The compiled decoder that counts errors: layered sum-product with early stopping."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from testbed.captures.errors import ConfigError, DataError
from testbed.captures.schema import Array
from testbed.models.decoding.lanes import (
    LANES,
    add,
    flip,
    load,
    maximum,
    minimum,
    multiply,
    splat,
    store,
    subtract,
)
from testbed.radio.waveform.compiled import compiled
from testbed.radio.waveform.ldpc import ParityChecks

# New channel LLRs [word, n] for the given words, from the decoder's extrinsic LLRs [word, n].
Feedback = Callable[[Array, Array], Array]

MAX_ITERATIONS = 1000
# Certainty enough for any use, and far from where single precision loses a check's message in a sum.
_MAX_LLR = 1e4
_BATCH = 256


class LdpcCode(ParityChecks):
    """An IEEE 802.11n code with its encoder and decoder. An LLR is log P(0)/P(1).

    >>> code = LdpcCode(648, "1/2")
    >>> bits = np.arange(code.k) % 2
    >>> llrs = 4.0 - 8.0 * code.encode(bits)
    >>> llrs[:20] *= -1
    >>> bool((code.decode(llrs) == bits).all())
    True
    """

    def decode(self, llrs: ArrayLike, iterations: int = 40, early_stop: bool = True) -> Array:
        """[..., n] LLRs to [..., k] information bits."""
        llrs = np.asarray(llrs)
        if llrs.shape[-1:] != (self.n,) or llrs.dtype.kind not in "iuf":
            raise DataError(f"decode needs real LLRs of shape [..., {self.n}]; got {llrs.dtype} {llrs.shape}.")
        if iterations not in range(MAX_ITERATIONS + 1):
            raise ConfigError(f"iterations must be a whole number from 0 to {MAX_ITERATIONS}, not {iterations!r}.")
        words = llrs.reshape(-1, self.n)
        bits = np.empty((len(words), self.k), np.uint8)
        for first in range(0, len(words), _BATCH):
            batch = words[first : first + _BATCH]
            if np.isnan(batch).any():
                raise DataError("The LLRs hold NaN. Use 0 for a bit about which nothing is known.")
            bits[first : first + _BATCH] = decode_words(self, batch, int(iterations), early_stop)[0][:, : self.k]
        return bits.reshape(*llrs.shape[:-1], self.k)


def decode_words(
    code: ParityChecks,
    llrs: Array,
    iterations: int,
    early_stop: bool = True,
    feedback: Feedback | None = None,
) -> tuple[Array, Array, Array]:
    """From LLRs [word, n] to hard decisions, whether each word passes its checks, and extrinsic LLRs of
    those that fail.

    With `feedback`, the channel LLRs are renewed between iterations: iterative demapping and decoding.
    """
    count, groups = len(llrs), -(-len(llrs) // LANES)
    channel = _bounded(llrs)
    padded = np.concatenate([channel, np.ones((groups * LANES - count, code.n), np.float32)])
    beliefs = np.ascontiguousarray(padded.reshape(groups, LANES, code.n).swapaxes(1, 2))
    messages = np.zeros((groups, code.check_bits.size, LANES), np.float32)
    bits, valid = padded < 0, np.zeros(len(padded), bool)

    def iterate(times: int) -> None:
        _iterate(beliefs, messages, code.check_starts, code.check_bits, times, early_stop, bits, valid)

    def extrinsic_of(words: Array) -> Array:
        return np.asarray(beliefs[words // LANES, :, words % LANES] - channel[words])

    iterate(min(iterations, 1) if feedback else iterations)
    for _ in range(iterations - 1):
        words = np.flatnonzero(~(valid[:count] & early_stop))
        if feedback is None or not words.size:
            break
        extrinsic = extrinsic_of(words)
        channel[words] = renewed = _bounded(feedback(words, extrinsic))
        beliefs[words // LANES, :, words % LANES] = renewed + extrinsic
        iterate(1)
    extrinsic, failed = np.zeros_like(channel), np.flatnonzero(~valid[:count])
    extrinsic[failed] = extrinsic_of(failed)
    return bits[:count], valid[:count], extrinsic


def _bounded(llrs: Array) -> Array:
    return np.asarray(np.clip(llrs, np.float32(-_MAX_LLR), np.float32(_MAX_LLR)), np.float32)


@compiled
def _correction(x: Any) -> Any:
    """log(1 + exp(-x)) for x >= 0, to within 0.015, as 0.693 (1 - x / 5.7)^4."""
    rest = maximum(subtract(splat(0.9124), multiply(x, splat(0.16))), splat(0.0))
    squared = multiply(rest, rest)
    return multiply(squared, squared)


@compiled
def _box_plus(a: Any, b: Any) -> Any:
    """The LLR of the sum of two bits."""
    x, y = flip(a, a), flip(b, b)
    small, large = minimum(x, y), maximum(x, y)
    size = add(small, subtract(_correction(add(x, y)), _correction(subtract(large, small))))
    return flip(size, flip(a, b))


@compiled
def _update_checks(belief: Array, message: Array, starts: Array, check_bits: Array, before: Array) -> None:
    """Each edge's new message sums all other edges of its check, from a forward and a backward pass."""
    for check in range(starts.size - 1):
        first, last = starts[check], starts[check + 1] - 1
        total = subtract(load(belief, check_bits[first]), load(message, first))
        for edge in range(first + 1, last):
            store(before, edge - first, total)
            total = _box_plus(total, subtract(load(belief, check_bits[edge]), load(message, edge)))
        later = subtract(load(belief, check_bits[last]), load(message, last))
        store(message, last, total)
        store(belief, check_bits[last], add(later, total))
        for edge in range(last - 1, first - 1, -1):
            heard = subtract(load(belief, check_bits[edge]), load(message, edge))
            reply = _box_plus(load(before, edge - first), later) if edge > first else later
            store(message, edge, reply)
            store(belief, check_bits[edge], add(heard, reply))
            later = _box_plus(later, heard)


@compiled
def _test_checks(belief: Array, starts: Array, check_bits: Array, verdict: Array) -> None:
    """Leave `verdict` positive in the lanes whose checks all hold. An undecided bit fails its checks."""
    worst = splat(1.0)
    for check in range(starts.size - 1):
        parity = splat(1.0)
        for edge in range(starts[check], starts[check + 1]):
            parity = flip(parity, load(belief, check_bits[edge]))
        worst = minimum(worst, parity)
    for bit in range(len(belief)):
        worst = minimum(worst, flip(load(belief, bit), load(belief, bit)))
    store(verdict, 0, worst)


@compiled
def _iterate(
    beliefs: Array,
    messages: Array,
    starts: Array,
    check_bits: Array,
    iterations: int,
    early_stop: bool,
    bits: Array,
    valid: Array,
) -> None:
    """Work on groups of words side by side. With early stopping, a word's result is its first valid one."""
    before = np.empty((np.max(starts[1:] - starts[:-1]), LANES), np.float32)
    verdict = np.empty(LANES, np.float32)
    for group in range(len(beliefs)):
        belief, passed = beliefs[group], valid[group * LANES : (group + 1) * LANES]
        for remaining in range(iterations - 1, -1, -1):
            if early_stop and passed.all():
                break
            _update_checks(belief, messages[group], starts, check_bits, before)
            if remaining and not early_stop:
                continue
            _test_checks(belief, starts, check_bits, verdict)
            for lane in range(LANES):
                if not (early_stop and passed[lane]) and (verdict[lane] > 0 or not remaining):
                    passed[lane] = verdict[lane] > 0
                    for bit in range(len(belief)):
                        bits[group * LANES + lane, bit] = belief[bit, lane] < 0
