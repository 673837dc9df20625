"""What a run found, in a sentence or two. A difference whose interval includes zero is called a tie."""

from typing import Any

from testbed.models.names import TRUE_CHANNEL
from testbed.report.onebit_tables import at_own_point
from testbed.report.results import Results, Row, baseline_of, is_campaign


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _contenders(entries: dict[str, Any]) -> dict[str, Any]:
    return {name: each for name, each in entries.items() if name != TRUE_CHANNEL} or entries


def _verdict(intervals: dict[str, Any], winner: str) -> tuple[str, list[str]]:
    """How a sentence on the best one ends, from the intervals of its leads, and those that have none."""
    unsure = [name for name, each in intervals.items() if not each]
    if tied := [name for name, each in intervals.items() if each and each[0] <= 0]:
        return f", and ties with {_listed(tied)} within the 95% intervals.", unsure
    return f", which is {winner}." if intervals and not unsure else ".", unsure


def _ranking(entries: dict[str, Any], baseline: str, by_margin: bool = False) -> str:
    key, sign = ("margin_db", -1) if by_margin else ("required_snr_db", 1)
    ranked = sorted((name for name in entries if entries[name][key] is not None), key=lambda n: sign * entries[n][key])
    if not ranked:
        return "No curve crosses a block error rate of 0.01 between its points, so nothing is ranked."
    best, *others = ranked
    intervals = {name: entries[best]["gain_over"].get(name, {}).get("interval_db") for name in others}
    value, (ending, unsure) = entries[best][key], _verdict(intervals, "the best")
    figure = f"has a margin of {value:.2f} dB" if by_margin else f"needs an SNR of {value:.2f} dB"
    text = f"{best} {figure} for a block error rate of 0.01{ending}"
    if (interval := intervals.get(baseline)) and interval[0] > 0:
        text += f" It gains {entries[best]['gain_over'][baseline]['db']:.2f} dB over {baseline}."
    if unsure:
        text += f" Too few blocks were counted to be sure of its lead over {_listed(unsure)}."
    if unranked := [name for name in entries if name not in ranked]:
        text += f" Not ranked: {_listed(unranked)}."
    return text


def _lead_interval(run: Results, best: Row, other: Row) -> Any:
    if "lead_over" in run:
        return run["lead_over"][best["method"]][other["method"]]["interval_db"]
    # Stored runs may have only each method's own interval.
    return None if other["low_db"] is None else [other["low_db"] - best["high_db"], other["high_db"] - best["low_db"]]


def _estimators(results: Results) -> str:
    run = results["onebit"]
    scored = [row for row in at_own_point(run) if results["nmse_db"].get(row["method"]) is not None]
    blind = [row for row in scored if row["method"] not in run["told_the_prior"]]
    if not scored:
        return "The channel could not be measured well enough to score any estimator."
    best, *others = sorted(blind or scored, key=lambda row: row["nmse_db"])
    among = " of the methods that are not told the channel's statistics" * (0 < len(blind) < len(scored))
    ending, unsure = _verdict({row["method"]: _lead_interval(run, best, row) for row in others}, f"the best{among}")
    if unsure:
        ending += f" One sounding is too few to be sure of its lead over {_listed(unsure)}."
    figure = f"an NMSE of {best['nmse_db']:.1f} dB at {run['snr_db']:.1f} dB SNR"
    return f"{best['method']} estimates the channel with {figure}{ending}"


def findings(results: Results) -> list[str]:
    if is_campaign(results):
        done, failed = len(results["points"]), len(results["failed"])
        return [f"Of {results['plan']['points']} points, {done} finished and {failed} failed."]
    found = []
    if "compare" in results:
        is_limited = results["compare"].get("aclr_limit_db") is not None
        found.append(_ranking(_contenders(results["setups"]), baseline_of(results["setups"]), is_limited))
    if "receivers" in results:
        found.append(_ranking(_contenders(results["receivers"]), "lmmse"))
    if "onebit" in results:
        found.append(_estimators(results))
    if problems := list(results.get("problems", {})):
        found.append(f"The link has {'a problem' if len(problems) == 1 else 'problems'}: {_listed(problems)}.")
    elif results.get("ok"):
        found.append(f"The link is good, with an SNR of {results['snr_db']:.1f} dB.")
    return found
