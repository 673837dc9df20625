"""The figures of what setups emit: spectra, the amplifier's curves, and the margin against the drive."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from testbed.report.drawing import GUIDE, panels, style_of
from testbed.report.results import Results

# Half the width of the used subcarriers, in channel spacings.
_HALF_SPAN = 26.5 / 64


def _spectra(setups: dict[str, Any], limit_db: float | None) -> Figure:
    figure, (panel,) = panels(1, (8.0, 4.2))
    for name, setup in setups.items():
        if spectrum := setup.get("spectrum"):
            offsets, colour = np.array(spectrum["offset_hz"]) / 1e6, style_of(name)["color"]
            panel.plot(offsets, spectrum["density_db"], color=colour, linewidth=1, label=name)
            panel.axhline(spectrum["floor_db"], color=colour, linewidth=0.5, linestyle="--")
            spacing = spectrum["spacing_hz"] / 1e6
    if limit_db is not None:
        centres, reach = np.array([-spacing, spacing]), _HALF_SPAN * spacing
        panel.hlines([-limit_db] * 2, centres - reach, centres + reach, color="black", linewidth=2, label="limit")
    panel.set(xlabel="Frequency from the carrier, MHz", ylabel="Power density over that in the channel, dB")
    figure.legend(loc="outside right center")
    return figure


def _gain_and_phase(setups: dict[str, Any]) -> Figure:
    figure, axes = panels(4, (5.0, 3.2))
    titles = {"amplifier": "Before: the amplifier alone", "chain": "After: with the shaper in front"}
    for column, (part, title) in enumerate(titles.items()):
        for panel, key, label in zip(
            axes[column::2], ("gain_db", "phase_deg"), ("Gain, dB", "Phase, degrees"), strict=True
        ):
            for name, setup in setups.items():
                if curve := setup.get("gain_and_phase", {}).get(part):
                    panel.plot(curve["input_db"], curve[key], label=name, **style_of(name, size=2))
            panel.set(xlabel="Input power over its mean, dB", ylabel=label)
        axes[column].set_title(title)
    for left, right in (axes[:2], axes[2:]):
        right.sharey(left)
        left.autoscale()
    axes[0].legend()
    return figure


def _drives(setups: dict[str, Any], limit_db: float) -> Figure:
    figure, (margins, leakages) = panels(2)
    for name, setup in setups.items():
        style, probes = style_of(name, size=3), setup["drive_probes"]
        drives = [-each["backoff_db"] for each in probes]
        margins.plot(drives, np.array([each["margin_db"] for each in probes], float), label=name, **style)
        leakages.plot(drives, [each["aclr_db"] for each in probes], **style)
        for panel, key in ((margins, "margin_db"), (leakages, "aclr_db")):
            if setup[key] is not None:
                panel.plot(-setup["backoff_db"], setup[key], "*", color=style["color"], markersize=13)
    leakages.axhline(limit_db, **GUIDE)
    margins.set(xlabel="Mean power sent, dBFS", ylabel="Margin, dB")
    leakages.set(xlabel="Mean power sent, dBFS", ylabel="ACLR, dB")
    margins.legend()
    return figure


def emission_figures(results: Results) -> Iterator[tuple[str, str, Figure]]:
    setups, limit_db = results["setups"], results["compare"].get("aclr_limit_db")
    if any("spectrum" in setup for setup in setups.values()):
        caption = "Received spectra, and the noise under each (dashed). The limit holds for the mean over a bar."
        yield "spectra", caption, _spectra(setups, limit_db)
        caption = "Measured gain and phase. After a shaper, the gain still falls where it cuts peaks on purpose."
        yield "gain_and_phase", caption, _gain_and_phase(setups)
    if limit_db is not None:
        caption = (
            "The search for each drive. Margins along the lines are estimated from the BMI; the stars are counted."
        )
        yield "margin_against_drive", caption, _drives(setups, limit_db)
