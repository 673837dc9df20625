"""Decoding whole frames: IDD, then a second try for failed blocks on a channel refined from the first."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from testbed.captures.request import CodedFrames
from testbed.captures.schema import Array
from testbed.models.autoencoder.settings import AutoencoderSettings
from testbed.models.decoding.demapping import BitDemapper, WithExactPriors, exact_demapper, to_symbol_order
from testbed.models.decoding.idd import decode_blocks
from testbed.models.decoding.own_waveform import OwnWaveform
from testbed.radio.waveform.constellation import label_bits
from testbed.radio.waveform.payload import BlockLayout, block_layout
from testbed.radio.waveform.receiver import Reception, refine
from testbed.radio.waveform.signals import power

_CERTAIN_LLR = np.float32(30)


@dataclass(frozen=True)
class Transceiver:
    constellation: Array
    demapper: BitDemapper
    waveform: OwnWaveform | None = None


def exact_transceiver(points: Array) -> Transceiver:
    return Transceiver(points, WithExactPriors(exact_demapper(points), points.size))


@dataclass(frozen=True)
class Decoded:
    indices: Array
    """[frame found]: each one's place in the request."""
    codewords: Array
    """[frame found, block, n]"""
    valid: Array
    """[frame found, block]: whether a block passes its parity checks."""
    k: int

    @property
    def bits(self) -> Array:
        """[frame found, block, k]"""
        return self.codewords[..., : self.k]


def decode_frames(
    reception: Reception | None, layout: BlockLayout, transceiver: Transceiver, settings: AutoencoderSettings
) -> Decoded:
    code = layout.checks
    if reception is None:
        return Decoded(np.empty(0, int), np.empty((0, 1, code.n), np.uint8), np.empty((0, 1), bool), code.k)

    def decode(heard: Reception, blocks: Array | slice) -> tuple[Array, Array, Array]:
        symbols, noise = layout.split(heard.symbols)[blocks], layout.split(heard.noise)[blocks]
        return decode_blocks(transceiver.demapper, symbols, noise, layout, settings)

    codewords, valid, extrinsic = decode(reception, slice(None))
    if settings.refine and not valid.all():
        extrinsic[valid] = np.where(codewords[valid], -_CERTAIN_LLR, _CERTAIN_LLR)
        refined = refine(
            reception, *_symbol_beliefs(extrinsic, layout, transceiver.constellation, reception.symbols.shape)
        )
        failed = np.flatnonzero(~valid)
        codewords[failed], valid[failed], _ = decode(refined, failed)
    return _by_frame(reception.indices, codewords, valid, layout)


def decode_own_waveform(
    samples: Array, request: CodedFrames, factor: float, transceiver: Transceiver, settings: AutoencoderSettings
) -> Decoded:
    """There is no second try, since only the user's code knows how to estimate the channel from its waveform."""
    assert transceiver.waveform
    layout = block_layout(request.code, request.bits_per_symbol)
    if (heard := transceiver.waveform.receive(samples, request, factor)) is None:
        return decode_frames(None, layout, transceiver, settings)
    indices, symbols, noise = heard
    codewords, valid, _ = decode_blocks(
        transceiver.demapper, layout.split(symbols), layout.split(noise), layout, settings
    )
    return _by_frame(indices, codewords, valid, layout)


def _by_frame(indices: Array, codewords: Array, valid: Array, layout: BlockLayout) -> Decoded:
    code = layout.checks
    return Decoded(indices, codewords.reshape(indices.size, -1, code.n), valid.reshape(indices.size, -1), code.k)


def _symbol_beliefs(llrs: Array, layout: BlockLayout, points: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Each data point's mean and variance. Those after a frame's last block are unknown."""
    moments = np.stack([points.real, points.imag, power(points)])
    parts = np.array_split(llrs, -(-len(llrs) // 32))
    expected = np.concatenate(
        [
            moments @ softmax(-label_bits(layout.bits_per_symbol) @ to_symbol_order(part, layout), axis=1)
            for part in parts
        ]
    )
    real, imag, energy = expected.swapaxes(0, 1).reshape(3, shape[0], -1)
    spare = [(0, 0), (0, shape[1] - real.shape[1])]
    return np.pad(real + 1j * imag, spare), np.pad(np.maximum(energy - real**2 - imag**2, 0), spare, constant_values=1)
