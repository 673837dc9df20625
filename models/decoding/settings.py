"""How frames are decoded when errors are counted."""

from typing import Annotated, Literal

from pydantic import Field

from testbed.captures.schema import AnyCase, Schema


class DecoderSettings(Schema):
    iterations: int = Field(40, ge=1, le=1000)
    """Most decoder iterations when errors are counted."""
    decoder: Annotated[Literal["8-bit", "sum-product"], AnyCase] = "8-bit"
    """How errors are counted. "8-bit" reads a learned demapper from a table; "sum-product" decodes in floating
    point and runs the network itself, which gains up to 0.05 dB and is several times slower."""
    refine: bool = True
    """Estimate channel and phase again from the decoded data, and retry the blocks that failed; for every setup."""
    idd: bool = True
    """Demap again after each decoder iteration, for every setup."""
