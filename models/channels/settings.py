"""Settings for fitting channel models."""

from typing import Annotated

from pydantic import Field

from testbed.captures.schema import AnyCase, Schema

# The data set is held in memory, at 2 MB a capture.
MAX_CAPTURES = 1000


class ChannelModelSettings(Schema):
    kinds: Annotated[list[Annotated[str, AnyCase]], Field(min_length=1)] = Field(["wgan", "twin", "polynomial"])
    """The models that `fit` fits and scores."""
    captures: int = Field(24, ge=1, le=MAX_CAPTURES)
    """Captures of 50 frames in the data set, when it is measured. A channel that moves needs this many to show its
    statistics, and a steady one fewer."""
    held_out_captures: int = Field(4, ge=1, le=MAX_CAPTURES)
    """Further captures on which `fit` scores."""
    held_out: float = Field(0.4, gt=0, lt=1)
    """Share at the end of a recording that is kept for scoring."""
    max_samples: int = Field(2**22, ge=1000)
    """`fit` uses no more than this from the start of a pair of recordings."""
    sent_name: str | None = None
    """The array of sent samples in the file given to `fit`, if not x. Two names with a comma between are I and Q."""
    received_name: str | None = None
    """The array of received samples, if not y."""
    steps: int = Field(3000, ge=1)
    """Generator updates of the WGAN, and steps for a model of your own."""
    memory: int = Field(8, ge=1, le=256)
    """Samples on each side of the strongest echo that the WGAN's output depends on."""
    twin_memory: int = Field(24, ge=1, le=256)
    """Samples on each side of the strongest echo that the twin's taps cover."""
    adversarial_steps: int = Field(0, ge=0)
    """Generator updates by which a critic refines the fitted twin."""
    hidden_units: int = Field(48, ge=4, le=1024)
    """Width of the generator's and the critic's layers."""
    critic_steps: int = Field(5, ge=1, le=100)
    """Critic updates for each generator update."""
    gradient_penalty: float = Field(10.0, ge=0)
    """Weight of the penalty that keeps the critic's slope at 1."""
    learning_rate: float = Field(5e-4, gt=0, le=10)
    """Adam's first step, with cosine decay."""
