"""The tables of a link, a data set, the autoencoder and channel models."""

from testbed.models.statistics import TARGET_BLOCK_ERROR_RATE
from testbed.report.emission_tables import aclr_notes, aclr_text, signals_table
from testbed.report.results import Results, Row, Table, baseline_of, channel_models, number


def bounded(value: float, interval: list[float] | None, sign: str = "") -> str:
    return number(value, 2, interval, sign) + ("" if interval else " (unbounded)")


def not_crossed(curve: list[Row]) -> str:
    """With the side on which to look, where the counts show it."""
    lowest, highest = curve[0], curve[-1]
    if lowest["block_error_rate_high"] < TARGET_BLOCK_ERROR_RATE:
        return f"not crossed: below {lowest['snr_db']:.1f}"
    is_above = all(row["block_error_rate_low"] > TARGET_BLOCK_ERROR_RATE for row in curve)
    return f"not crossed up to {highest['snr_db']:.1f}" if is_above else "not crossed"


def _setups(results: Results) -> Table:
    setups, compared = results["setups"], results.get("compare")
    baseline = baseline_of(setups)
    header = ["Setup", "BMI", "BMI's SNR, dB", "Tx updates", "Airtime, s", "Weights", "Decodes, Mbit/s"]
    rows, notes = [], ["BMI is in bits a symbol, on frames that training never saw."]
    for name, setup in setups.items():
        bmi = number(setup["bmi"], 3) + ("*" if setup.get("bmi_is_predicted") else "")
        rows.append(
            [
                name,
                bmi,
                number(setup.get("bmi_snr_db"), 1),
                str(setup["tx_updates"]),
                number(setup["airtime_s"], 1),
                f"{setup['weights']:,}" if "weights" in setup else "-",
                f"{1 / seconds:.3g}" if (seconds := results.get("seconds", {}).get(name)) else "-",
            ]
        )
        if compared:
            required, gain = setup["required_snr_db"], setup["gain_over"].get(baseline, {})
            rows[-1][1:1] = [
                not_crossed(setup["curve"])
                if required is None
                else bounded(required, setup["required_snr_interval_db"]),
                bounded(gain["db"], gain["interval_db"], "+") if gain else "-",
            ]
    if any("weights" in setup for setup in setups.values()):
        notes.append("Decoding is timed from the grid to the bits, 2 dB above the training SNR, on this computer.")
    if any(setup.get("bmi_is_predicted") for setup in setups.values()):
        notes.append("* Predicted through the channel model: no stored capture was sent with these points.")
    if compared:
        header[1:1] = ["Required SNR, dB", f"Gain over {baseline}, dB"]
        how = "adding noise to the raw captures" if compared["sweep"] == "noise" else "lowering the transmit gain"
        distortion = (
            "below the noise" if compared["distortion_db"] is None else f"at {compared['distortion_db']:.1f} dB"
        )
        if any("unbounded" in cell for row in rows for cell in row):
            notes.insert(0, "Unbounded: the points do not surely enclose 0.01. Add some, or raise compare.blocks.")
        unit = compared.get("unit_of_chance", "block")
        fading = "" if unit == "block" else f"The link changes from {unit} to {unit}, so the SNR is its mean. "
        notes.insert(
            0,
            "Required SNR is Es/N0 at block error rate 0.01, lost frames included, with 95% intervals; gains are "
            f"paired. SNR was swept by {how}, from the link's {compared['link_snr_db']:.1f} dB. {fading}"
            f"Distortion, not counted as noise, is {distortion}. Decoder: {compared['decoder']}.",
        )
    return Table(
        "Autoencoder",
        header,
        rows,
        " ".join(notes),
        ("error_rates", "goodput", "constellations", "progress", "learning"),
    )


def _channel_models(results: Results) -> Table:
    models = channel_models(results)
    first = next(iter(models.values()))
    figures = {
        "Error of the mean, dB": ("mean_error_db", 1),
        "Generated noise, dB": ("generated_noise_db", 1),
        "Error of the frequency response, dB": ("response_error_db", 1),
        "Largest error of a strong tap's power, dB": ("tap_power_error_db", 2),
        f"Spread of the taps, dB (measured: {number(first['measured_tap_spread_db'], 1)})": (
            "generated_tap_spread_db",
            1,
        ),
        "Sliced Wasserstein distance": ("sliced_wasserstein", 4),
        "Lag, samples": ("lag", 0),
    }
    rows = [
        [label, *(number(model[key], digits) for model in models.values())] for label, (key, digits) in figures.items()
    ]
    if any(model.get("doppler") and model["sample_rate_hz"] for model in models.values()):
        rows.append(
            ["Doppler shift, Hz", *(number(each["doppler"] * each["sample_rate_hz"], 0) for each in models.values())]
        )
    if measured := first.get("measured_errors"):
        rates = [
            number(each["block_error_rate"], 2, each["interval"])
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
        ("frequency_response",),
    )


def _data_set(results: Results) -> Table:
    counts = [str(results[key]) for key in ("captures", "frames_sent", "frames_found")]
    return Table(
        "Data set",
        ["Captures", "Frames sent", "Frames found", "Airtime, s"],
        [[*counts, number(results["airtime_s"])]],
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
        "SNR, dB": found and number(results["snr_db"], 1),
        "EVM, dB": found and number(results["evm_db"], 1),
        "ACLR, dB": results.get("aclr_db") and aclr_text(results),
        "PAPR, dB": "papr_db" in results and number(results["papr_db"], 1),
        "Goodput without errors, Mbit/s": "goodput_bps" in results and number(results["goodput_bps"] / 1e6, 3),
        "Carrier offset": offset,
        "Doppler shift, Hz": results.get("doppler_hz") and f"about {results['doppler_hz']:.0f}",
        "Delay spread, ns": found and number(1e9 * results["delay_spread_s"], 0),
        "SNR by user, dB": each("snr_db_by_user"),
        "SNR by antenna, dB": each("snr_db_by_antenna"),
        "Frames found": f"{results['frames_found']} of {results['frames_sent']}",
        "Block errors": f"{results['block_errors']} of {results['blocks']}",
    }
    return Table(
        "Link",
        ["Figure", "Value"],
        [[name, value] for name, value in rows.items() if value],
        " ".join(["The link is good."] * results["ok"] + aclr_notes(results)),
        ("link",),
    )


def _problems(results: Results) -> Table:
    return Table("What to change", ["Problem", "Remedy"], [list(problem) for problem in results["problems"].items()])


def run_tables(results: Results) -> list[Table]:
    sections = [
        ("ok" in results, _link),
        (bool(results.get("problems")), _problems),
        ("captures" in results, _data_set),
        ("setups" in results, _setups),
        ("aclr_limit_db" in results.get("compare", {}), signals_table),
        (bool(channel_models(results)), _channel_models),
    ]
    return [build(results) for present, build in sections if present]
