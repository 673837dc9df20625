"""The radios' settings."""

from typing import Annotated, Literal

from pydantic import Field

from testbed.captures.schema import AnyCase, Schema


class FrontEndSettings(Schema):
    backend: Annotated[Literal["sim"], AnyCase] = "sim"
    """The kind of radio."""
    address: str | None = None
    gain_db: float | None = None
    channels: Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=1, max_length=256)] | None = None


class RadioSettings(Schema):
    center_frequency_hz: float = Field(2.4e9, gt=0)
    sample_rate_hz: float = Field(2e6, gt=0)
    tx: FrontEndSettings = FrontEndSettings()
    rx: FrontEndSettings = FrontEndSettings()

    @property
    def transmit_channels(self) -> int:
        return len(self.tx.channels or [0])
