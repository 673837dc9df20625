"""The figures of a link, the autoencoder and channel models."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter

from testbed.models.statistics import TARGET_BLOCK_ERROR_RATE
from testbed.report.drawing import COLOURS, GUIDE, UPPER_BOUND, panels, style_of, with_legend
from testbed.report.emission_figures import emission_figures
from testbed.report.onebit_figures import onebit_figures
from testbed.report.results import Results, Row, channel_models
from testbed.report.sheets import histories, progress_curves
from testbed.report.uplink_figures import uplink_figure


def error_rates(curves: dict[str, tuple[list[Row], dict[str, Any]]]) -> Figure:
    """Of curves with their styles, by label."""
    figure, axes = panels(2)
    for panel, unit in zip(axes, ("block", "bit"), strict=True):
        rate = f"{unit}_error_rate"
        for label, (curve, style) in curves.items():
            snr, rates, low, high = np.array(
                [[row[key] for key in ("snr_db", rate, f"{rate}_low", f"{rate}_high")] for row in curve]
            ).T
            seen = rates > 0
            spread = np.abs([rates - low, high - rates])[:, seen]
            panel.errorbar(snr[seen], rates[seen], spread, elinewidth=0.6, label=label, **style)
            if unit == "block":
                panel.plot(snr[~seen], high[~seen], color=style["color"], **UPPER_BOUND)
        least = min((row[rate] for curve, _ in curves.values() for row in curve if row[rate]), default=1e-3)
        panel.set(
            xlabel="Es/N0 per data subcarrier, dB",
            ylabel=f"{unit.capitalize()} error rate",
            ylim=(min(least / 4, 2e-3), 1.3),
        )
        panel.set_yscale("log")
    axes[0].axhline(TARGET_BLOCK_ERROR_RATE, label="target of 0.01", **GUIDE)
    return with_legend(figure)


def has_goodput(curves: dict[str, tuple[list[Row], dict[str, Any]]]) -> bool:
    """Comparisons of format versions 1 and 2 have none."""
    return all("goodput_bps" in row for curve, _ in curves.values() for row in curve)


def goodputs(curves: dict[str, tuple[list[Row], dict[str, Any]]]) -> Figure:
    figure, (panel,) = panels(1)
    for label, (curve, style) in curves.items():
        panel.plot([row["snr_db"] for row in curve], [row["goodput_bps"] / 1e6 for row in curve], label=label, **style)
    panel.set(xlabel="Es/N0 per data subcarrier, dB", ylabel="Goodput, Mbit/s")
    panel.legend()
    return figure


def _constellations(setups: dict[str, Any]) -> Figure:
    """A mapper that is no table shows the values of one frame, which have no labels."""
    sent = {name: np.array(setup["constellation"] or setup["values"]) for name, setup in setups.items()}
    senders: dict[bytes, list[str]] = {}
    for name, points in sent.items():
        senders.setdefault(np.round(points + 10, 4).tobytes(), []).append(name)
    bits = max(len(setup["constellation"] or []).bit_length() - 1 for setup in setups.values())
    side = 3.2 if bits <= 4 else 5.0 if bits <= 6 else 8.0
    figure, axes = panels(len(senders), (side, side), columns=4 if bits <= 4 else 2)
    reach = 1.2 * max(np.abs(points).max() for points in sent.values())
    for panel, names in zip(axes, senders.values(), strict=True):
        points, is_table = sent[names[0]], setups[names[0]]["constellation"] is not None
        color = style_of(names[0])["color"]
        panel.scatter(points[:, 0], points[:, 1], s=14 if is_table else 3, color=color)
        points = points if is_table else points[:0]
        # Learned points may coincide, and then their labels are stacked.
        stacked = np.tril(np.linalg.norm(points[:, None] - points, axis=-1) < 0.5 * reach / 2 ** (bits / 2), -1).sum(
            axis=1
        )
        size = 7 if bits <= 4 else 5
        for label, (point, level) in enumerate(zip(points, stacked, strict=True)):
            panel.annotate(
                f"{label:0{bits}b}",
                point,
                (0, 4 + size * level),
                textcoords="offset points",
                ha="center",
                size=size,
            )
        panel.set(
            title=", ".join(names),
            xlabel="I",
            ylabel="Q",
            aspect="equal",
            xlim=(-reach, reach),
            ylim=(-reach, reach),
        )
    return figure


def _final_bmi(setups: dict[str, Any]) -> Figure:
    figure, (panel,) = panels(1, (7.0, 3.8))
    for name, setup in setups.items():
        if setup["bmi"] is not None:
            panel.plot(setup["tx_updates"], setup["bmi"], label=name, linestyle="none", **style_of(name, size=7))
    panel.set_xscale("symlog", linthresh=1, linscale=0.4)
    panel.xaxis.set_major_formatter(ScalarFormatter())
    panel.set(xlabel="Transmitter updates", ylabel="BMI, bits a symbol")
    panel.set_xlim(-0.3, 2 * max(1, *(setup["tx_updates"] for setup in setups.values())))
    figure.legend(loc="outside right center")
    return figure


def _progress(curves: list[Row]) -> Figure:
    """Of the curves that have a baseline."""
    titles = {False: "The receiver, over the exact demapper", True: "The transmitter, over Gray QAM"}
    kinds = sorted({"white_noise" in each["figure"] for each in curves}, reverse=True)
    figure, axes = panels(len(kinds))
    for panel, kind in zip(axes, kinds, strict=True):
        for curve in (each for each in curves if ("white_noise" in each["figure"]) == kind):
            (steps, values), (_, baseline) = np.transpose(curve["rows"]), np.transpose(curve["baseline"])
            share = (steps - steps[0]) / max(steps[-1] - steps[0], 1)
            panel.plot(share, values - baseline, label=curve["setup"], **style_of(curve["setup"]))
        panel.axhline(0, **GUIDE)
        panel.set(title=titles[kind], xlabel="Share of the training", ylabel="Gain in BMI, bits a symbol")
        panel.legend()
    return figure


def _responses(models: dict[str, Any]) -> Figure:
    figure, (*axes, profile) = panels(3, (4.2, 3.6), columns=3)
    profile.set(xlabel="Delay, samples", ylabel="Mean tap power, dB")
    for index, (name, model) in enumerate(models.items()):
        if index == 0:
            profile.plot(model["taps"]["delay"], model["taps"]["measured_db"], color="0.6", linewidth=4)
        profile.plot(model["taps"]["delay"], model["taps"]["generated_db"], **style_of(name))
        response, rate = model["response"], model["sample_rate_hz"]
        frequencies = np.array(response["frequency"]) * (rate / 1e6 if rate else 1)
        for panel, unit, label in zip(axes, ("db", "deg"), ("Magnitude, dB", "Phase, degrees"), strict=True):
            measured = np.array(response[f"measured_{unit}"])
            unwrapping = np.unwrap(measured, period=360) - measured if unit == "deg" else 0
            if index == 0:
                panel.plot(frequencies, measured + unwrapping, color="0.6", linewidth=4, label="measured")
            panel.plot(
                frequencies,
                np.array(response[f"generated_{unit}"]) + unwrapping,
                label=name,
                **style_of(name),
            )
            panel.set(xlabel="Frequency from the centre, " + ("MHz" if rate else "cycles a sample"), ylabel=label)
    axes[0].legend()
    return figure


def _link(plots: dict[str, Any]) -> Figure:
    figure, (spectrum, points) = panels(2)
    for key, label, colour in (
        ("sending_db", "transmitter on", COLOURS[1]),
        ("idle_db", "transmitter off", COLOURS[0]),
    ):
        spectrum.plot(np.array(plots["offset_hz"]) / 1e6, plots[key], label=label, color=colour, linewidth=1)
    spectrum.set(xlabel="Frequency from the centre, MHz", ylabel="Power density, dBFS over the band")
    spectrum.legend()
    symbols = np.reshape(plots.get("symbols", []), (-1, 2))
    points.scatter(symbols[:, 0], symbols[:, 1], s=3, color=COLOURS[1], alpha=0.5, linewidths=0)
    points.set(
        xlabel="I",
        ylabel="Q",
        aspect="equal",
        xlim=(-1.7, 1.7),
        ylim=(-1.7, 1.7),
        title="" if "symbols" in plots else "No frames",
    )
    return figure


def figures(results: Results) -> Iterator[tuple[str, str, Figure]]:
    """Each figure's file name, caption and drawing."""
    if "plots" in results:
        yield "link", "The received spectrum, and the equalised symbols.", _link(results["plots"])
    if "compare" in results:
        caption = "Error rates with 95% intervals. An arrow is the upper bound of a point without errors."
        styled = {name: (each["curve"], style_of(name)) for name, each in results["setups"].items()}
        yield "error_rates", caption, error_rates(styled)
        if has_goodput(styled):
            yield "goodput", "The information bits of the blocks without errors.", goodputs(styled)
        yield from emission_figures(results)
    if "setups" in results:
        yield (
            "constellations",
            "The points that each setup sends, with their labels.",
            _constellations(results["setups"]),
        )
        yield (
            "learning",
            "The BMI that each setup reached, against its transmitter updates.",
            _final_bmi(results["setups"]),
        )
        if curves := [each for each in progress_curves(histories(results)) if each["baseline"]]:
            caption = (
                "Progress at the training SNR: the transmitter's in white noise, the receiver's on held-out captures."
            )
            yield "progress", caption, _progress(curves)
    if models := channel_models(results):
        caption = "Measured and generated, on held-out data. On a fading link, the mean response is mostly chance."
        yield "frequency_response", caption, _responses(models)
    if "onebit" in results:
        yield from onebit_figures(results["onebit"])
    if "uplink" in results:
        yield uplink_figure(results["receivers"])
