"""Channels that a sounding cannot measure as it is: those that move, and those that outlast the prefix."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from testbed.radio.waveform.one_bit import Draw
from testbed.radio.waveform.signals import decibels
from testbed.radio.waveform.sounding import first_frame, pilots_in_one_frame

MOVED, LATE_ECHOES = "channel moved", "echoes outlast the prefix"
# Relative to the signal: a fault is named from the first level on, and from the second no error is given at all.
_NAMED_DB, _WITHHELD_DB = -25.0, -15.0


@dataclass(frozen=True)
class Checked:
    draws: list[Draw]
    problems: dict[str, str]
    """From a name to a sentence with the remedy."""
    reference_error_db: float
    """With the faults that were named, since the reference is no nearer to the channel than they allow."""
    in_one_frame: bool
    is_scored: bool


def _mean(draws: Sequence[Draw], field: str) -> float:
    return float(np.mean([getattr(turn, field) for draw in draws for turn in draw.turns]))


def _doubt(draws: Sequence[Draw]) -> float:
    return _mean(draws, "movement") + _mean(draws, "reference_error")


def check_channel(draws: list[Draw], pilot_symbols: int) -> Checked:
    """Cut the soundings to one frame each where that gives the better reference, and name what is wrong."""
    problems, in_one_frame, request = {}, False, draws[0].turns[0].request
    if (moved_db := decibels(_mean(draws, "movement"))) > _NAMED_DB:
        if request and pilots_in_one_frame(request) * len(draws[0].turns) >= pilot_symbols:
            short = [Draw([first_frame(turn) for turn in draw.turns]) for draw in draws]
            if in_one_frame := _doubt(short) < _doubt(draws):
                draws = short
        problems[MOVED] = f"The channel moved during each sounding, by {moved_db:.0f} dB of its power."
        if in_one_frame:
            problems[MOVED] += " Pilots and reference were therefore taken from one frame."
    faults = {MOVED: _mean(draws, "movement"), LATE_ECHOES: _mean(draws, "late_echoes")}
    faults = {name: level for name, level in faults.items() if decibels(level) > _NAMED_DB}
    if MOVED in faults:
        problems[MOVED] += f" It still moved by {decibels(faults[MOVED]):.0f} dB there." * in_one_frame + (
            " Keep the antennas and the room at rest, or shorten the sounding: lower onebit.reference_ratio and "
            "onebit.pilot_symbols, or raise radio.sample_rate_hz."
        )
    if LATE_ECHOES in faults:
        problems[LATE_ECHOES] = (
            f"Echoes outlast the cyclic prefix, and turn {decibels(faults[LATE_ECHOES]):.0f} dB of the signal into "
            "interference. Raise frame.prefix and frame.fft_size, or lower radio.sample_rate_hz."
        )
    ruinous = [name for name, level in faults.items() if decibels(level) > _WITHHELD_DB]
    for name in ruinous:
        problems[name] += " No error is given, since there is no one channel to compare the estimates with."
    error = float(np.mean([draw.reference_error for draw in draws])) + sum(faults.values())
    return Checked(draws, problems, decibels(error), in_one_frame, not ruinous)
