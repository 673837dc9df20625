"""From a request's seed to its bits, labels and symbols, and the way that codewords lie in a frame."""

import struct
import zlib
from dataclasses import dataclass
from functools import cache

import numpy as np

from testbed.captures.request import DATA_HEADER_BYTES, CodedFrames, CodeFormat, FrameFormat, symbols_per_block
from testbed.captures.schema import Array
from testbed.radio.waveform import streams
from testbed.radio.waveform.ldpc import parity_checks


class BlockLayout:
    """How one interleaved codeword fills whole symbols. Random filler bits complete the last."""

    def __init__(self, code: CodeFormat, bits_per_symbol: int) -> None:
        self.checks = parity_checks(code.length, code.rate)
        self.bits_per_symbol = bits_per_symbol
        self.symbols = symbols_per_block(code, bits_per_symbol)
        # Slot `symbol * bits_per_symbol + bit` carries bit `bit_of_slot[slot]`; from n on, that is filler.
        self.bit_of_slot = streams.permutation(self.symbols * bits_per_symbol, "interleaver")
        # The same in the demappers' order, [bit, symbol]: each place's coded bit and whether it has one, and back.
        places = self.bit_of_slot.reshape(self.symbols, -1).T
        self.by_symbol = np.minimum(places, code.length - 1).ravel(), (places < code.length).astype(np.float32)
        self.by_codeword: Array = np.argsort(places.ravel())[: code.length]

    def blocks_in(self, frame: FrameFormat, count: int = 1) -> int:
        """In a request of so many frames."""
        span = frame.span(count)
        return count // span * (span * frame.data_points // self.symbols)

    def random_bits(self, blocks: int, seed: int) -> Array:
        """[block, slot]. The first k of each block are its information, or scramble the user's."""
        return streams.bits((blocks, self.bit_of_slot.size), seed, "payload")

    def draw(self, blocks: int, seed: int, data: bytes | None = None) -> tuple[Array, Array]:
        """Information bits [block, k] and the labels [block, symbol] that carry them."""
        bits = self.random_bits(blocks, seed)
        information = bits[:, : self.checks.k]
        if data is not None:
            message = np.frombuffer(struct.pack("<II", len(data), zlib.crc32(data)) + data, np.uint8)
            information ^= np.unpackbits(message, count=information.size).reshape(information.shape)
        bits[:, : self.checks.n] = self.checks.encode(information)
        return information, self.labels_of(bits)

    def labels_of(self, bits: Array) -> Array:
        """[block, symbol] from codewords [block, n], or from those with their filler bits behind them."""
        slots = bits.take(self.bit_of_slot, axis=1, mode="clip")
        return _to_labels(slots.reshape(len(bits), self.symbols, self.bits_per_symbol))


block_layout = cache(BlockLayout)


def _to_labels(bits: Array) -> Array:
    labels = np.zeros(bits.shape[:-1], np.uint8)
    for bit in np.moveaxis(bits, -1, 0):
        labels = 2 * labels + bit
    return labels


@dataclass(frozen=True)
class Payload:
    information: Array
    """[frame, block, k]. Where codewords run across frames, the first axis has one entry for all of them."""
    labels: Array
    """[frame, data point]"""
    symbols: Array
    """[frame, data point]: the constellation's points, exploration noise included."""


def payload_of(request: CodedFrames) -> Payload:
    layout = block_layout(request.code, request.bits_per_symbol)
    blocks, spans = layout.blocks_in(request.frame, request.count), request.count // request.frame.span(request.count)
    information, labels = layout.draw(blocks, request.seed, request.data)
    spare = (request.count * request.frame.data_points - labels.size) // spans
    filler = streams.bits((spans, spare, request.bits_per_symbol), request.seed, "filler")
    labels = np.concatenate([labels.reshape(spans, -1), _to_labels(filler)], axis=1).reshape(request.count, -1)
    symbols = explored(request.constellation.take(labels), request)
    return Payload(information.reshape(spans, blocks // spans, -1), labels, symbols)


def exploration_noise(request: CodedFrames) -> Array:
    """[frame, data point], of power 1."""
    return streams.gaussian((request.count, request.frame.data_points), request.seed, "exploration")


def explored(values: Array, request: CodedFrames) -> Array:
    """sqrt(1 - s^2) values + s noise, for [frame, data point] and the request's deviation s."""
    std = request.exploration_std
    return np.asarray((1 - std**2) ** 0.5 * values + std * exploration_noise(request)) if std else values


def data_in(information: Array, layout: BlockLayout, seed: int) -> bytes | None:
    """The user's bytes in all of a request's blocks [block, k], in order. None unless their CRC holds."""
    message = np.packbits(information ^ layout.random_bits(len(information), seed)[:, : layout.checks.k]).tobytes()
    length, checksum = struct.unpack_from("<II", message)
    data = message[DATA_HEADER_BYTES : DATA_HEADER_BYTES + length]
    return data if (len(data), zlib.crc32(data)) == (length, checksum) else None
