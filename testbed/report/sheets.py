"""The rows of a run's CSV files."""

from testbed.report.campaign_tables import tidy_rows
from testbed.report.results import Results, Row, channel_models, is_campaign


def histories(results: Results) -> list[Row]:
    """Each training curve, with its `rows` of step and value."""
    return [
        {"setup": name, "figure": figure, "rows": rows}
        for name, setup in (results.get("setups", {}) | results.get("channel_models", {})).items()
        for figure, rows in setup.get("history", {}).items()
    ]


def progress_curves(curves: list[Row]) -> list[Row]:
    """Those of the `histories` that show progress, each with the rows of its `baseline`.

    Where the SNR is annealed, a step's own BMI shows mostly that, so the BMI at one SNR takes its place.
    """
    rows = {(each["setup"], each["figure"]): each["rows"] for each in curves}
    return [
        each | {"baseline": rows.get((each["setup"], each["figure"].removesuffix("bmi") + "baseline_bmi"), [])}
        for each in curves
        if not each["figure"].endswith("baseline_bmi")
        and not (each["figure"].endswith("/bmi") and (each["setup"], f"{each['figure'][:-3]}white_noise_bmi") in rows)
    ]


def _of_models(results: Results, key: str) -> list[Row]:
    return [
        {"model": name} | dict(zip(model[key], values, strict=True))
        for name, model in channel_models(results).items()
        for values in zip(*model[key].values(), strict=True)
    ]


def sheets(results: Results) -> dict[str, list[Row]]:
    """By path within the run's folder."""
    if is_campaign(results):
        return {"points.csv": tidy_rows(results)}
    setups, onebit = results.get("setups", {}), results.get("onebit", {})
    curves = {
        "error_rates": [{"setup": name} | row for name, setup in setups.items() for row in setup.get("curve", [])],
        "constellations": [
            {"setup": name, "label": label, "re": re, "im": im}
            for name, setup in setups.items()
            for label, (re, im) in enumerate(setup["constellation"] or [])
        ],
        "drives": [{"setup": name} | row for name, setup in setups.items() for row in setup.get("drive_probes", [])],
        "spectra": [
            {"setup": name, "offset_hz": offset_hz, "density_db": density_db}
            for name, setup in setups.items()
            if (spectrum := setup.get("spectrum"))
            for offset_hz, density_db in zip(spectrum["offset_hz"], spectrum["density_db"], strict=True)
        ],
        "training": [
            {"setup": curve["setup"], "figure": curve["figure"], "step": step, "value": value}
            for curve in histories(results)
            for step, value in curve["rows"]
        ],
        "frequency_response": _of_models(results, "response"),
        "taps": _of_models(results, "taps"),
        "nmse": onebit.get("points", []),
        "nmse_yardsticks": onebit.get("yardsticks", []),
        "uplink": [
            {"receiver": name} | row for name, each in results.get("receivers", {}).items() for row in each["curve"]
        ],
    }
    return {f"curves/{name}.csv": rows for name, rows in curves.items() if rows}
