"""The link's settings, and the limits that a radio host puts on requests."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from testbed.captures.schema import AnyCase, Schema
from testbed.radio.settings import TcpAddress

PublicKey = Annotated[str, Field(pattern=r"^[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}$")]
Offer = Literal["station", "transmitter", "receiver"]


class Limits(Schema):
    """The transmit gain needs no limit of its own: a request can only lower it."""

    frequency_hz: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None
    """The lowest and highest centre that a peer may transmit on. By default, only radio.center_frequency_hz."""
    max_peak: float = Field(1.0, gt=0, le=1)
    """The largest I or Q value that a peer may send; full scale is 1."""
    max_mean_dbfs: float = Field(0.0, ge=-40, le=0)
    """The highest mean power that a peer may send on any channel, relative to full scale. A search for the best drive
    stops there."""
    max_capture_s: float = Field(10.0, gt=0, le=3600)
    """The longest capture that a peer may ask for."""


class LinkSettings(Schema):
    listen: TcpAddress | None = None
    """Wait for the other side here, such as "tcp://0.0.0.0:5555"."""
    connect: TcpAddress | None = None
    """Connect to the other side here. With this or `listen`, experiments use a remote station and its settings."""
    key_file: str = "~/.config/ota-testbed/link.key"
    """This host's secret key, which `testbed keys` makes."""
    peers: list[PublicKey] = Field([], max_length=256)
    """The public keys that are let in, as `testbed keys` prints them."""
    offer: Annotated[Offer, AnyCase] = "station"
    """What `serve` offers."""
    patience_s: float = Field(600.0, gt=0)
    """How long to wait for a radio host that is absent or cut off."""
    limits: Limits = Limits()

    @model_validator(mode="after")
    def _has_one_direction(self) -> Self:
        if self.listen and self.connect:
            raise ValueError("link.listen and link.connect are both set; one side listens and the other connects")
        return self

    @property
    def address(self) -> str | None:
        return self.listen or self.connect
