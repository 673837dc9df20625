"""Deciding from a capture's content whether it is whole, fresh and unclipped."""

import numpy as np
from scipy import signal

from testbed.captures.capture import Capture
from testbed.captures.request import RawWaveform, Request
from testbed.captures.schema import Array
from testbed.radio.waveform.detection import baseband, without_dc
from testbed.radio.waveform.signals import power
from testbed.radio.waveform.synchronisation import MAX_CLOCK_OFFSET, locate

# Filters after the converter round off clipped peaks, so they do not all sit on the rail.
_NEAR_FULL_SCALE = 0.9


def clipped_shares(integers: Array, converter_bits: int) -> Array:
    """[channel]: the share of I and Q values at or near full scale."""
    limit = min(int(_NEAR_FULL_SCALE * 2 ** (converter_bits - 1)), 2 ** (converter_bits - 1) - 1)
    return np.array(
        [(np.count_nonzero(each >= limit) + np.count_nonzero(each < -limit)) / each.size for each in integers]
    )


def find_break(capture: Capture, overflow_flagged: bool, previous: Request | None) -> str | None:
    """ "stale buffer", "gap" or "overflow"; None for a sound capture, which a fade or a dead link still is.

    A Pluto also flags an overflow when its spare buffers fill after the one that was read, so the flag
    counts only where the content cannot show that the capture is whole.
    """
    request = capture.request
    samples = (
        without_dc(capture.samples) if isinstance(request, RawWaveform) else baseband(capture.samples, request.frame)
    )
    flagged = "overflow" if overflow_flagged else None
    located = None if isinstance(request, RawWaveform) else locate(samples, request)
    # A break costs every frame on one side of it.
    if located and located.found[0] and located.found[-1]:
        return None
    if (
        previous
        and not isinstance(previous, RawWaveform)
        and previous.model_dump() != request.model_dump()
        and locate(baseband(capture.samples, previous.frame), previous)
    ):
        return "stale buffer"
    if isinstance(request, RawWaveform):
        return (
            flagged if flagged and request.samples.any() and not _repeats(samples, request.samples.shape[1]) else None
        )
    if located is None:
        return flagged if request.count < 3 else None
    starts = located.timing.starts[located.found]
    rest = samples.copy()
    rest[
        :,
        max(0, int(starts[0]) - request.frame.prefix) : int(starts[-1])
        + request.frame.length
        - request.frame.symbol_length,
    ] = 0
    # Our own frames, off the grid of the others, prove a break that no device reported.
    elsewhere = locate(rest, request)
    if elsewhere and not _same_grid(
        located.timing.starts[0], elsewhere.timing.starts[0], located.indices, elsewhere.indices
    ):
        return flagged or "gap"
    return flagged


def _same_grid(start: float, other_start: float, indices: Array, other_indices: Array) -> bool:
    return bool(abs(start - other_start) < 8 and indices[0] == other_indices[0])


def _repeats(samples: Array, period: int) -> bool:
    """Whether the end of a capture matches what came a whole number of periods before it."""
    slack = int(MAX_CLOCK_OFFSET * period) + 1
    length = min(period, samples.shape[1] - period) - slack
    lag = (samples.shape[1] - length - slack) // period * period
    head, tail = samples[0, :length], samples[0, max(0, lag - slack) : lag + slack + length]
    if length < 16:
        return False
    return bool(power(signal.correlate(tail, head, "valid")).max() > 0.5 * power(head).sum() ** 2)
