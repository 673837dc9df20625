"""One uplink frame as the converters gave it, after synchronisation."""

from dataclasses import dataclass

import numpy as np

from testbed.captures.schema import Array
from testbed.radio.waveform.detection import without_dc
from testbed.radio.waveform.quantiser import DISTORTION_SHARES, Quantiser
from testbed.radio.waveform.sounding import SymbolTiming
from testbed.radio.waveform.uplink_symbols import UplinkNumerology


@dataclass(frozen=True)
class Observation:
    """The arrays are those of an `UplinkGrid`, without the frame axis and in the capture's unit."""

    plan: UplinkNumerology
    known: Array
    samples: Array
    thresholds: Array
    windows: Array
    carrier: Array
    timing: Array
    values: Array
    distortion_share: float
    """Of the converters' output power (Bussgang), and 0 at full resolution."""

    @classmethod
    def of(
        cls, output: Array, quantiser: Quantiser | None, timing: SymbolTiming, plan: UplinkNumerology, known: Array
    ) -> "Observation":
        """`output` [antenna, sample] is what the `quantiser` gave, or the capture itself."""
        windows, turns, carrier = timing.uncorrected(output)
        thresholds = quantiser.thresholds if quantiser else np.zeros((len(output), 0), np.float32)
        start = round(timing.times[0]) - plan.windows[0]
        return cls(
            plan,
            known,
            output.take(start + np.arange(plan.frame.length), axis=1, mode="clip"),
            np.zeros((len(output), 1), np.float32) if thresholds is None else thresholds,
            np.ascontiguousarray(windows),
            carrier,
            turns[:, plan.used],
            timing.spectra(without_dc(output))[..., plan.used],
            DISTORTION_SHARES[quantiser.bits] if quantiser else 0.0,
        )
