"""What several users send at once: orthogonal pilots, and the codewords of an uplink frame."""

from functools import cache

import numpy as np

from testbed.captures.request import CodedFrames, FrameFormat, UplinkFrame
from testbed.captures.schema import Array
from testbed.radio.waveform import streams
from testbed.radio.waveform.constellation import qam
from testbed.radio.waveform.numerology import TRAINING_SYMBOLS, Numerology
from testbed.radio.waveform.payload import payload_of


class UplinkNumerology(Numerology):
    """A frame whose payload begins with so many symbols of pilots."""

    def __init__(self, frame: FrameFormat, pilot_symbols: int) -> None:
        super().__init__(frame)
        self.pilot_symbols = slice(TRAINING_SYMBOLS, TRAINING_SYMBOLS + pilot_symbols)
        self.data_symbols = slice(self.pilot_symbols.stop, None)
        self.is_data[self.pilot_symbols] = False
        self.data_places = np.flatnonzero(self.is_data)


uplink_numerology = cache(UplinkNumerology)


def orthogonal_pilots(users: int, count: int, size: int, seed: int) -> Array:
    """[user, symbol, subcarrier], of modulus 1.

    Within each group of as many symbols as there are users, the users are orthogonal on every
    subcarrier. The random factors keep one-bit distortion from repeating between symbols.
    """
    groups = count // users
    code = np.fft.fft(np.eye(users)).astype(np.complex64)[:, None, :, None]
    by_user = streams.qpsk((users, groups, 1, size), seed, "sounding users")
    by_symbol = streams.qpsk((groups, users, size), seed, "sounding symbols")
    return np.asarray((code * by_user * by_symbol).reshape(users, -1, size))


def uplink_payload(request: UplinkFrame) -> tuple[Array, Array]:
    """The information bits [user, block, k], and all that follows the header [user, symbol, used subcarrier]."""
    users, frame, plan = request.users, request.data_frame, uplink_numerology(request.frame, request.pilot_symbols)
    points = qam(request.bits_per_symbol)
    payload = payload_of(
        CodedFrames(constellation=points, count=users, seed=request.seed, frame=frame, code=request.code)
    )
    # Where a single user's frame has pilots, each user sends known values of its own.
    data = streams.qpsk((users, frame.payload_symbols, plan.used.size), request.seed, "pilots")
    data[..., plan.data] = payload.symbols.reshape(users, -1, plan.data.size)
    pilots = orthogonal_pilots(users, request.pilot_symbols, plan.used.size, request.seed)
    return payload.information, np.concatenate([pilots, data], axis=1)
