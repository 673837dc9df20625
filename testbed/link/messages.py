"""What the two sides say to each other: typed, versioned msgpack. Samples travel beside it, as a blob."""

from typing import Annotated, Any, Literal, TypeVar

import msgpack
import numpy as np
from pydantic import Field, JsonValue, TypeAdapter, ValidationError

from testbed.captures.capture import Readback, integer_type
from testbed.captures.errors import DataError
from testbed.captures.request import Request, Seed
from testbed.captures.schema import Array, Schema
from testbed.config.link import Offer
from testbed.radio.station import MAX_CAPTURE_SAMPLES, StationInfo

VERSION = 3

Values = TypeVar("Values", bound=Schema)
Frequency = Annotated[float, Field(gt=0, le=1e12)]
Count = Annotated[int, Field(ge=1, le=MAX_CAPTURE_SAMPLES)]


class Prompt(Schema):
    """The host does not know this connection, and asks for a `Hello`."""

    type: Literal["prompt"] = "prompt"


class Hello(Schema):
    type: Literal["hello"] = "hello"
    session: str = Field(max_length=64)
    """The same after a reconnection, so that the host knows its holder."""
    wants: Offer
    seed: Seed = 0
    users: int = Field(1, ge=1, le=256)
    antennas: int = Field(1, ge=1, le=256)
    """With `seed` and `users`, defaults for a simulated station only."""


class FrontEndInfo(Schema):
    channels: int = Field(ge=1)
    sample_rate_hz: Frequency
    converter_bits: int = Field(16, ge=2, le=16)
    finds_gain: bool = False


class Welcome(Schema):
    type: Literal["welcome"] = "welcome"
    station: StationInfo | None = None
    front_end: FrontEndInfo | None = None
    settings: dict[str, JsonValue] = Field(default_factory=dict)
    """By which the host is known when it comes back."""


class Bye(Schema):
    type: Literal["bye"] = "bye"


class Call(Schema):
    id: int = Field(0, ge=0)
    """Unique within a session. A call that is sent again is answered again, not carried out again."""


class Measure(Call):
    type: Literal["measure"] = "measure"
    request: Annotated[Request, Field(discriminator="kind")]


class Start(Call):
    type: Literal["start"] = "start"
    request: Annotated[Request, Field(discriminator="kind")]
    center_frequency_hz: Frequency
    first_channel: int = Field(ge=0, le=4096)


class Confirm(Call):
    type: Literal["confirm"] = "confirm"


class Stop(Call):
    type: Literal["stop"] = "stop"


class GainRange(Call):
    type: Literal["gain range"] = "gain range"
    center_frequency_hz: Frequency


class Record(Call):
    type: Literal["record"] = "record"
    count: Count
    center_frequency_hz: Frequency
    gain_db: float | None = None


class GainRangeValues(Schema):
    range_db: list[float] = Field(min_length=2, max_length=2)


class ReceiverReadback(Schema, extra="allow"):
    center_frequency_hz: Frequency


class RecordValues(Schema):
    settings: ReceiverReadback
    overflow_flagged: bool


class Problem(Schema):
    kind: Literal["busy", "config", "protocol", "radio", "rejected", "stream"]
    text: str
    faults: dict[str, int] = Field(default_factory=dict)


class Reply(Schema):
    """With no id, a problem concerns the whole session."""

    type: Literal["reply"] = "reply"
    id: int | None = None
    problem: Problem | None = None
    channels: int = Field(0, ge=0)
    """Of the integers in the blob."""
    readback: Readback | None = None
    values: dict[str, Any] = Field(default_factory=dict)


Message = Prompt | Hello | Welcome | Bye | Measure | Start | Confirm | Stop | GainRange | Record | Reply
_MESSAGE: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="type")])


class MalformedMessage(DataError):
    def __init__(self, text: str, call_id: int | None = None) -> None:
        super().__init__(text)
        self.call_id = call_id


def encode(message: Schema, integers: Array | None = None) -> tuple[bytes, memoryview | None]:
    body = message.model_dump()
    blob = None if integers is None else np.ascontiguousarray(integers).reshape(-1).view(np.uint8).data
    # A header must be short, so a request's samples and bytes travel in the blob, in that order.
    request = body.get("request", {})
    if request.get("samples"):
        blob = memoryview(request["samples"].pop("cf32_le"))
    if data := request.get("data"):
        request["data"], blob = len(data), memoryview(bytes(blob or b"") + data)
    return msgpack.packb({"version": VERSION} | body), blob


def decode(header: bytes, blob: Array) -> Message:
    try:
        body = msgpack.unpackb(header)
        version = body.pop("version")
    except (ValueError, TypeError, KeyError, AttributeError, msgpack.UnpackException) as error:
        raise MalformedMessage("A message was not of the testbed's link protocol, or was too large.") from error
    if version != VERSION:
        raise MalformedMessage(
            f"The two sides speak link protocols {VERSION} and {version!r:.20}. Install the same release on both."
        )
    request = body.get("request")
    if isinstance(request, dict) and type(size := request.get("data")) is int and 0 < size <= blob.size:
        request["data"], blob = blob[-size:].tobytes(), blob[:-size]
    if isinstance(request, dict) and isinstance(request.get("samples"), dict):
        request["samples"]["cf32_le"] = blob
    try:
        # A number too large for a sample becomes infinite, and is refused as that.
        with np.errstate(over="ignore"):
            return _MESSAGE.validate_python(body)
    except ValidationError as error:
        first, call_id = error.errors()[0], body.get("id")
        text = f"A message was refused: {'.'.join(map(str, first['loc']))!r:.100}: {first['msg']:.200}"
        raise MalformedMessage(text, call_id if type(call_id) is int else None) from None


def values_of(reply: Reply, kind: type[Values]) -> Values:
    try:
        return kind.model_validate(reply.values)
    except ValidationError:
        raise MalformedMessage(
            "The radio host's answer does not fit the question. Install the same release on both sides."
        ) from None


def integers_of(reply: Reply, blob: Array, converter_bits: int) -> Array:
    """[channel, sample, (I, Q)]"""
    try:
        return blob.view(integer_type(converter_bits)).reshape(reply.channels, -1, 2)
    except ValueError as error:
        raise MalformedMessage("The radio host sent samples that do not fit their description.") from error
