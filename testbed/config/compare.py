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
    aclr_db: float | None = Field(None, ge=10, le=80)
    """An emission limit, for `compare` and `train`. Each setup then sends at its own best drive within it, which may
    be above that of frame.backoff_db, and is ranked by its margin. It needs frame.oversampling = 4."""
    snr_db: Annotated[Decibels, Field(min_length=1)] | None = None
    """The SNRs of the curve's points. By default each setup gets those that find its waterfall and pin down its
    crossing."""
    step_db: float = Field(0.25, ge=0.02, le=10)
    """The spacing of the points that are searched for. It grows where a curve is flat, and halves at a crossing that is
    too steep for it."""
    blocks: int | None = Field(None, ge=1)
    """Most codewords for each setup and point. By default, 2,000 of what the link makes independent: codewords on
    a steady link, and frames or captures on one that fades."""
    precision: float = Field(0.1, ge=0, le=1)
    """A point ends early once the 95% interval of its block error rate lies within about this share of the rate.
    Default points far from the crossing end at three times this."""
    enough_errors: int | None = Field(None, ge=1)
    """If set, a point ends after this many block errors instead."""
    frames_per_capture: int = Field(50, ge=1, le=MAX_FRAMES)
    """The setups take turns after this many frames, or sooner where the link changes between captures."""
