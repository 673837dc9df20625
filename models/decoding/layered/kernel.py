"""The compiled loop that takes words through the layered decoder. Each code and arithmetic gets its own."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from testbed.captures.schema import Array
from testbed.models.decoding.layered.check_rules import EightBit, SumProduct
from testbed.models.decoding.layered.layers import iterate, lane_count, passes
from testbed.radio.waveform.compiled import compiled
from testbed.radio.waveform.ldpc import parity_checks

# Numba renews its cache when this file changes, but not when the files that write the instructions do.
_WRITERS = ("check_rules.py", "lanes.py", "layers.py")
_ALIGNMENT = 64
_MAX_ENTROPY, _MAX_DOUBLINGS = 0.75, 100


@compiled
def _mean_entropy(llrs: Array, scale: np.float32) -> np.float32:
    """Roughly the mean entropy of bits with these LLRs, once scaled. NaN if one is."""
    total, slope = np.float32(0), scale * np.float32(1 / 8)
    for index in range(llrs.size):
        rest = np.float32(1) - abs(llrs[index]) * slope
        rest = np.float32(0) if rest < 0 else rest
        total += rest * rest * rest
    return total / np.float32(llrs.size)


@compiled
def _fitting_scale(llrs: Array, redundancy: float) -> np.float32:
    """The factor that brings a word into the range of 8 bits: 1, unless its LLRs are far too sure or too faint.

    A word is scaled down only while the entropy that it then shows is well within what the code can resolve.
    """
    scale, wanted = np.float32(1), np.float32(0.6 * redundancy)
    entropy = _mean_entropy(llrs, scale)
    if entropy != entropy:
        return entropy
    if entropy > _MAX_ENTROPY:
        for _ in range(_MAX_DOUBLINGS):
            scale *= np.float32(2)
            if _mean_entropy(llrs, scale) < 0.9 * redundancy:
                break
        return scale
    while entropy < wanted and scale > 2.0**-24:
        halved = _mean_entropy(llrs, scale * np.float32(0.5))
        scale *= np.float32(1 - 0.5 * min(1.0, float((wanted - entropy) / (halved - entropy + 1e-9))))
        entropy = halved
    return scale


@compiled
def _aligned(length: int, like: Array) -> Array:
    room = np.zeros(length + _ALIGNMENT, like.dtype)
    first = -np.int64(room.ctypes.data) % _ALIGNMENT // like.itemsize
    return room[first : first + length]


@cache
def decoder_kernel(n: int, rate: str, eight_bit: bool) -> Callable[..., bool]:
    code, rule = parity_checks(n, rate), EightBit if eight_bit else SumProduct
    room, redundancy = n + lane_count(code), 1 - code.k / n
    steps, limit = np.float32(rule.STEPS_PER_LLR), np.float32(rule.MAX_CHANNEL)
    full = np.float32(rule.MAX_BELIEF)
    version = zlib.crc32(b"".join(Path(__file__).with_name(name).read_bytes() for name in _WRITERS))

    def decode(
        llrs: Array,
        words: Array,
        iterations: int,
        early_stop: bool,
        resume: bool,
        bits: Array,
        valid: Array,
        kept_messages: Array,
        extrinsic: Array,
        scales: Array,
    ) -> bool:
        """Row i of `llrs` belongs to row `words[i]` of the other arrays. False if the LLRs hold NaN.

        A word that fails leaves its `extrinsic` LLRs and its messages, unless those arrays have no rows.
        """
        size, _ = kept_messages.shape[1], version
        beliefs = _aligned(room, kept_messages), _aligned(room, kept_messages)
        messages = _aligned(size, kept_messages), _aligned(size, kept_messages)
        channels = np.empty((2, n), np.float32)
        held, left, taken = np.full(2, -1), np.zeros(2, np.int64), 0
        while True:
            for slot in range(2):
                if held[slot] >= 0 or taken == len(words):
                    continue
                word, given, channel, belief, message = (
                    words[taken],
                    llrs[taken],
                    channels[slot],
                    beliefs[slot],
                    messages[slot],
                )
                held[slot], left[slot], taken = word, iterations, taken + 1
                if not resume:
                    scale = _fitting_scale(given, redundancy)
                    if scale != scale:
                        return False
                    scales[word] = scale if eight_bit else 1
                factor = scales[word] * steps
                for bit in range(n):
                    value = min(max(given[bit] * factor, -limit), limit)
                    channel[bit] = belief[bit] = np.rint(value) if eight_bit else value
                if resume:
                    earlier, unit, kept = extrinsic[word], max(scales[word], np.float32(1)) * steps, kept_messages[word]
                    for bit in range(n):
                        told = np.rint(earlier[bit] * unit) if eight_bit else earlier[bit]
                        total = min(max(channel[bit] + told, -full), full)
                        # What finds no room is the channel's loss, since the messages must still add up.
                        belief[bit], channel[bit] = total, total - told
                    for edge in range(size):
                        message[edge] = kept[edge]
                else:
                    message[:] = 0
            if held[0] < 0 and held[1] < 0:
                return True
            iterate(n, rate, beliefs, messages)
            for slot in range(2):
                left[slot] -= 1
                word = held[slot]
                if word < 0 or (left[slot] and not early_stop):
                    continue
                belief, message = beliefs[slot], messages[slot]
                valid[word] = passes(n, rate, (belief,))
                if left[slot] and not valid[word]:
                    continue
                held[slot], decided = -1, bits[word]
                for bit in range(decided.size):
                    decided[bit] = belief[bit] < 0
                if len(extrinsic) and not valid[word]:
                    unit, channel = 1 / (max(scales[word], np.float32(1)) * steps), channels[slot]
                    later, kept = extrinsic[word], kept_messages[word]
                    for bit in range(n):
                        later[bit] = (np.float32(belief[bit]) - channel[bit]) * np.float32(unit)
                    for edge in range(size):
                        kept[edge] = message[edge]

    return compiled(decode)
