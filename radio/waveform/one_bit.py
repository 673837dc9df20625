"""What an array with converters of a few bits sees of a sounding. It is the raw samples that are quantised."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft

from testbed.captures.schema import Array
from testbed.radio.waveform.detection import without_dc
from testbed.radio.waveform.quantiser import Quantiser
from testbed.radio.waveform.sounding import Sounded, SymbolTiming, align_like

# Reference symbols that also serve as uplink data.
_DATA_SYMBOLS = 64


@dataclass(frozen=True)
class Observed:
    windows: Array
    """[antenna, symbol, sample]: the raw pilots at full resolution, without their prefixes."""
    pilots: Array
    """[user, symbol, FFT bin], with each symbol's timing in it."""
    carrier: Array
    """[symbol, sample]"""
    quantiser: Quantiser
    data_spectra: Array | None = None
    """[antenna, symbol, FFT bin] of further quantised symbols, which all users sent at once. None without data."""
    data: Array | None = None
    """[user, symbol, FFT bin]: what those held."""

    def first(self, symbols: int) -> "Observed":
        return replace(
            self, windows=self.windows[:, :symbols], pilots=self.pilots[:, :symbols], carrier=self.carrier[:symbols]
        )


@dataclass(frozen=True)
class Draw:
    """One sounding of all users, or one of each user in turn."""

    turns: Sequence[Sounded]

    @property
    def reference(self) -> Array:
        return np.concatenate([turn.reference for turn in self.turns])

    @property
    def pilot_symbols(self) -> int:
        return sum(int(turn.is_pilot.sum()) for turn in self.turns)

    @property
    def signal_power(self) -> float:
        return float(np.mean([turn.signal_power for turn in self.turns]))

    @property
    def noise_power(self) -> float:
        return float(np.mean([turn.noise_power for turn in self.turns]))

    @property
    def distortion_power(self) -> float:
        return float(np.mean([turn.distortion_power for turn in self.turns]))

    @property
    def reference_error(self) -> float:
        return float(np.mean([turn.reference_error * turn.signal_power for turn in self.turns])) / self.signal_power

    def observe(self, samples: Sequence[Array], from_signs: bool, bits: int = 1) -> Observed | None:
        """From each turn's samples, or a noisier copy of them. None if the signs do not show the frames."""
        # Another testbed's recording may be mostly silence, so there the gain is set on the symbols alone.
        measured = [
            raw if turn.request else turn.alignment.uncorrected(raw)[0]
            for turn, raw in zip(self.turns, samples, strict=True)
        ]
        quantiser, alignments = Quantiser.with_gain_control(bits, np.concatenate(measured, axis=1)), []
        for turn, raw in zip(self.turns, samples, strict=True):
            found = align_like(turn, quantiser(raw)) if from_signs and turn.request else turn.alignment
            if found is None:
                return None
            alignments.append(found.anchored_like(turn.alignment))
        parts = [
            alignment.only(turn.is_pilot).uncorrected(raw)
            for turn, raw, alignment in zip(self.turns, samples, alignments, strict=True)
        ]
        # Turns are interleaved, so that the first few symbols hold every user.
        windows, timing, carrier = (
            np.stack(each, axis=-2).reshape(*each[0].shape[:-2], -1, each[0].shape[-1])
            for each in zip(*parts, strict=True)
        )
        count = len(self.turns)
        pilots = np.zeros((len(self.reference), *timing.shape), np.complex64)
        for index, turn in enumerate(self.turns):
            pilots[index::count, index::count] = turn.symbols[:, turn.is_pilot]
        data = self._data(samples, alignments, quantiser) if self.turns[0].carries_data else ()
        return Observed(windows, pilots * timing, carrier, quantiser, *data)

    def _data(
        self, samples: Sequence[Array], alignments: Sequence[SymbolTiming], quantiser: Quantiser
    ) -> tuple[Array, Array]:
        chosen = np.flatnonzero(~self.turns[0].is_pilot)[:_DATA_SYMBOLS]
        data = np.concatenate([turn.symbols[:, chosen] for turn in self.turns])
        if len(self.turns) == 1:
            return alignments[0].only(chosen).spectra(without_dc(quantiser(samples[0]))), data
        # Signs do not add, so users who were recorded apart meet at full resolution.
        together = np.sum(
            [each.only(chosen).spectra(without_dc(raw)) for raw, each in zip(samples, alignments, strict=True)], axis=0
        )
        together = fft.ifft(together)
        return fft.fft(Quantiser.with_gain_control(quantiser.bits, together)(together), norm="ortho"), data
