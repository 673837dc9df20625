"""The transmitting half of the chain: labels, mapper, OFDM and preamble, shaper, samples."""

import copy
import hashlib
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from array_api_compat import array_namespace
from scipy.special import expit, softmax

from testbed.captures.request import IDLE_SYMBOLS, CodedFrames, FrameFormat, constellation_sha256
from testbed.captures.schema import Array
from testbed.models.decoding.demapping import to_symbol_order
from testbed.models.decoding.placement import Placement
from testbed.models.transceiver.mapping import Mapper, checked_power, mapped, require_like, table_of
from testbed.radio.waveform.constants import constant_like
from testbed.radio.waveform.constellation import label_bits, qam
from testbed.radio.waveform.framing import coded_frames, without_clipping
from testbed.radio.waveform.numerology import Numerology, numerology
from testbed.radio.waveform.oversampling import silence_gate
from testbed.radio.waveform.payload import explored, payload_of
from testbed.radio.waveform.signals import power, power_of

# Whole frames [frame, stream, radio sample] at power 1, and `backoff_db` if it declares that, to the same shape.
Shaper = Callable[..., Any]

_BELIEF_DRAWS = 8


def takes_backoff(shaper: Shaper) -> bool:
    """A predistorter has to know how far below full scale its output will be sent."""
    return "backoff_db" in inspect.signature(getattr(shaper, "forward", shaper)).parameters


def at_unit_power(frames: Any, plan: Numerology) -> Any:
    """From subcarriers at power 1."""
    return frames * (plan.frame.fft_size / plan.used.size) ** 0.5


def shaped(frames: Any, shaper: Shaper | None, plan: Numerology, drive_db: Any = 0.0) -> Any:
    """From subcarriers at power 1 to the converter's scale, for arrays and tensors.

    Whatever a shaper returns, the silence is zeroed, and the rest has the mean power of `frame.backoff_db`,
    raised by `drive_db`.
    """
    if shaper is None:
        return frames * (plan.amplitude * 10 ** (drive_db / 20))
    xp, frame, gate = array_namespace(frames), plan.frame, silence_gate(plan.frame)
    backoff_db = frame.backoff_db - drive_db
    told = {"backoff_db": backoff_db} if takes_backoff(shaper) else {}
    output = require_like(shaper(at_unit_power(frames, plan), **told), frames, "shaper")
    end = np.count_nonzero(gate)
    sent = xp.astype(output[..., :end], xp.complex64) * constant_like(gate, frames)[:end]
    gain = (10 ** (-backoff_db / 10) / (active_power(sent, frame) + 1e-30)) ** 0.5
    return xp.concat([sent * gain, xp.zeros_like(frames[..., end:])], axis=-1)


def active_power(frames: Any, frame: FrameFormat) -> Any:
    """The mean power of [..., radio sample] before the silence."""
    return power_of(frames[..., : frame.radio_length - IDLE_SYMBOLS * frame.symbol_length * frame.oversampling]).mean()


class Modulator:
    """A mapper and a shaper on NumPy arrays, for as long as their weights stay as they are."""

    def __init__(
        self, mapper: Mapper | None, shaper: Shaper | None, frame: FrameFormat, bits: int, identity: bytes = b""
    ) -> None:
        """Without a mapper, it sends Gray QAM. `identity` tells this transmitter from others that are no table."""
        self.mapper, self.shaper, self.bits, self.drive_db = mapper or qam(bits).take, shaper, bits, 0.0
        table = table_of(self.mapper, numerology(frame), bits)
        # Gray QAM is the same signal for every setup, whatever the rounding in its mapper.
        self.constellation = qam(bits) if table is not None and np.allclose(table, qam(bits), 0, 1e-6) else table
        self.renders = self.constellation is None or shaper is not None
        self.sha256 = (
            constellation_sha256(self.constellation)
            if self.constellation is not None and not self.renders
            else hashlib.sha256(identity).hexdigest()
        )

    @classmethod
    def of(cls, points: Array) -> "Modulator":
        return cls(points.take, None, FrameFormat(), points.size.bit_length() - 1)

    def at_drive(self, drive_db: float) -> "Modulator":
        """The same transmitter, sending so far above `frame.backoff_db`."""
        driven = copy.copy(self)
        driven.drive_db = drive_db
        return driven

    def request(self, **options: Any) -> CodedFrames:
        """`CodedFrames` from this transmitter. The options are the other fields of that class."""
        options = {"drive_db": self.drive_db} | options
        plain = CodedFrames(
            constellation=qam(self.bits) if self.constellation is None else self.constellation, **options
        )
        if not self.renders:
            return plain
        named = plain.model_copy(
            update={"transmitter_sha256": self.sha256, "mapper_is_table": self.constellation is not None}
        )
        frames = coded_frames(named, explored(self.values(named), named))
        frames = shaped(frames, self.shaper, numerology(named.frame), named.drive_db)
        checked_power(frames, "shaper")
        return CodedFrames.model_validate(vars(named) | {"samples": without_clipping(frames).reshape(1, -1)})

    def values(self, request: CodedFrames) -> Array:
        """[frame, data point] at power 1, without exploration."""
        return self._map(payload_of(request).labels, request.frame)

    def _map(self, labels: Array, frame: FrameFormat) -> Array:
        if self.constellation is not None:
            return self.constellation.take(labels)
        return mapped(self.mapper, labels.reshape(len(labels), 1, frame.payload_symbols, -1)).reshape(labels.shape)

    def moments(self, beliefs: Array, placement: Placement) -> tuple[Array, Array]:
        """Each sent value's mean and variance, [frame, data point], from a decoder's LLRs [frame, block, n]."""
        layout, frame, frames = placement.layout, placement.plan.frame, len(beliefs)
        llrs = to_symbol_order(beliefs.reshape(-1, layout.checks.n), layout)
        spare = [(0, 0), (0, placement.span * frame.data_points - placement.blocks * layout.symbols)]

        def by_frame(values: Array, filler: float = 0.0) -> Array:
            padded = np.pad(values, spare + [(0, 0)] * (values.ndim - 2), constant_values=filler)
            return np.asarray(placement.found_among(padded.reshape(-1, frame.data_points, *values.shape[2:])))

        if (points := self.constellation) is None:
            # Any mapper's moments can be had by drawing labels from the beliefs.
            ones = expit(-by_frame(llrs.swapaxes(1, 2).reshape(frames, -1, self.bits)))
            rng, weights = np.random.default_rng(0), 2 ** np.arange(self.bits)[::-1]
            draws = [self._map((rng.random(ones.shape, "f") < ones) @ weights, frame) for _ in range(_BELIEF_DRAWS)]
            return np.mean(draws, axis=0), np.var(draws, axis=0, ddof=1)
        terms = np.stack([points.real, points.imag, power(points)])
        parts = np.array_split(llrs, -(-len(llrs) // 32))
        expected = np.concatenate([terms @ softmax(-label_bits(self.bits) @ part, axis=1) for part in parts])
        real, imag, energy = expected.swapaxes(0, 1).reshape(3, frames, -1)
        return by_frame(real + 1j * imag), by_frame(np.maximum(energy - real**2 - imag**2, 0), 1)
