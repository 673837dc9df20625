"""The figure of `uplink`."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from testbed.models.statistics import TARGET_BLOCK_ERROR_RATE
from testbed.report.drawing import GUIDE, UPPER_BOUND, panels, style_of

_COLUMNS = ("snr_db", "block_error_rate", "block_error_rate_low", "block_error_rate_high", "goodput_bps")
_CAPTION = (
    "Block error rates with 95% intervals, and the goodput of all users. An arrow is the upper bound of a "
    "point without errors."
)


def uplink_figure(receivers: dict[str, Any]) -> tuple[str, str, Figure]:
    """Its file name, caption and drawing."""
    figure, (errors, goodput) = panels(2)
    for name, receiver in receivers.items():
        snr, rates, low, high, bps = np.array([[row[key] for key in _COLUMNS] for row in receiver["curve"]]).T
        seen, style = rates > 0, style_of(name)
        spread = np.abs([rates - low, high - rates])[:, seen]
        errors.errorbar(snr[seen], rates[seen], spread, elinewidth=0.6, label=name, **style)
        errors.plot(snr[~seen], high[~seen], color=style["color"], **UPPER_BOUND)
        goodput.plot(snr, bps / 1e6, label=name, **style)
    errors.axhline(TARGET_BLOCK_ERROR_RATE, label="target of 0.01", **GUIDE)
    errors.set(xlabel="Es/N0 per user and antenna, dB", ylabel="Block error rate", yscale="log")
    goodput.set(xlabel="Es/N0 per user and antenna, dB", ylabel="Goodput, Mbit/s")
    goodput.set_ylim(bottom=0)
    errors.legend()
    return "uplink", _CAPTION, figure
