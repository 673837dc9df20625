"""Trying a transceiver on computed noise, so that its faults are named before any airtime is spent."""

import time

import numpy as np

from testbed.captures.errors import DataError
from testbed.captures.request import CodedFrames, CodeFormat, FrameFormat
from testbed.captures.schema import Array
from testbed.models.decoding.idd import first_llrs
from testbed.models.decoding.placement import placement_of
from testbed.models.decoding.settings import DecoderSettings
from testbed.models.transceiver.chain import Transceiver
from testbed.models.transceiver.mapping import mapped, probe_labels
from testbed.models.transceiver.modulator import shaped
from testbed.radio.waveform.framing import coded_frames, waveform_of
from testbed.radio.waveform.numerology import TRAINING_SYMBOLS, numerology
from testbed.radio.waveform.receiver import Reception, receive
from testbed.radio.waveform.signals import complex_noise

_CLEAR_SNR_DB = 20.0
_TIMED_POINTS = 2**16


def _through_noise(request: CodedFrames, antennas: int, snr_db: float) -> Reception:
    period, frame = waveform_of(request)[0], request.frame
    samples = np.resize(np.roll(period, frame.radio_length // 2), period.size + frame.radio_length)
    noise_power = numerology(frame).amplitude ** 2 * frame.oversampling * 10 ** ((request.drive_db - snr_db) / 10)
    noise = complex_noise((antennas, samples.size), noise_power, np.random.default_rng(0))
    if (reception := receive(samples + noise, request)) is None:
        raise DataError(
            "No frame of this transmitter is found even on a clean channel. A shaper must leave the preamble and the "
            "header recognisable, and in their places: start from one that returns its input."
        )
    return reception


def _require_effect(output: Array, again: Array, other: Array, part: str, remedy: str) -> None:
    """`again` comes from the same input, so that a part that only draws random numbers is found too."""
    first, second, third = (each.view(np.float32).clip(-1e6, 1e6) for each in (output, again, other))
    if np.abs(first - third).mean() <= 1.2 * np.abs(first - second).mean() + 1e-7 * np.abs(first).mean():
        raise DataError(f"The {part} ignores its input: other data changed nothing in its output. {remedy}")


def try_out(transceiver: Transceiver, frame: FrameFormat, code: CodeFormat, antennas: int) -> Array:
    """Raises on a wrong shape, a NaN or a part that ignores its input. Returns the LLRs, which tell it from others."""
    modulator, plan = transceiver.modulator, numerology(frame)
    labels = probe_labels(plan, modulator.bits, frames=3)
    first, again, other = (mapped(modulator.mapper, each) for each in (labels, labels, np.roll(labels, 1)))
    _require_effect(first, again, other, "mapper", "Its values must depend on the labels.")

    request = modulator.request(count=len(labels), frame=frame, code=code)
    sent = [shaped(coded_frames(request, each), modulator.shaper, plan) for each in (first, first, other)]
    _require_effect(sent[0], sent[1], sent[2], "shaper", "Its samples must depend on the frames that it is given.")

    grid, placement = _through_noise(request, antennas, _CLEAR_SNR_DB).grid, placement_of(request)
    # The same channel and noise, with other values at the data places.
    flip = np.where(grid.is_data, np.complex64(0.6j), np.complex64(1))
    samples = grid.samples * np.where(np.arange(frame.length) < plan.windows[TRAINING_SYMBOLS], 1, 0.6j).astype("F")
    changed = grid.replace(values=grid.values * flip, equalised=grid.equalised * flip, samples=samples)
    llrs = [first_llrs(transceiver.receiver, each.map(np.copy), placement)[0] for each in (grid, grid, changed)]
    _require_effect(llrs[0], llrs[1], llrs[2], "receiver", "Its LLRs must depend on values, equalised or samples.")
    return llrs[0]


def seconds_per_megabit(
    transceiver: Transceiver,
    frame: FrameFormat,
    code: CodeFormat,
    settings: DecoderSettings,
    antennas: int,
    snr_db: float,
) -> float:
    """From the grid to information bits, in white noise at `snr_db`."""
    request = transceiver.modulator.request(count=-(-_TIMED_POINTS // frame.data_points), frame=frame, code=code)
    reception, seconds = _through_noise(request, antennas, snr_db), []
    # The first call compiles the decoder and fills any table.
    for _ in range(2):
        started = time.perf_counter()
        decoded = transceiver.decode(reception, request, settings)
        seconds.append(time.perf_counter() - started)
    return 1e6 * min(seconds) / decoded.bits.size
