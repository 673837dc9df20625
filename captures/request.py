"""What a station is asked to send. A request is data: the samples follow from it alone."""

import base64
import hashlib
import math
from fractions import Fraction
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    TypeAdapter,
    field_validator,
    model_validator,
)

from testbed.captures.schema import AnyCase, Array, ComplexArray, Schema

MAX_FRAMES = 4096
PREAMBLE_SYMBOLS = 4
HEADER_SYMBOLS = 2
IDLE_SYMBOLS = 2
LEAST_BACKOFF_DB, MOST_BACKOFF_DB = 9, 40
# A user's bytes travel behind their length and their CRC-32.
DATA_HEADER_BYTES = 8

Seed = Annotated[int, Field(ge=0, lt=2**63)]


def _within_full_scale(samples: Array) -> Array:
    samples = np.atleast_2d(samples)
    if samples.ndim != 2 or samples.size == 0:
        raise ValueError(f"must be [channel, sample] and not empty, not shape {samples.shape}")
    if (peak := np.abs(samples.view(np.float32)).max()) > 1:
        raise ValueError(f"would clip: the peak is {peak:.3g} and full scale is 1; scale them down")
    return samples


def _from_base64(value: Any) -> Any:
    return base64.b64decode(value["base64"]) if isinstance(value, dict) and value.keys() == {"base64"} else value


Samples = Annotated[ComplexArray, AfterValidator(_within_full_scale)]
Bytes = Annotated[
    bytes,
    BeforeValidator(_from_base64),
    PlainSerializer(lambda data: {"base64": base64.b64encode(data).decode()}, when_used="json"),
]


class FrameFormat(Schema):
    """A frame is a preamble, a header that identifies it, the payload, and a silence."""

    fft_size: Literal[64, 128, 256, 512, 1024] = 64
    """Subcarriers. As in IEEE 802.11a, 52 of every 64 are used."""
    prefix: int = Field(16, ge=8)
    """Cyclic prefix in OFDM samples, at most half the FFT size. It must outlast the echoes."""
    payload_symbols: int = Field(27, ge=2, le=256)
    """OFDM symbols of payload in a frame."""
    backoff_db: float = Field(12.0, ge=LEAST_BACKOFF_DB, le=MOST_BACKOFF_DB)
    """Mean power of a frame below the converter's full scale. The same for every setup, unless `compare.aclr_db`
    gives each its own."""
    oversampling: Literal[1, 2, 4] = 1
    """Radio samples for each OFDM sample. Above 1 the frames are filtered, and at 4 the receiver sees both
    neighbouring channels. The signal's band is radio.sample_rate_hz over this."""
    pilots: Annotated[Literal["comb", "scattered", "none"], AnyCase] = "comb"
    """One used subcarrier in 13 carries a pilot. "comb" keeps them in place, and "scattered" moves them from symbol to
    symbol, which suits long echoes that move. With "none", codewords run across the frames of a capture."""

    @model_validator(mode="after")
    def _prefix_fits(self) -> Self:
        if self.prefix > self.fft_size // 2:
            raise ValueError(f"prefix = {self.prefix} is more than half of fft_size = {self.fft_size}")
        return self

    @property
    def symbol_length(self) -> int:
        return self.fft_size + self.prefix

    @property
    def length(self) -> int:
        """OFDM samples from one frame's start to the next."""
        return (PREAMBLE_SYMBOLS + HEADER_SYMBOLS + self.payload_symbols + IDLE_SYMBOLS) * self.symbol_length

    @property
    def radio_length(self) -> int:
        """The same in the radio's samples."""
        return self.length * self.oversampling

    @property
    def data_points(self) -> int:
        """Constellation points in a frame."""
        return self.payload_symbols * self.fft_size // 64 * (52 if self.pilots == "none" else 48)

    def span(self, count: int) -> int:
        """How many of a request's `count` frames the codewords run across."""
        return count if self.pilots == "none" else 1


class CodeFormat(Schema):
    """One of the twelve IEEE 802.11n LDPC codes."""

    length: Literal[648, 1296, 1944] = 1296
    """Bits in a codeword."""
    rate: Literal["1/2", "2/3", "3/4", "5/6"] = "1/2"
    """The share of a codeword's bits that carry information."""

    @property
    def information_bits(self) -> int:
        return int(self.length * Fraction(self.rate))


class _Request(Schema):
    seed: Seed = 0
    """Draws the payload and, on the simulator, the noise."""
    frame: FrameFormat = FrameFormat()
    center_frequency_hz: float | None = Field(None, gt=0)
    """None keeps the station's own."""
    gain_backoff_db: float = Field(0.0, ge=0, le=200)
    """Transmit gain below the configured one. No request can raise it."""

    @property
    def weights_sha256(self) -> str | None:
        """Names the transmitter of coded frames."""
        return None


class CodedFrames(_Request):
    """Frames of LDPC codewords, mapped to a constellation. They carry random bits, or the bytes in `data`.

    >>> from testbed import qam
    >>> CodedFrames(constellation=qam(4), data=bytes(1000)).count
    4
    """

    kind: Literal["frames"] = "frames"
    constellation: ComplexArray
    """[label], with mean 0 and power 1."""
    code: CodeFormat = CodeFormat()
    data: Bytes | None = Field(None, repr=False)
    """The user's own bytes. They are scrambled, so any content is sent with the same spectrum."""
    count: int = Field(default_factory=lambda given: _default_count(given), ge=1, le=MAX_FRAMES)
    """By default 50, or as many as `data` needs."""
    exploration_std: float = Field(0.0, ge=0, lt=1)
    """Gaussian noise on the points, which shrink so that the power stays 1."""
    drive_db: float = Field(0.0, ge=-60, le=40)
    """Mean power above that of `frame.backoff_db`. A drive that would clip in the converter is refused."""
    samples: Samples | None = None
    """[1, sample]: these frames as rendered by a transmitter that is more than a table of points."""
    transmitter_sha256: str | None = Field(None, pattern="^[0-9a-f]{64}$")
    """Names the transmitter that rendered them."""
    mapper_is_table: bool = True
    """If not, only the size of `constellation` says anything about the samples."""

    @field_validator("constellation")
    @classmethod
    def _has_unit_power(cls, points: Array) -> Array:
        if points.ndim != 1 or points.size not in [2**bits for bits in range(1, 9)]:
            raise ValueError(f"must be a list of 2, 4, 8, ... or 256 points, not shape {points.shape}")
        if abs(points.mean()) > 1e-3 or abs(np.mean(np.abs(points) ** 2) - 1) > 1e-3:
            raise ValueError("must have mean 0 and power 1; pass it through testbed.normalise first")
        return points

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        require_a_block(self.frame, self.code, self.bits_per_symbol)
        if self.data is not None and (needed := _default_count(vars(self))) > min(self.count, MAX_FRAMES):
            remedy = "leave count out" if needed <= MAX_FRAMES else f"send at most {MAX_FRAMES} frames at a time"
            raise ValueError(f"{len(self.data)} bytes of data need {needed} frames; {remedy}")
        if (self.samples is None) != (self.transmitter_sha256 is None):
            raise ValueError("samples and transmitter_sha256 go together; let a setup's `request` make both")
        if self.samples is not None and self.samples.shape != (shape := (1, self.count * self.frame.radio_length)):
            raise ValueError(f"samples must have the shape {shape} of these frames, not {self.samples.shape}")
        return self

    @property
    def bits_per_symbol(self) -> int:
        return self.constellation.size.bit_length() - 1

    @property
    def weights_sha256(self) -> str:
        return self.transmitter_sha256 or constellation_sha256(self.constellation)


def constellation_sha256(points: Array) -> str:
    return hashlib.sha256(points.astype("<c8").tobytes()).hexdigest()


def _default_count(given: dict[str, Any]) -> int:
    if given.get("data") is None:
        return 50
    code, bits_per_symbol = given["code"], given["constellation"].size.bit_length() - 1
    blocks: int = math.ceil(8 * (DATA_HEADER_BYTES + len(given["data"])) / code.information_bits)
    in_a_frame: float = given["frame"].data_points / symbols_per_block(code, bits_per_symbol)
    return math.ceil(blocks / (in_a_frame if given["frame"].pilots == "none" else max(1, int(in_a_frame))))


class Sounding(_Request):
    """Orthogonal pilots from several users at once, with reference symbols between them."""

    kind: Literal["sounding"] = "sounding"
    users: int = Field(4, ge=1, le=64)
    pilot_symbols: int = Field(20, ge=1, le=4096)
    reference_ratio: int = Field(20, ge=2, le=200)
    """Reference symbols for each pilot symbol."""
    all_subcarriers: bool = False
    """Also use DC and the band edges, which real radios filter out."""
    first_user: int = Field(0, ge=0, lt=64)
    """The transmit channel of the first user. Those before it stay silent, so that users can send in turn."""

    @model_validator(mode="after")
    def _is_orthogonal(self) -> Self:
        if self.pilot_symbols % self.users:
            raise ValueError(f"pilot_symbols = {self.pilot_symbols} must be a multiple of the {self.users} users")
        if self.count > MAX_FRAMES:
            raise ValueError(f"needs {self.count} frames, above {MAX_FRAMES}; lower reference_ratio")
        return self

    @property
    def symbols(self) -> int:
        return self.pilot_symbols * (1 + self.reference_ratio)

    @property
    def count(self) -> int:
        return math.ceil(self.symbols / self.frame.payload_symbols)


class UplinkFrame(_Request):
    """One frame from several users at once. Its payload is orthogonal pilots, and then each user's own codewords."""

    kind: Literal["uplink"] = "uplink"
    frame: FrameFormat = FrameFormat(payload_symbols=47)
    users: int = Field(4, ge=1, le=64)
    pilot_symbols: int = Field(20, ge=1, le=254)
    """They count among `frame.payload_symbols`."""
    bits_per_symbol: int = Field(4, ge=1, le=8)
    """Of Gray QAM."""
    code: CodeFormat = CodeFormat()

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.pilot_symbols % self.users:
            raise ValueError(f"pilot_symbols = {self.pilot_symbols} must be a multiple of the {self.users} users")
        if self.pilot_symbols >= self.frame.payload_symbols:
            raise ValueError(f"{self.pilot_symbols} pilot symbols leave no room for data; raise frame.payload_symbols")
        if self.frame.oversampling > 1:
            raise ValueError("uplink frames cannot be oversampled; set frame.oversampling = 1")
        if self.frame.pilots != "comb":
            raise ValueError('uplink frames have their pilots in a comb; set frame.pilots = "comb"')
        require_a_block(self.data_frame, self.code, self.bits_per_symbol)
        return self

    @property
    def count(self) -> int:
        return 1

    @property
    def data_frame(self) -> FrameFormat:
        """The format without the pilot symbols."""
        return self.frame.model_copy(update={"payload_symbols": self.frame.payload_symbols - self.pilot_symbols})


class RawWaveform(_Request):
    """The user's own samples, repeated as they are."""

    kind: Literal["raw"] = "raw"
    samples: Samples
    """[channel, sample], with I and Q within the full scale of 1.0."""


Request = CodedFrames | Sounding | UplinkFrame | RawWaveform
REQUEST: TypeAdapter[Request] = TypeAdapter(Annotated[Request, Field(discriminator="kind")])


def transmit_channels_of(request: Request) -> int:
    if isinstance(request, RawWaveform):
        return len(request.samples)
    if isinstance(request, UplinkFrame):
        return request.users
    return request.first_user + request.users if isinstance(request, Sounding) else 1


def symbols_per_block(code: CodeFormat, bits_per_symbol: int) -> int:
    return math.ceil(code.length / bits_per_symbol)


def require_a_block(frame: FrameFormat, code: CodeFormat, bits_per_symbol: int) -> None:
    needed = symbols_per_block(code, bits_per_symbol)
    if needed > frame.data_points:
        symbols = math.ceil(needed * frame.payload_symbols / frame.data_points)
        raise ValueError(
            f"frame.payload_symbols = {frame.payload_symbols} cannot hold a codeword of {code.length} bits "
            f"at {bits_per_symbol} bits a symbol; raise it to {symbols} or more"
        )
