"""The tables of the one-bit experiment."""

from typing import Any

from testbed.report.results import Results, Table, number


def at_own_point(run: dict[str, Any]) -> list[dict[str, Any]]:
    own = run["snr_db"], run["pilot_symbols"]
    return [row for row in (*run["points"], *run.get("yardsticks", [])) if (row["snr_db"], row["pilot_symbols"]) == own]


def converter_width(run: dict[str, Any]) -> str:
    return f"{('one', 'two', 'three', 'four')[run.get('bits', 1) - 1]}-bit"


def _onebit(results: Results) -> Table:
    run, rows = results["onebit"], []
    for point in at_own_point(run):
        method = point["method"]
        remarks = {
            "told the prior": method in (*run["told_the_prior"], "unquantised"),
            "yardstick, full resolution": method == "unquantised",
            "limited by the reference": point["near_reference"],
            f"{point.get('lost_draws')} soundings not found": point.get("lost_draws"),
        }
        if method != "reference":
            rows.append(
                [
                    # Under the name, where a narrow screen shows them too.
                    "\n".join([method, *(f"({text})" for text, applies in remarks.items() if applies)]),
                    number(point["nmse_db"], 1, point["low_db"] and [point["low_db"], point["high_db"]]),
                    number(point.get("median_db"), 1),
                    number(point.get("unscaled_db"), 1),
                    number(results["seconds"].get(method), 3),
                ]
            )
    in_one_frame = " of the same frame" * run.get("in_one_frame", False)
    antennas = f"{'a synthetic array of ' * run.get('synthetic_array', False)}{run['antennas']} antennas"
    return Table(
        f"{converter_width(run).capitalize()} channel estimation",
        ["Method", "NMSE, dB", "Median antenna", "Unscaled", "Seconds"],
        rows,
        f"{run['users']} users{' in turn' * run.get('in_turn', False)}, {antennas}, {run['subcarriers']} subcarriers, "
        f"{run['pilot_symbols']} pilot symbols, {run['snr_db']:.1f} dB SNR; 95% intervals over "
        f"{run['draws']} soundings. The reference is a full-resolution estimate from separate symbols{in_one_frame}, "
        f"with its own error at {run['reference_error_db']:.1f} dB; an NMSE within 6 dB of that is limited by it. "
        "The unscaled NMSE is that of a method's own level, and the seconds are for one estimate. "
        f"Synchronisation: {run['synchronisation']}.",
        ("nmse",),
    )


def _uplink(results: Results) -> Table:
    def rate(point: dict[str, Any], key: str) -> str:
        return f"{point[key]:.1e} ({point[f'{key}_low']:.1e} to {point[f'{key}_high']:.1e})"

    run = results["onebit"]
    return Table(
        f"{converter_width(run).capitalize()} uplink",
        ["Estimate", "MRC EVM, dB", "MRC bit error rate", "ZF EVM, dB", "ZF bit error rate"],
        [
            [
                point["method"],
                number(point["evm_mrc_db"], 1),
                rate(point, "ber_mrc"),
                number(point["evm_zf_db"], 1),
                rate(point, "ber_zf"),
            ]
            for point in at_own_point(run)
            if point.get("evm_zf_db") is not None
        ],
        f"Uncoded QPSK from all users at once, through the {converter_width(run)} converters, with 95% intervals."
        + " The users were recorded apart, and summed at full resolution with each recording's noise."
        * run.get("in_turn", False),
        ("uplink",),
    )


def onebit_tables(results: Results) -> list[Table]:
    problems = [list(problem) for problem in results["onebit"].get("problems", {}).items()]
    tables = [
        Table("Problems of the soundings", ["Problem", "What it means"], problems),
        _onebit(results),
        _uplink(results),
    ]
    return [table for table in tables if table.rows]
