"""The summary that the terminal and the page both show."""

from dataclasses import dataclass
from typing import Any

Results = dict[str, Any]


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""


def _number(value: float | None, digits: int = 2, interval: list[float] | None = None, sign: str = "") -> str:
    if value is None:
        return "-"
    bounds = f" ({interval[0]:.{digits}f} to {interval[1]:.{digits}f})" if interval else ""
    return f"{value:{sign}.{digits}f}{bounds}"


def _setups(results: Results) -> Table:
    setups, compared = results["setups"], results.get("compare")
    baseline = "qam-csi" if "qam-csi" in setups else next(iter(setups))
    header = ["Setup", "BMI", "at dB", "Tx updates", "Airtime, s"]
    rows, notes = [], ["BMI is in bits a symbol, on frames that training never saw."]
    for name, setup in setups.items():
        bmi = _number(setup["bmi"], 3) + ("*" if setup.get("bmi_is_predicted") else "")
        rows.append(
            [
                name,
                bmi,
                _number(setup.get("bmi_snr_db"), 1),
                str(setup["tx_updates"]),
                _number(setup["airtime_s"], 1),
            ]
        )
        if compared:
            required, gain = setup["required_snr_db"], setup["gain_over"].get(baseline, {})
            rows[-1][1:1] = [
                "not crossed" if required is None else _number(required, 2, setup["required_snr_interval_db"]),
                _number(gain.get("db"), 2, gain.get("interval_db"), "+"),
            ]
    if any(setup.get("bmi_is_predicted") for setup in setups.values()):
        notes.append("* Predicted through the channel model: no stored capture was sent with these points.")
    if compared:
        header[1:1] = ["Required SNR, dB", f"Gain over {baseline}, dB"]
        how = "adding noise to the raw captures" if compared["sweep"] == "noise" else "lowering the transmit gain"
        distortion = (
            "below the noise" if compared["distortion_db"] is None else f"at {compared['distortion_db']:.1f} dB"
        )
        notes.insert(
            0,
            "Required SNR is Es/N0 at block error rate 0.01, lost frames included, with 95% bootstrap intervals over "
            f"captures; gains are paired. SNR was swept by {how}, from the link's {compared['link_snr_db']:.1f} dB. "
            f"Distortion, not counted as noise, is {distortion}. Decoder: {compared['decoder']}.",
        )
    return Table("Autoencoder", header, rows, " ".join(notes))


def channel_models(results: Results) -> dict[str, Any]:
    trained = {
        name: setup["channel_model"] for name, setup in results.get("setups", {}).items() if "channel_model" in setup
    }
    return dict(results.get("channel_models", trained))


def _channel_models(results: Results) -> Table:
    models = channel_models(results)
    first = next(iter(models.values()))
    figures = {
        "Error of the mean, dB": ("mean_error_db", 1),
        "Generated noise, dB": ("generated_noise_db", 1),
        "Error of the frequency response, dB": ("response_error_db", 1),
        "Largest error of a strong tap's power, dB": ("tap_power_error_db", 2),
        f"Spread of the taps, dB (measured: {_number(first['measured_tap_spread_db'], 1)})": (
            "generated_tap_spread_db",
            1,
        ),
        "Sliced Wasserstein distance": ("sliced_wasserstein", 4),
        "Lag, samples": ("lag", 0),
    }
    rows = [
        [label, *(_number(model[key], digits) for model in models.values())] for label, (key, digits) in figures.items()
    ]
    if measured := first.get("measured_errors"):
        rates = [
            _number(each["block_error_rate"], 2, each["interval"])
            for each in (measured, *(model["predicted_errors"] for model in models.values()))
        ]
        rows.append([f"Block error rate at {measured['snr_db']:.1f} dB (measured: {rates[0]})", *rates[1:]])
    return Table(
        "Channel model",
        ["On held-out data", *models],
        rows,
        "Powers are relative to the received power. The error of the mean is all that a model's mean output leaves "
        "unexplained, fading included; a perfect model generates just as much noise. The spread is the share of "
        "the taps' magnitudes that varies between frames.",
    )


def _at_own_point(run: dict[str, Any]) -> list[dict[str, Any]]:
    own = run["snr_db"], run["pilot_symbols"]
    return [row for row in (*run["points"], *run.get("yardsticks", [])) if (row["snr_db"], row["pilot_symbols"]) == own]


def _onebit(results: Results) -> Table:
    run, rows = results["onebit"], []
    for point in _at_own_point(run):
        method = point["method"]
        remarks = {
            "told the prior": method in (*run["told_the_prior"], "unquantised"),
            "limited by the reference": point["near_reference"],
            f"{point.get('lost_draws')} soundings not found": point.get("lost_draws"),
        }
        if method != "reference":
            rows.append(
                [
                    method,
                    _number(point["nmse_db"], 1, point["low_db"] and [point["low_db"], point["high_db"]]),
                    _number(point.get("median_db"), 1),
                    _number(point.get("unscaled_db"), 1),
                    _number(results["seconds"].get(method), 3),
                    "; ".join(text for text, applies in remarks.items() if applies),
                ]
            )
    antennas = f"{'a synthetic array of ' * run.get('synthetic_array', False)}{run['antennas']} antennas"
    return Table(
        "One-bit channel estimation",
        ["Method", "NMSE, dB", "Median antenna", "Unscaled", "Seconds", "Remark"],
        rows,
        f"{run['users']} users{' in turn' * run.get('in_turn', False)}, {antennas}, {run['subcarriers']} subcarriers, "
        f"{run['pilot_symbols']} pilot symbols, {run['snr_db']:.1f} dB SNR; 95% bootstrap intervals over "
        f"{run['draws']} soundings. The reference is a full-resolution estimate from separate symbols, with its own "
        f"error at {run['reference_error_db']:.1f} dB; an NMSE within 6 dB of that is limited by it. "
        f"Synchronisation: {run['synchronisation']}.",
    )


def _uplink(results: Results) -> Table:
    def rate(point: dict[str, Any], key: str) -> str:
        return f"{point[key]:.1e} ({point[f'{key}_low']:.1e} to {point[f'{key}_high']:.1e})"

    run = results["onebit"]
    return Table(
        "One-bit uplink",
        ["Estimate", "MRC EVM, dB", "MRC bit error rate", "ZF EVM, dB", "ZF bit error rate"],
        [
            [
                point["method"],
                _number(point["evm_mrc_db"], 1),
                rate(point, "ber_mrc"),
                _number(point["evm_zf_db"], 1),
                rate(point, "ber_zf"),
            ]
            for point in _at_own_point(run)
            if point["evm_zf_db"] is not None
        ],
        "Uncoded QPSK from all users at once, through the one-bit converters, with 95% intervals."
        + " The users were recorded apart, and summed at full resolution with each recording's noise." * run["in_turn"],
    )


def _data_set(results: Results) -> Table:
    counts = [str(results[key]) for key in ("captures", "frames_sent", "frames_found")]
    return Table(
        "Data set",
        ["Captures", "Frames sent", "Frames found", "Airtime, s"],
        [[*counts, _number(results["airtime_s"])]],
    )


def _link(results: Results) -> Table:
    def each(key: str) -> str:
        return ", ".join(f"{value:.1f}" for value in results.get(key, []))

    found = results["frames_found"] > 0
    offset = None if results["cfo_hz"] is None else f"{results['cfo_hz']:+.0f} Hz, {results['cfo_ppm']:+.2f} ppm"
    rows = {
        "Level, dBFS": each("level_dbfs"),
        "Receive gain, dB": each("rx_gain_db"),
        "Clipped values": f"{results['clipped_share']:.3%}",
        "SNR, dB": found and _number(results["snr_db"], 1),
        "EVM, dB": found and _number(results["evm_db"], 1),
        "Carrier offset": offset,
        "Delay spread, ns": found and _number(1e9 * results["delay_spread_s"], 0),
        "SNR by user, dB": each("snr_db_by_user"),
        "SNR by antenna, dB": each("snr_db_by_antenna"),
        "Frames found": f"{results['frames_found']} of {results['frames_sent']}",
        "Block errors": f"{results['block_errors']} of {results['blocks']}",
    }
    return Table(
        "Link",
        ["Figure", "Value"],
        [[name, value] for name, value in rows.items() if value],
        "The link is good." * results["ok"],
    )


def _problems(results: Results) -> Table:
    return Table("What to change", ["Problem", "Remedy"], [list(problem) for problem in results["problems"].items()])


def _discarded(results: Results) -> Table:
    rows = [[cause, str(count)] for cause, count in results["discarded_captures"].items()]
    return Table("Captures thrown away", ["Cause", "Count"], rows)


def summary_tables(results: Results) -> list[Table]:
    sections = [
        ("problems" in results, _link),
        (bool(results.get("problems")), _problems),
        ("captures" in results, _data_set),
        ("setups" in results, _setups),
        (bool(channel_models(results)), _channel_models),
        ("onebit" in results, _onebit),
        ("yardsticks" in results.get("onebit", {}), _uplink),
        (bool(results["discarded_captures"]), _discarded),
    ]
    return [build(results) for present, build in sections if present]


def curves(results: Results) -> dict[str, list[dict[str, Any]]]:
    """The rows of each CSV file."""
    setups, models = results.get("setups", {}), channel_models(results)
    trained = setups | results.get("channel_models", {})
    files = {
        "error_rates": [{"setup": name} | row for name, setup in setups.items() for row in setup.get("curve", [])],
        "constellations": [
            {"setup": name, "label": label, "re": re, "im": im}
            for name, setup in setups.items()
            for label, (re, im) in enumerate(setup["constellation"])
        ],
        "training": [
            {"setup": name, "figure": figure, "step": step, "value": value}
            for name, setup in trained.items()
            for figure, rows in setup.get("history", {}).items()
            for step, value in rows
        ],
        "frequency_response": [
            {"model": name} | dict(zip(model["response"], values, strict=True))
            for name, model in models.items()
            for values in zip(*model["response"].values(), strict=True)
        ],
        "taps": [
            {"model": name} | dict(zip(model["taps"], values, strict=True))
            for name, model in models.items()
            for values in zip(*model["taps"].values(), strict=True)
        ],
        "nmse": results.get("onebit", {}).get("points", []),
        "nmse_yardsticks": results.get("onebit", {}).get("yardsticks", []),
    }
    return {name: rows for name, rows in files.items() if rows}
