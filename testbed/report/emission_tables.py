"""The table of what each setup emits, and how an ACLR is written."""

from testbed.report.results import Results, Row, Table, number

_DOUBTS = {
    "noise": 'An ACLR of "at least" so much is limited by the noise floor, and may be higher.',
    "multipath": "Echoes weight the neighbouring channels differently from ours, so the ACLR at the transmitter may "
    "be higher or lower. Measure it through a cable with an attenuator.",
}


def aclr_text(figures: Row) -> str:
    doubt, text = figures.get("aclr_limited_by"), number(figures.get("aclr_db"), 1)
    return f"at least {text}" if doubt == "noise" else f"{text} (multipath)" if doubt else text


def aclr_notes(*several: Row) -> list[str]:
    return [note for doubt, note in _DOUBTS.items() if any(each.get("aclr_limited_by") == doubt for each in several)]


def signals_table(results: Results) -> Table:
    setups, limit_db = results["setups"], results["compare"]["aclr_limit_db"]
    header = ["Setup", "Margin, dB", "ACLR, dB", "PAPR, dB", "EVM, dB", "Goodput, Mbit/s"]
    notes = [
        "The margin is how far the noise may rise above the link's own before the block error rate is 0.01. PAPR is "
        "that of the samples sent, at a probability of 0.001. Goodput is without errors.",
        *aclr_notes(*setups.values()),
    ]
    rows = [
        [
            name,
            number(setup["margin_db"], 2, setup["margin_interval_db"]) if setup["is_ranked"] else "breaks the limit",
            aclr_text(setup),
            number(setup["papr_db"], 1),
            number(setup["evm_db"], 1),
            number(setup["goodput_bps"] / 1e6, 3),
        ]
        for name, setup in setups.items()
    ]
    if limit_db is not None:
        header += ["Back-off, dB", "Bounded by"]
        for row, setup in zip(rows, setups.values(), strict=True):
            row += [number(setup["backoff_db"]), setup["drive_bounded_by"]]
        notes.insert(
            0,
            f"Each setup sends at its best drive within an ACLR of {limit_db:g} dB. Gains are between margins.",
        )
    notes += [
        f"The converter clipped {share:.1e} of the values that {name} sent."
        for name, setup in setups.items()
        if (share := setup["tx_clipped_share"])
    ]
    return Table("Signals", header, rows, " ".join(notes), ("spectra", "gain_and_phase", "margin_against_drive"))
