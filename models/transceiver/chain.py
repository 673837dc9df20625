"""A whole transceiver on NumPy arrays: what it sends, and how it decodes what arrived."""

from dataclasses import dataclass

import numpy as np

from testbed.captures.request import CodedFrames
from testbed.captures.schema import Array
from testbed.models.decoding.idd import GridReceiver, decode_grid
from testbed.models.decoding.placement import placement_of
from testbed.models.decoding.settings import DecoderSettings
from testbed.models.transceiver.modulator import Modulator
from testbed.models.transceiver.receivers import exact_receiver
from testbed.radio.waveform.payload import data_in
from testbed.radio.waveform.receiver import Reception

# Each round of decoding adds to the channel's estimate.
_REFINEMENTS = 3


@dataclass(frozen=True)
class Decoded:
    """What a receiver made of a capture. The frames found are in the order sent.

    Where codewords run across frames, the first axis of all but `indices` has one entry, with all blocks.
    """

    indices: Array
    """[frame found]: each one's place in the request."""
    codewords: Array
    """[frame found, block, n]"""
    valid: Array
    """[frame found, block]: whether a block passes its parity checks."""
    k: int
    data: bytes | None = None
    """The user's bytes, if the frames carried any and their CRC holds. They are never given in part."""

    @property
    def bits(self) -> Array:
        """[frame found, block, k]"""
        return self.codewords[..., : self.k]


@dataclass(frozen=True)
class Transceiver:
    modulator: Modulator
    receiver: GridReceiver
    on_gpu: bool = False

    def decode(self, reception: Reception | None, request: CodedFrames, settings: DecoderSettings) -> Decoded:
        """With `settings.refine`, failed blocks are tried again on a channel refined from the first try."""
        placement = placement_of(request, reception.indices if reception else None)
        code, shape = placement.layout.checks, (0, placement.blocks)
        if reception is None:
            return Decoded(np.empty(0, int), np.empty((*shape, code.n), np.uint8), np.empty(shape, bool), code.k)
        codewords, valid, beliefs = decode_grid(self.receiver, reception.grid, placement, settings)
        for _ in range(settings.refine * _REFINEMENTS):
            if valid.all():
                break
            frames = np.flatnonzero(~valid.all(axis=1))
            earlier, reception = reception, reception.refined(*self.modulator.moments(beliefs, placement))
            if reception is earlier:
                break
            retried, passes, newer = decode_grid(
                self.receiver, reception.grid[placement.frames_of(frames)], placement, settings
            )
            codewords[frames] = np.where(valid[frames, :, None], codewords[frames], retried)
            beliefs[frames] = np.where(valid[frames, :, None], beliefs[frames], newer)
            earlier_count = valid.sum()
            valid[frames] |= passes
            # A steady channel's estimate gains only from blocks that decode.
            if valid.sum() == earlier_count and not reception.estimate.motion:
                break
        data = None
        if request.data is not None:
            information = np.zeros((request.count // placement.span, placement.blocks, code.k), np.uint8)
            information[placement.frames_of(reception.indices)] = codewords[..., : code.k]
            data = data_in(information.reshape(-1, code.k), placement.layout, request.seed)
        return Decoded(reception.indices, codewords, valid, code.k, data)


def exact_transceiver(points: Array) -> Transceiver:
    return Transceiver(Modulator.of(points), exact_receiver(points))
