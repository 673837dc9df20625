"""From the counts at each SNR to curves, required SNRs and paired gains."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from testbed.captures.schema import Array
from testbed.experiments.counting.error_counting import Effort, Tally
from testbed.experiments.counting.sweep import Curves
from testbed.models.crossing import Crossing, Curve, drawn_crossing

_DRAWS = 2000


def summarise(
    curves: Curves, effort: Effort, seed: int, offsets_db: Mapping[str, float] | None = None
) -> dict[str, dict[str, Any]]:
    """Each setup's curve, its required SNR, and its gain over each other setup.

    With `offsets_db`, only the setups named there are ranked, and each gains by its offset too.
    """
    crossings = {name: _crossing(curve, effort, seed, index) for index, (name, curve) in enumerate(curves.items())}
    crossed = {name: each for name, each in crossings.items() if not np.isnan(each.snr_db)}
    offsets_db = dict.fromkeys(crossed, 0.0) if offsets_db is None else offsets_db
    ranked = {
        name: Crossing(each.snr_db - offsets_db[name], each.draws - offsets_db[name])
        for name, each in crossed.items()
        if name in offsets_db
    }
    return {
        name: {
            "curve": [_row(asked_db, tally, effort) for asked_db, tally in _in_order(curve).items()],
            "required_snr_db": crossed[name].snr_db if name in crossed else None,
            "required_snr_interval_db": crossed[name].interval() if name in crossed else None,
            "gain_over": {
                other: {"db": (gain := ranked[other] - ranked[name]).snr_db, "interval_db": gain.interval()}
                for other in ranked
                if name in ranked and other != name
            },
        }
        for name, curve in curves.items()
    }


def add_goodput(curve: list[dict[str, Any]], peak_bps: float) -> None:
    """Only the bits of blocks without errors count."""
    for row in curve:
        row["goodput_bps"] = peak_bps * (1 - row["block_error_rate"])


def curve_problems(curves: Curves, effort: Effort, tolerance_db: float) -> Iterator[tuple[str, str]]:
    """Where the curves are not what was asked for, and why. A given SNR may be missed by `tolerance_db`."""
    for name, curve in curves.items():
        tallies = list(_in_order(curve).values())
        if risen := tallies[_curve_of(tallies, effort).falling_part() :]:
            yield (
                "errors rise again",
                f"{name} loses {risen[0].blocks.rate:.1%} of its blocks at {risen[0].snr_db:.1f} dB, after it met the "
                "target at a lower SNR, where its required SNR is read. "
                "An amplifier is overdriven, or the link changed.",
            )
        for asked_db, tally in curve.items() if effort.settings.snr_db else ():
            if abs(tally.snr_db - asked_db) > tolerance_db + 4 * np.linalg.norm(_snr_residuals_db(tally)):
                yield (
                    "point not reached",
                    f"{name} was counted at {tally.snr_db:.1f} dB instead of {asked_db:.1f} dB. The link changed, or "
                    "the transmit gain is at the end of its range. Each row holds the SNR that was measured.",
                )


def _in_order(curve: dict[float, Tally]) -> dict[float, Tally]:
    return dict(sorted(curve.items(), key=lambda point: point[1].snr_db))


def _curve_of(tallies: list[Tally], effort: Effort) -> Curve:
    return Curve(*np.transpose([[each.snr_db, each.blocks.rate, effort.trials(each)] for each in tallies]))


def _snr_residuals_db(tally: Tally) -> Array:
    """[group]: what each group of captures adds to the error of the measured SNR."""
    shares = np.array(tally.powers) / np.sum(tally.powers, axis=0)
    return np.asarray(10 / np.log(10) * (shares[:, 0] - shares[:, 1]) * (len(shares) / max(len(shares) - 1, 1)) ** 0.5)


def _crossing(curve: dict[float, Tally], effort: Effort, seed: int, setup: int) -> Crossing:
    """By a multiplier bootstrap. A group of captures has the same multipliers wherever it is counted."""
    curve, scores, snr_errors_db = _in_order(curve), [], []
    bends, *own = np.random.default_rng([seed, setup]).standard_normal((1 + len(curve), _DRAWS))
    for (asked_db, tally), alone in zip(curve.items(), own, strict=True):
        errors, trials = np.transpose(tally.blocks.groups)
        captures = 0 if effort.reuses_captures else int(np.float64(asked_db).view(np.uint64))
        rng = np.random.default_rng([seed, captures, 1])
        multipliers, residuals = rng.standard_normal((errors.size, _DRAWS)), errors - tally.blocks.rate * trials
        # Few groups overstate how alike two setups are, so that share of the scatter is left unpaired.
        paired = 1 - 1 / errors.size if (scatter := np.linalg.norm(residuals)) > 1e-6 else 0
        scores.append(paired**0.5 * residuals @ multipliers / (scatter + 1e-30) + (1 - paired) ** 0.5 * alone)
        snr_errors_db.append(_snr_residuals_db(tally) @ multipliers)
    counted = _curve_of(list(curve.values()), effort)
    return drawn_crossing(counted, np.transpose(scores), np.transpose(snr_errors_db), bends)


def _row(asked_db: float, tally: Tally, effort: Effort) -> dict[str, Any]:
    row: dict[str, Any] = {"snr_db": tally.snr_db, "blocks": tally.blocks.trials, "lost_frames": tally.lost_frames}
    intervals = effort.interval(tally), tally.bits.interval(effort.trials(tally))
    for unit, count, (low, high) in zip(("block", "bit"), (tally.blocks, tally.bits), intervals, strict=True):
        rate = f"{unit}_error_rate"
        row |= {f"{unit}_errors": count.errors, rate: count.rate, f"{rate}_low": low, f"{rate}_high": high}
    return row | {"captures": tally.blocks.captures, "asked_snr_db": asked_db} | tally.conditions
