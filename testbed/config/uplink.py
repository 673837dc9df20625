"""Settings of `uplink`."""

from typing import Annotated, Literal

from pydantic import Field

from testbed.captures.schema import AnyCase, Schema
from testbed.config.lists import Names


class UplinkSettings(Schema):
    """The constellation and the decoder are those of `autoencoder`, and errors are counted as `compare` says."""

    receivers: Names = Field(["lmmse", "ep", "joint"])
    """Of lmmse, ep, joint, true-channel and your own. "lmmse+two-stage" feeds one from another estimator than ep."""
    bits: Annotated[int, Field(ge=1, le=4)] | Annotated[Literal["full"], AnyCase] = 1
    """Width of the converters, for I and for Q: 1 to 4, or "full" for the radio's own."""
    pilot_symbols: int = Field(20, ge=1, le=254)
    """Orthogonal pilot symbols in each frame, rounded up to a multiple of the number of users."""
