"""Settings of `compare`."""

from typing import Annotated, Literal

from pydantic import Field

from testbed.captures.request import MAX_FRAMES
from testbed.captures.schema import AnyCase, Schema
from testbed.config.lists import Decibels, Names


class CompareSettings(Schema):
    setups: Names = Field(["qam", "qam-csi", "nn-rx", "sim", "rl", "wgan", "twin"])
    """The setups to train and measure."""
    constellation_files: list[str] = Field([])
    """Constellations of your own, as CSV, .mat or .npy. Each is a further setup, named after its file."""
    sweep: Annotated[Literal["noise", "gain"], AnyCase] = "noise"
    """Lower the SNR by adding noise to the raw captures, or by lowering the transmit gain."""
    snr_db: Annotated[Decibels, Field(min_length=1)] | None = None
    """The points. By default they climb from below the code's threshold until each curve is past its crossing."""
    step_db: float = Field(0.25, ge=0.02, le=10)
    """Their default spacing; twice this while most blocks fail."""
    blocks: int = Field(2000, ge=1)
    """Most codewords for each setup and point."""
    precision: float = Field(0.1, ge=0, le=1)
    """A point ends early once the 95% interval of its block error rate lies within about this share of the rate."""
    enough_errors: int | None = Field(None, ge=1)
    """If set, it ends after this many block errors instead."""
    frames_per_capture: int = Field(50, ge=1, le=MAX_FRAMES)
    """The setups take turns after this many frames. Intervals need ten captures a point or more."""
