"""Settings of the one-bit estimators."""

import math
from dataclasses import dataclass, field

from pydantic import Field

from testbed.captures.schema import Array, Schema
from testbed.radio.waveform.quantiser import DISTORTION_SHARES

# An error within this of the reference channel's own says more of the reference than of the estimator.
REFERENCE_MARGIN_DB = 6.0


class NetworkSettings(Schema):
    """The two stages of Balevi and Andrews. The paper leaves these open, so the values are ours."""

    stage_one_steps: int = Field(22, ge=1)
    """Adam steps for stage one's networks."""
    stage_one_rate: float = Field(1e-3, gt=0)
    """Their first step size, with cosine decay."""
    stage_two_steps: int = Field(600, ge=1)
    """Adam steps for stage two's networks."""
    stage_two_rate: float = Field(0.05, gt=0)
    """Their first step size, with cosine decay."""
    stage_two_channels: int = Field(6, ge=1, le=1024)
    """Width of stage two's hidden layers."""
    stage_two_slices: int = Field(4, ge=1, le=256)
    """Times that the estimate is repeated along time."""
    stage_two_upsamplings: int = Field(5, ge=1, le=8)
    """Hidden layers that double the resolution. One more follows them."""


@dataclass(frozen=True)
class Prior:
    """What a method that is told the prior knows: statistics, never the channel itself."""

    covariance: Array
    """[subcarrier, subcarrier] of each link's response, with a mean diagonal of 1."""
    noise_power: float
    """On the same scale, so 1 / SNR."""
    noise_deviation: float = 1.0
    """The noise's root mean square in the unit of few-bit samples. Signs have no unit."""


@dataclass(frozen=True)
class Context:
    prior: Prior | None = None
    carrier: Array | None = None
    """[symbol, sample]: how carrier offset and phase turned the samples before their signs were taken."""
    networks: NetworkSettings = field(default_factory=NetworkSettings)
    device: str = "auto"
    seed: int = 0
    thresholds: Array | None = None
    """[antenna, threshold] of I and of Q in rising order, in the samples' unit. None for signs."""

    @property
    def distortion_share(self) -> float:
        """What a linear model leaves unexplained of the converters' power, if their gain is well set (Bussgang)."""
        levels = 2 if self.thresholds is None else self.thresholds.shape[1] + 1
        return DISTORTION_SHARES[min(round(math.log2(levels)), max(DISTORTION_SHARES))]
