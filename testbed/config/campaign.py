"""Settings of `testbed campaign`."""

from typing import Annotated, Any, Literal

import tomli_w
from pydantic import Field, field_validator

from testbed.captures.schema import AnyCase, Schema

MAX_POINTS = 100_000

Position = str | int | float


class CampaignSettings(Schema):
    experiment: Annotated[Literal["capture", "check", "train", "compare", "onebit", "uplink"], AnyCase] = "check"
    """What runs at each point."""
    sweep: dict[str, Any] = Field(default_factory=dict, max_length=256)
    """From a dotted key to its values, such as { "sim.snr_db" = [5, 10], seed = [1, 2] }. Every combination is a
    point, and the last key changes fastest."""
    repeats: int = Field(1, ge=1, le=MAX_POINTS)
    """Passes through the sweep. Each draws new seeds."""
    interval_s: float = Field(0.0, ge=0, le=1e7)
    """Silence between the end of one pass and the start of the next."""
    positions: list[Position] = Field([], max_length=MAX_POINTS)
    """Set-ups that are made by hand, such as ["1 m", "behind the door"] or [0, 45, 90]. The campaign waits for Enter
    before each, then makes all its passes there."""
    notes: str = ""
    """Your description of the set-up, for the report."""
    patience_s: float = Field(600.0, ge=0)
    """How long to wait for a radio that is gone, before the campaign stops."""
    scheduler: str | None = None
    """A Dask scheduler, such as "tcp://head-node:8786", whose workers run the points. They must need no radio."""
    threads: int = Field(1, ge=1, le=1024)
    """CPU threads for the linear algebra of each point, here and on workers alike, since they change its rounding."""

    @field_validator("sweep")
    @classmethod
    def _has_lists(cls, sweep: dict[str, Any]) -> dict[str, Any]:
        for key, values in sweep.items():
            if not isinstance(values, list) or not values:
                raise ValueError(f"{key} needs a list of one or more values, such as [1, 2], not {values!r:.60}")
            if len({repr(value) if isinstance(value, list | dict) else value for value in values}) < len(values):
                raise ValueError(f"{key} lists a value twice; campaign.repeats is what measures a point again")
            try:
                tomli_w.dumps({key: values})
            except TypeError:
                raise ValueError(f"{key} may list only numbers, text, true, false, lists and tables") from None
        return sweep

    @field_validator("positions")
    @classmethod
    def _names_each_once(cls, positions: list[Position]) -> list[Position]:
        if len(set(positions)) < len(positions):
            raise ValueError("lists a position twice; give the second visit a name of its own")
        return positions
