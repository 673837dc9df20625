"""Iterative demapping and decoding for counting errors, and the information that a demapper delivers."""

from collections.abc import Iterator

import numpy as np

from testbed.captures.schema import Array
from testbed.models.autoencoder.settings import AutoencoderSettings
from testbed.models.decoding.counting import decode_words
from testbed.models.decoding.demapping import BitDemapper, to_codeword_order, to_symbol_order
from testbed.radio.waveform.constellation import label_bits
from testbed.radio.waveform.payload import BlockLayout

# Likelihoods in a batch: few enough to stay in cache, and enough to spread the cost of each iteration's calls.
_BATCH_VALUES = 2**19


def _first_pass(demapper: BitDemapper, symbols: Array, noise: Array, bits: int) -> Iterator[tuple[slice, Array, Array]]:
    size = max(1, _BATCH_VALUES // (symbols.shape[1] * 2**bits))
    for first in range(0, len(symbols), size):
        batch = slice(first, first + size)
        evidence = demapper.observe(symbols[batch], noise[batch])
        no_priors = np.zeros((len(evidence), bits, symbols.shape[1]), np.float32)
        yield batch, evidence, demapper.extrinsic(evidence, no_priors)


def decode_blocks(
    demapper: BitDemapper,
    symbols: Array,
    noise: Array,
    layout: BlockLayout,
    settings: AutoencoderSettings,
) -> tuple[Array, Array, Array]:
    """What `decode_words` returns, from equalised symbols and their noise levels, [block, symbol]."""
    parts = []
    for _, evidence, llrs in _first_pass(demapper, symbols, noise, layout.bits_per_symbol):

        def demap_again(words: Array, priors: Array, evidence: Array = evidence) -> Array:
            llrs = demapper.extrinsic(evidence[words], to_symbol_order(priors, layout))
            return np.asarray(to_codeword_order(llrs, layout))

        channel = to_codeword_order(llrs, layout)
        parts.append(
            decode_words(
                layout.checks, channel, settings.iterations, settings.decoder, demap_again if settings.idd else None
            )
        )
    codewords, valid, extrinsic = map(np.concatenate, zip(*parts, strict=True))
    return codewords, valid, extrinsic


def bitwise_information(demapper: BitDemapper, symbols: Array, noise: Array, labels: Array, bits: int) -> float:
    """The bit-wise mutual information (BMI) that the demapper's LLRs prove, in bits a symbol."""
    surprise = 0.0
    for batch, _, llrs in _first_pass(demapper, symbols, noise, bits):
        signs = 1 - 2 * label_bits(bits)[labels[batch]].swapaxes(1, 2)
        surprise += float((np.maximum(-signs * llrs, 0) + np.log1p(np.exp(-np.abs(llrs)))).sum())
    return float(bits - surprise / np.log(2) / labels.size)
