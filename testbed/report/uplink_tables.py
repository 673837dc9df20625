"""The table of `uplink`."""

from testbed.report.results import Results, Table, number
from testbed.report.tables import bounded, not_crossed


def uplink_table(results: Results) -> Table:
    run, receivers, rows = results["uplink"], results["receivers"], []
    baseline = "lmmse" if "lmmse" in receivers else next(iter(receivers))
    for name, receiver in receivers.items():
        required, gain, curve = receiver["required_snr_db"], receiver["gain_over"].get(baseline), receiver["curve"]
        rows.append(
            [
                name,
                not_crossed(curve) if required is None else bounded(required, receiver["required_snr_interval_db"]),
                bounded(gain["db"], gain["interval_db"], "+") if gain else "-",
                number(max(row["goodput_bps"] for row in curve) / 1e6),
            ]
        )
    width = "at full resolution" if run["bits"] == "full" else f"with {run['bits']}-bit converters"
    notes = [
        f"{run['users']} users, {run['antennas']} antennas {width}, {2 ** run['bits_per_symbol']}-QAM at rate "
        f"{run['code_rate']}, {run['pilot_symbols']} pilot symbols. Required SNR is each user's mean Es/N0 at an "
        "antenna, at block error rate 0.01, lost frames included, with 95% intervals; gains are paired. SNR was swept "
        f"by adding noise to the raw captures, from the link's {run['link_snr_db']:.1f} dB. Goodput is that of all "
        f"users, and {run['peak_goodput_bps'] / 1e6:.2f} Mbit/s without errors. Decoder: {run['decoder']}."
    ]
    if "true-channel" in receivers:
        notes.append("true-channel is ep, told the channel that the whole frame shows at full resolution.")
    if run["stored_frames"]:
        notes.append(f"All points draw on the same {run['stored_frames']} stored frames.")
    if any("unbounded" in cell for row in rows for cell in row):
        notes.append("Unbounded: the points do not surely enclose 0.01. Add some, or raise compare.blocks.")
    header = ["Receiver", "Required SNR, dB", f"Gain over {baseline}, dB", "Best goodput, Mbit/s"]
    return Table("Uplink", header, rows, " ".join(notes), ("uplink",))
