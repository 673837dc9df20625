"""What the tables and figures share: the parts of results.json, and how a number is written."""

from dataclasses import dataclass
from typing import Any

Results = dict[str, Any]
Row = dict[str, Any]


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    figures: tuple[str, ...] = ()
    """The names of those that belong behind it."""


def number(value: float | None, digits: int = 2, interval: list[float] | None = None, sign: str = "") -> str:
    if value is None:
        return "-"
    bounds = f" ({interval[0]:.{digits}f} to {interval[1]:.{digits}f})" if interval else ""
    return f"{value:{sign}.{digits}f}{bounds}"


def is_campaign(results: Results) -> bool:
    return bool(results["experiment"] == "campaign")


def baseline_of(setups: dict[str, Any]) -> str:
    return "qam-csi" if "qam-csi" in setups else next(iter(setups))


def channel_models(results: Results) -> dict[str, Any]:
    trained = {
        name: setup["channel_model"] for name, setup in results.get("setups", {}).items() if "channel_model" in setup
    }
    return dict(results.get("channel_models", trained))
