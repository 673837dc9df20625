"""A campaign's results as tidy rows, and as tables for the page and the terminal."""

import json
from collections.abc import Iterator
from typing import Any

from testbed.models.onebit.settings import REFERENCE_MARGIN_DB
from testbed.report.results import Results, Row, Table, baseline_of

# What is shown and plotted of each experiment: columns of the tidy rows, with their labels.
MAIN_COLUMNS = {
    "check": {
        "snr_db": "SNR, dB",
        "evm_db": "EVM, dB",
        "block_error_rate": "Block error rate",
        "cfo_hz": "Carrier offset, Hz",
    },
    "capture": {"frames_found": "Frames found", "airtime_s": "Airtime, s"},
    "train": {"bmi": "BMI, bits a symbol", "bmi_snr_db": "SNR of the BMI, dB"},
    "compare": {"required_snr_db": "Required SNR, dB", "gain_db": "Gain over the baseline, dB"},
    "onebit": {"nmse_db": "NMSE, dB", "seconds": "Seconds"},
    "uplink": {"required_snr_db": "Required SNR, dB"},
}
# Experiments with several rows a point, and the column that tells them apart.
SERIES = {"compare": "setup", "onebit": "method", "uplink": "receiver"}


def as_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.12g}"
    return value if isinstance(value, str) else json.dumps(value)


def describe(settings: Row) -> str:
    return ", ".join(f"{key} = {as_text(value)}" for key, value in settings.items())


def describe_point(point: Row, repeats: int) -> str:
    visit = {} if point["position"] is None else {"position": point["position"]}
    return describe(visit | point["settings"] | ({"repeat": point["repeat"]} if repeats > 1 else {})) or "no sweep"


def _with_interval(name: str, value: float | None, interval: list[float] | None) -> Row:
    low, high = interval or (None, None)
    return {f"{name}_db": value, f"{name}_low_db": low, f"{name}_high_db": high}


def _observations(experiment: str, figures: Results) -> Iterator[Row]:
    if experiment == "compare":
        baseline = baseline_of(figures["setups"])
        for name, setup in figures["setups"].items():
            gain = setup["gain_over"].get(baseline, {})
            yield (
                {"setup": name}
                | _with_interval("required_snr", setup["required_snr_db"], setup["required_snr_interval_db"])
                | {"baseline": baseline}
                | _with_interval("gain", gain.get("db"), gain.get("interval_db"))
                | {key: setup[key] for key in ("bmi", "bmi_snr_db", "tx_updates", "airtime_s")}
                | _with_interval("margin", setup.get("margin_db"), setup.get("margin_interval_db"))
                | {key: setup.get(key) for key in ("backoff_db", "aclr_db", "papr_db", "evm_db", "goodput_bps")}
                | figures["compare"]
            )
    elif experiment == "onebit":
        link = figures["onebit"]
        for name, nmse_db in figures["nmse_db"].items():
            row = {"method": name} | _with_interval("nmse", nmse_db, figures.get("nmse_interval_db", {}).get(name))
            row |= {"seconds": figures["seconds"][name]} | link
            yield row | {
                "lost_draws": figures.get("lost_draws", {}).get(name),
                "told_the_prior": name in link["told_the_prior"],
                "near_reference": nmse_db is not None and nmse_db < link["reference_error_db"] + REFERENCE_MARGIN_DB,
            }
    elif experiment == "uplink":
        for name, each in figures["receivers"].items():
            required = _with_interval("required_snr", each["required_snr_db"], each["required_snr_interval_db"])
            yield {"receiver": name} | required | figures["uplink"]
    elif experiment == "check":
        # Coded frames use the first channel only.
        first = {key: figures[key][0] for key in ("level_dbfs", "rx_gain_db")}
        yield figures | first | {"problems": "; ".join(figures["problems"])}
    else:
        yield figures


def _identity(point: Results) -> Row:
    settings = {
        key: as_text(each) if isinstance(each, list | dict) else each for key, each in point["settings"].items()
    }
    visit = {} if point["position"] is None else {"position": point["position"]}
    return {"point": point["index"]} | visit | settings | {"repeat": point["repeat"], "run_seed": point["seed"]}


def finished_rows(results: Results) -> list[Row]:
    """One for each finished point, or for each of its setups or methods."""
    return [
        _identity(point) | {"status": "finished"} | observation | {key: point[key] for key in ("started_utc", "folder")}
        for point in results["points"]
        for observation in _observations(results["campaign"]["experiment"], point["results"])
    ]


def labelled_rows(results: Results) -> list[Row]:
    """For the eye, where a method that was helped must say so in its name."""
    return [
        row | {"method": f"{row['method']} (told the prior)"} if row.get("told_the_prior") else row
        for row in finished_rows(results)
    ]


def tidy_rows(results: Results) -> list[Row]:
    failed = [_identity(point) | {"status": "failed", "error": point["error"]} for point in results["failed"]]
    rows = finished_rows(results)
    blank = dict.fromkeys([*(rows or failed)[0], "error"])
    return [blank | row for row in sorted(rows + failed, key=lambda row: row["point"])]


def _figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _progress_note(results: Results, rows: list[Row], limit: int) -> str:
    planned, finished, failed = results["plan"]["points"], len(results["points"]), len(results["failed"])
    baselines = " or ".join(dict.fromkeys(row["baseline"] for row in rows if "baseline" in row))
    flags = ("near_reference", "lost_draws", "bmi_is_predicted")
    limited, lost, predicted = (sum(bool(row.get(flag)) for row in rows) for flag in flags)
    notes = {
        f"{finished} of {planned} points are finished.": True,
        f"{failed} failed.": failed,
        f"{planned - finished - failed} have yet to run.": planned - finished - failed,
        f"The baseline is {baselines}.": baselines,
        f"In {limited} rows, the reference's own error limits the NMSE (near_reference).": limited,
        f"In {lost} rows, soundings that the signs did not show count as 0 dB (lost_draws).": lost,
        f"In {predicted} rows, the BMI is predicted through a channel model (bmi_is_predicted).": predicted,
        f"These are the first {limit} of {len(rows)} rows.": len(rows) > limit,
        "points.csv has every row and more columns; `testbed report` on a point's folder draws its own report.": True,
    }
    return " ".join(text for text, applies in notes.items() if applies)


def _points(results: Results, limit: int) -> Table:
    campaign, rows = results["campaign"], labelled_rows(results)
    experiment = campaign["experiment"]
    keys = ["point", *["position"] * bool(campaign["positions"]), *results["plan"]["swept"]]
    keys += ["repeat"] * (campaign["repeats"] > 1) + ([SERIES[experiment]] if experiment in SERIES else [])
    figures, remarks = MAIN_COLUMNS[experiment], ["problems"] * any(row.get("problems") for row in rows)
    cells = [
        [*(as_text(row[key]) for key in keys), *(_figure(row[key]) for key in figures), *(row[key] for key in remarks)]
        for row in rows[:limit]
    ]
    header = [*keys, *figures.values(), *remarks]
    return Table(f"Points of {experiment}", header, cells, _progress_note(results, rows, limit))


def campaign_tables(results: Results, limit: int) -> list[Table]:
    """At most `limit` rows each."""
    notes = [
        ["all" if note["position"] is None else as_text(note["position"]), str(note["text"])]
        for note in results["notes"]
    ]
    failed = [
        [str(point["index"]), describe_point(point, results["campaign"]["repeats"]), str(point["error"])]
        for point in results["failed"][:limit]
    ]
    retry = "The same command with the same --out tries them again."
    tables = [
        Table("Notes on the set-up", ["Position", "Note"], notes),
        _points(results, limit),
        Table("Failed points", ["Point", "Settings", "Cause"], failed, retry),
    ]
    return [table for table in tables if table.rows or table is tables[1]]
