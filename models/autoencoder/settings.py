"""Settings of the autoencoder and of its training."""

import math
from fractions import Fraction
from typing import Annotated, Literal

from pydantic import Field

from testbed.captures.request import CodeFormat
from testbed.captures.schema import AnyCase, Schema
from testbed.models.trainer import FRAMES_PER_CAPTURE


class AutoencoderSettings(Schema):
    bits_per_symbol: int = Field(4, ge=2, le=8)
    """The constellation has 2 to this power points."""
    demapper: Annotated[Literal["likelihood", "prior-fed"], AnyCase] = "likelihood"
    """The learned receiver. "prior-fed" is the paper's network, which runs in every iteration."""
    hidden_units: int = Field(128, ge=4, le=2048)
    """Width of the demapper's two hidden layers."""
    iterations: int = Field(40, ge=1, le=1000)
    """Most decoder iterations when errors are counted."""
    decoder: Annotated[Literal["8-bit", "sum-product"], AnyCase] = "8-bit"
    """How errors are counted. "8-bit" reads a learned demapper from a table; "sum-product" decodes in floating
    point and runs the network itself, which gains up to 0.05 dB and is several times slower."""
    refine: bool = True
    """Estimate channel and phase again from the decoded data, and retry the blocks that failed; for every setup."""
    idd: bool = True
    """Demap again after each decoder iteration, for every setup."""


class TrainingSettings(Schema):
    setup: Annotated[str, AnyCase] = "rl"
    """What `train` trains if no setup is named."""
    device: Annotated[str, AnyCase] = "auto"
    """A torch device, such as "cpu" or "cuda:1". "auto" takes a CUDA GPU if there is one."""
    snr_db: float | None = Field(None, ge=-20, le=80)
    """Reached by adding noise where the link is better. By default, just below the code's threshold on AWGN."""
    decoder_iterations: int = Field(0, ge=0, le=200)
    """Train through this many unrolled iterations of demapper and decoder; 0 trains on BMI without it."""
    tx_updates: int = Field(100, ge=1)
    """Transmitter updates of `rl`."""
    frames_per_update: int | None = Field(None, ge=1, le=4096)
    """Frames measured for each of them. By default 50, and 100 for more than 16 points."""
    lag: int = Field(0, ge=0, le=3)
    """Updates by which the points that `rl` sends trail the newest, so that measuring overlaps training.
    A lag saves round trips and costs some BMI. Stages whose points stand still always overlap."""
    exploration_std: float = Field(0.12, gt=0, lt=1)
    """Deviation of the noise that `rl` adds to the points."""
    tx_learning_rate: float | None = Field(None, gt=0, le=10)
    """Adam's first step for the points, with cosine decay. By default it follows the constellation's size."""
    annealing_db: float | None = Field(None, ge=0, le=30)
    """The points start training this far below the training SNR, and reach it after 70% of their steps.
    By default 2 for 16 points, where that dissolves the local optimum beside QAM; else 0."""
    rx_learning_rate: float = Field(1e-3, gt=0, le=10)
    """The same for the demapper."""
    batch_blocks: int = Field(16, ge=1, le=4096)
    """Codewords in each gradient step."""
    warmup_steps: int = Field(6000, ge=0)
    """Steps on computed Gaussian noise that a "prior-fed" demapper takes before any measurement."""
    offline_steps: int = Field(600, ge=1)
    """Steps through a channel model, for `sim`, `wgan` and `twin`."""
    rounds: int = Field(1, ge=1, le=100)
    """Times that `wgan` and `twin` measure with the newest points, fit, and train. Each is one transmitter update."""
    tuning_captures: int = Field(12, ge=0)
    """Captures of 50 frames on which every learned receiver is tuned last."""

    def update_frames(self, bits_per_symbol: int) -> int:
        return self.frames_per_update or FRAMES_PER_CAPTURE * (1 if bits_per_symbol <= 4 else 2)


def threshold_snr_db(bits_per_symbol: int, code: CodeFormat) -> float:
    """Where a Gaussian channel carries 21% more than is sent: a few tenths of a dB below the waterfall."""
    return round(10 * math.log10(2 ** (1.21 * bits_per_symbol * Fraction(code.rate)) - 1), 1)
