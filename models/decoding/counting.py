"""The decoder that counts errors: layered, compiled, and stopping early."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import ArrayLike

from testbed.captures.errors import ConfigError, DataError
from testbed.captures.schema import Array
from testbed.models.decoding.layered.kernel import decoder_kernel
from testbed.models.decoding.layered.layers import message_count
from testbed.models.names import look_up
from testbed.models.threads import usable_cores
from testbed.radio.waveform.ldpc import ParityChecks

MAX_ITERATIONS = 1000
DECODERS = {"8-bit": "layered 8-bit approximate min*", "sum-product": "layered sum-product"}
_BATCH = 1024
_CERTAIN_LLR = np.float32(30)


class LdpcCode(ParityChecks):
    """An IEEE 802.11n code with its encoder and decoder. An LLR is log P(0)/P(1).

    >>> code = LdpcCode(648, "1/2")
    >>> bits = np.arange(code.k) % 2
    >>> llrs = 4.0 - 8.0 * code.encode(bits)
    >>> llrs[:20] *= -1
    >>> bool((code.decode(llrs) == bits).all())
    True
    """

    def decode(self, llrs: ArrayLike, iterations: int = 40, early_stop: bool = True, decoder: str = "8-bit") -> Array:
        """[..., n] LLRs to [..., k] information bits. `decoder` may also be "sum-product"."""
        llrs = np.asarray(llrs)
        if llrs.shape[-1:] != (self.n,) or llrs.dtype.kind not in "iuf":
            raise DataError(f"decode needs real LLRs of shape [..., {self.n}]; got {llrs.dtype} {llrs.shape}.")
        if iterations not in range(MAX_ITERATIONS + 1):
            raise ConfigError(f"iterations must be a whole number from 0 to {MAX_ITERATIONS}, not {iterations!r}.")
        look_up(DECODERS, decoder, "decoder")
        words = llrs.reshape(-1, self.n)
        bits = np.empty((len(words), self.k), np.uint8)

        def decode_batch(first: int) -> None:
            batch = slice(first, first + _BATCH)
            DecodingWords(self, decoder, bits[batch], keeps_state=False).advance(
                words[batch], int(iterations), early_stop
            )

        batches = range(0, len(words), _BATCH)
        if len(batches) > 1:
            with ThreadPoolExecutor(usable_cores()) as pool:
                list(pool.map(decode_batch, batches))
        else:
            decode_batch(0)
        return (bits if iterations else (words[:, : self.k] < 0).view(np.uint8)).reshape(*llrs.shape[:-1], self.k)


class DecodingWords:
    """Each word's hard decisions `bits`, whether it is `valid`, and the `extrinsic` LLRs of those that are not."""

    def __init__(self, code: ParityChecks, decoder: str, bits: Array, keeps_state: bool) -> None:
        self._kernel = decoder_kernel(code.n, code.rate, decoder == "8-bit")
        kept = len(bits) if keeps_state else 0
        self.bits, self.valid, self.extrinsic = bits, np.empty(len(bits), bool), np.zeros((kept, code.n), np.float32)
        self._messages = np.empty((kept, message_count(code)), np.int8 if decoder == "8-bit" else np.float32)
        self._scales = np.empty(len(bits), np.float32)

    def advance(self, llrs: Array, iterations: int, early_stop: bool = True, resumed: Array | None = None) -> None:
        """Start on all words, or go on with the `resumed` ones, whose new channel LLRs these are."""
        with np.errstate(over="ignore"):
            llrs = np.require(llrs, np.float32, ["C", "A", "W"])
        words = np.arange(len(llrs)) if resumed is None else resumed
        state = self.bits, self.valid, self._messages, self.extrinsic, self._scales
        if not self._kernel(llrs, words, max(iterations, 1), bool(early_stop), resumed is not None, *state):
            raise DataError("The LLRs hold NaN. Use 0 for a bit about which nothing is known.")

    def priors(self, words: Array | slice = slice(None)) -> Array:
        """[word, n]: what the decoder tells a demapper. A word that passes its checks is certain."""
        certain = _CERTAIN_LLR - 2 * _CERTAIN_LLR * self.bits[words]
        return np.where(self.valid[words, None], certain, self.extrinsic[words])


# New channel LLRs [word, n] for the words of these numbers.
Feedback = Callable[[DecodingWords, Array], Array]


def decode_words(
    code: ParityChecks, llrs: Array, iterations: int, decoder: str = "8-bit", feedback: Feedback | None = None
) -> DecodingWords:
    """With `feedback`, the LLRs [word, n] are renewed between iterations: iterative demapping and decoding."""
    words = DecodingWords(code, decoder, np.empty(llrs.shape, np.uint8), keeps_state=True)
    words.advance(llrs, 1 if feedback else iterations)
    for _ in range(iterations - 1):
        failed = np.flatnonzero(~words.valid)
        if feedback is None or not failed.size:
            break
        words.advance(feedback(words, failed), 1, resumed=failed)
    return words
