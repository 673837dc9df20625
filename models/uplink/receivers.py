"""The table of uplink receivers. Each takes an `UplinkGrid` to its codewords."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from testbed.captures.errors import ConfigError
from testbed.captures.request import UplinkFrame
from testbed.captures.schema import Array
from testbed.models.decoding.counting import DecodingWords
from testbed.models.decoding.idd import GridReceiver, decode_grid, first_llrs
from testbed.models.decoding.placement import Placement, placement
from testbed.models.decoding.settings import DecoderSettings
from testbed.models.names import TRUE_CHANNEL, check_new_name, look_up
from testbed.models.onebit.estimators import ESTIMATORS
from testbed.models.transceiver.parts import is_module
from testbed.models.transceiver.receivers import SymbolReceiver, exact_receiver
from testbed.models.uplink.channel import DEFAULT_ESTIMATOR
from testbed.models.uplink.ep import Detection
from testbed.models.uplink.grid import UplinkGrid
from testbed.radio.waveform.constellation import label_bits, qam
from testbed.radio.waveform.uplink_reception import plan_of
from testbed.radio.waveform.uplink_symbols import UplinkNumerology

# `joint` shares the decoder's iterations among so many turns. Most frames are done before the channel is revised.
_TURNS, _CHANNEL_FROM_TURN = 20, 2


@dataclass(frozen=True)
class Format:
    """What a receiver knows of the frames, which is not their seed."""

    plan: UplinkNumerology
    placement: Placement
    decoder: DecoderSettings

    @classmethod
    def of(cls, request: UplinkFrame, decoder: DecoderSettings) -> "Format":
        plan = plan_of(request)
        return cls(plan, placement(request.data_frame, request.code, request.bits_per_symbol, plan), decoder)

    @cached_property
    def points(self) -> Array:
        return qam(self.placement.bits)

    def on_whole_grid(self, scores: Array) -> Array:
        """A batch of one frame from [user, its last symbols, subcarrier, label]."""
        return np.pad(scores, [(0, 0), (len(self.plan.is_data) - scores.shape[1], 0), (0, 0), (0, 0)])[None]


Decode = Callable[[UplinkGrid, Format], Array]
"""A batch of one frame to its codewords [word, n], by user and then by block."""


def _decode(receiver: GridReceiver, grid: UplinkGrid, form: Format) -> Array:
    return np.asarray(decode_grid(receiver, grid, form.placement, form.decoder)[0][0])


def _lmmse(grid: UplinkGrid, form: Format) -> Array:
    return _decode(exact_receiver(form.points), grid, form)


def _ep(grid: UplinkGrid, form: Format) -> Array:
    detection = Detection(grid[0], form.plan, form.points, form.plan.data_symbols)
    detection.settle()
    return _decode(SymbolReceiver(lambda _: form.on_whole_grid(detection.log_likelihoods)), grid, form)


def _joint(grid: UplinkGrid, form: Format) -> Array:
    """Detection, decoding and channel estimation in turn, until every codeword passes its checks."""
    places, settings, symbols = form.placement, form.decoder, slice(form.plan.pilot_symbols.start, None)
    detection = Detection(grid[0], form.plan, form.points, symbols)
    detection.exchange()
    detection.exchange()
    receiver = SymbolReceiver(lambda _: form.on_whole_grid(detection.log_likelihoods))
    llrs, _ = first_llrs(receiver, grid, places)
    words = DecodingWords(places.layout.checks, settings.decoder, np.empty(llrs.shape, np.uint8), keeps_state=True)
    iterations = math.ceil(settings.iterations / _TURNS)
    words.advance(llrs, iterations)
    for turn in range(settings.iterations // iterations - 1):
        if not (failed := np.flatnonzero(~words.valid)).size:
            break
        priors = places.to_grid(words.priors(), 1)[0, :, symbols]
        detection.exchange(-priors @ label_bits(places.bits).T, learns_channel=turn >= _CHANNEL_FROM_TURN)
        _, demap = first_llrs(receiver, grid, places)
        assert demap
        words.advance(demap(words, failed), iterations, resumed=failed)
    return words.bits


RECEIVERS: dict[str, Decode] = {"lmmse": _lmmse, "ep": _ep, "joint": _joint, TRUE_CHANNEL: _ep}
BUILT_IN_RECEIVERS = tuple(RECEIVERS)


def register_detector(name: str, receiver: Any) -> None:
    """Add a receiver that `uplink.receivers` can name: a function or torch module from an `UplinkGrid` to LLRs.

    The LLRs are [frame, stream, symbol, subcarrier, bit]. If it has an argument `priors`, it takes part in iterative
    demapping and decoding, and its LLRs are extrinsic.
    """
    check_new_name(name, BUILT_IN_RECEIVERS)
    if not callable(receiver):
        raise ConfigError(f"A detector is a function or a torch module, not a {type(receiver).__name__}.")
    if is_module(receiver):
        from testbed.models.autoencoder.bridge import copy_of, on_arrays

        receiver = on_arrays(*copy_of(receiver))
    RECEIVERS[name] = partial(_decode, receiver)


def parts_of(name: str) -> tuple[Decode, str]:
    """The receiver and the estimator that a name such as "ep" or "lmmse+two-stage" stands for."""
    receiver, plus, estimator = name.partition("+")
    decode = look_up(RECEIVERS, receiver, "uplink.receivers", "Your own are registered with --plugin.")
    if plus and receiver == TRUE_CHANNEL:
        raise ConfigError(f"uplink.receivers: {TRUE_CHANNEL} is told the channel, so remove {plus + estimator!r}.")
    look_up(ESTIMATORS, estimator := estimator if plus else DEFAULT_ESTIMATOR, "uplink.receivers, after the +")
    return decode, estimator
