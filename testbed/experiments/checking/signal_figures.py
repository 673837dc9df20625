"""The figures of a transmitted signal: ACLR, PAPR, EVM and goodput."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from testbed.captures.request import CodedFrames, UplinkFrame
from testbed.radio.waveform.emissions import Emissions, emissions_of, papr_db
from testbed.radio.waveform.framing import waveform_of
from testbed.radio.waveform.payload import block_layout
from testbed.radio.waveform.receiver import Reception
from testbed.radio.waveform.signals import decibels, power

# A response that varies by more within the channel is likely to differ by as much between channels.
_MAX_RIPPLE_DB = 1.5


def goodput_bps(request: CodedFrames | UplinkFrame, sample_rate_hz: float) -> float:
    """Information bits a second while no block fails. Preamble, header, pilots and silence all take their time."""
    layout = block_layout(request.code, request.bits_per_symbol)
    blocks = (
        layout.blocks_in(request.data_frame, request.users)
        if isinstance(request, UplinkFrame)
        else layout.blocks_in(request.frame, request.count)
    )
    return blocks * request.code.information_bits * sample_rate_hz / (request.count * request.frame.radio_length)


def has_multipath(receptions: Sequence[Reception]) -> bool:
    """Judged on plain frames, since a shaper may filter its own."""
    gains = np.mean([power(each.grid.channel[:, 0, 0, 0]).mean(axis=0) for each in receptions], axis=0)
    smooth = [part.mean() for part in np.array_split(gains, 8)]
    return decibels(max(smooth) / (min(smooth) + 1e-30)) > _MAX_RIPPLE_DB


def pooled_emissions(receptions: Sequence[Reception]) -> Emissions | None:
    several = [each for reception in receptions if (each := emissions_of(reception.found))]
    return Emissions.pooled(several) if several else None


def signal_figures(
    request: CodedFrames, sample_rate_hz: float, emissions: Emissions | None, is_multipath: bool
) -> dict[str, Any]:
    doubt = emissions and ("noise" if emissions.is_limited_by_noise else "multipath" if is_multipath else None)
    return {
        "aclr_db": emissions and emissions.aclr_db,
        "aclr_limited_by": doubt,
        "occupied_share": emissions and emissions.occupied_share,
        "papr_db": papr_db(waveform_of(request), request.frame),
        "goodput_bps": goodput_bps(request, sample_rate_hz),
    }
