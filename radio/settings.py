"""The radios' settings."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Discriminator, Field, Tag, model_validator

from testbed.captures.schema import AnyCase, Schema


def _as_tcp_address(text: str) -> str:
    address = text if "://" in text else f"tcp://{text}"
    if not re.fullmatch(_TCP_ADDRESS, address) or not 0 < int(address.rpartition(":")[2]) < 2**16:
        raise ValueError('must be like "tcp://host:5555"')
    return address


MAX_CHANNELS = 256
Channels = Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=1, max_length=MAX_CHANNELS)]
Gain = Annotated[float, Field(ge=-200, le=200)]

_TCP_ADDRESS = r"tcp://[^\s/]+:\d{1,5}"
TcpAddress = Annotated[str, AfterValidator(_as_tcp_address)]
_USRP_ONLY = ("subdevice", "clock_source", "time_source", "lo_source", "lo_export", "lo_offset_hz")
_ADDRESS_FORMS = {
    "pluto": (r"(ip|usb|serial):\S+", '"ip:192.168.2.1", or "usb:1.2.5" as `iio_info -S` shows it'),
    "remote": (_TCP_ADDRESS, '"tcp://host:5555"'),
    "usrp": (r".*\w\s*=\s*\w.*", '"type=b200,serial=31AB2C3" or "addr=192.168.10.2"'),
}


class FrontEndSettings(Schema):
    backend: Annotated[Literal["sim", "pluto", "usrp", "remote"], AnyCase] = "sim"
    """The kind of radio. A remote one is offered by `testbed serve` on another computer, whose settings it has."""
    address: str | None = None
    """A Pluto's URI, such as "ip:192.168.2.1", UHD's device arguments, or a remote radio's "tcp://host:port"."""
    channels: Channels | None = None
    """Channel indices; by default [0]. For soundings, the simulator has 4 users and 16 antennas by default."""
    antenna: str | None = None
    """The antenna port, such as "TX/RX" or "RX2". By default, the device's own choice."""
    bandwidth_hz: float | None = Field(None, gt=0)
    """The analogue filter. By default, the sample rate on a Pluto and the device's own choice on a USRP."""
    subdevice: str | None = None
    """USRP: the subdevice specification, such as "A:A A:B"."""
    clock_source: Annotated[str, AnyCase] | None = None
    """USRP: where the 10 MHz comes from: "internal", "external" or "gpsdo"."""
    time_source: Annotated[str, AnyCase] | None = None
    """USRP: where the PPS comes from. By default it follows clock_source where one side has several devices,
    and is left as it is otherwise."""
    lo_source: str | list[str] | None = None
    """USRP: LO sharing, such as "external", or ["internal", "companion"] by channel."""
    lo_export: Channels | None = None
    """USRP: the channels that export their LO."""
    lo_offset_hz: float | None = None
    """USRP: moves the LO, and its spike, off the centre. By default, a receiver's is put outside the band."""

    @model_validator(mode="after")
    def _fits_the_backend(self) -> Self:
        if len(set(self.channel_list)) < len(self.channel_list):
            raise ValueError("channels lists a channel twice")
        for key in ("gain_db", "lo_source"):
            if isinstance(values := getattr(self, key), list) and len(values) != len(self.channel_list):
                raise ValueError(
                    f"{key} has {len(values)} values for {len(self.channel_list)} channels; give one, or one each"
                )
        if self.backend in _ADDRESS_FORMS:
            pattern, example = _ADDRESS_FORMS[self.backend]
            if not re.fullmatch(pattern, self.address or ""):
                raise ValueError(f"a {self.backend} needs an explicit address, such as {example}")
        if self.backend == "remote" and (
            own := [key for key, value in self if value is not None and key not in ("backend", "address")]
        ):
            raise ValueError(f"{own[0]} of a remote radio is set on its own computer; remove it here")
        if self.backend == "pluto":
            if unsupported := [key for key in _USRP_ONLY if getattr(self, key) is not None]:
                raise ValueError(f"{unsupported[0]} is a USRP's setting, which a Pluto does not have; remove it")
            if max(self.channel_list) > 1:
                raise ValueError("a Pluto has the channels 0 and 1 at most")
        return self

    @property
    def channel_list(self) -> list[int]:
        return self.channels or [0]

    def by_channel(self, value: Any) -> list[Any]:
        return value if isinstance(value, list) else [value] * len(self.channel_list)

    @property
    def shares_time(self) -> bool:
        """Whether its samples can be timed against another device's."""
        sources = (self.clock_source, self.time_source or self.clock_source)
        return self.backend == "sim" or all(source not in (None, "internal", "none") for source in sources)


class TransmitterSettings(FrontEndSettings):
    gain_db: Gain | list[Gain] | None = None
    """In the device's own scale, or a list by channel. A real radio needs it, and nothing ever raises it."""

    @model_validator(mode="after")
    def _has_a_gain(self) -> Self:
        if self.backend in ("pluto", "usrp") and self.gain_db is None:
            raise ValueError(
                "a real transmitter needs an explicit gain_db; start low, such as -40 on a Pluto or 10 on a USRP"
            )
        return self


class ReceiverSettings(FrontEndSettings):
    gain_db: Gain | list[Gain] | Annotated[Literal["auto"], AnyCase] | None = None
    """A gain, a list by channel, or "auto", which finds one once and holds it. By default "auto"; 0 on the
    simulator."""
    settle_samples: int | None = Field(None, ge=0, le=2**22)
    """Samples that are thrown away before each capture. By default 4,096 on a Pluto and 200,000 on a USRP."""

    @property
    def finds_gain(self) -> bool:
        return self.gain_db == "auto" or (self.gain_db is None and self.backend != "sim")

    @property
    def starting_gains_db(self) -> list[float]:
        return self.by_channel(0.0 if self.gain_db in (None, "auto") else self.gain_db)


def _one_or_several(value: Any) -> str:
    return "several" if isinstance(value, list) else "one"


class RadioSettings(Schema):
    center_frequency_hz: float = Field(2.4e9, gt=0, le=1e12)
    """A real radio needs it set explicitly."""
    sample_rate_hz: float = Field(2e6, ge=1e3, le=1e10)
    """If the devices round it, theirs is used and stored."""
    retune: bool = True
    """Measure the carrier offset once and tune the receiver to cancel it, which keeps its DC off the data."""
    retries: int = Field(3, ge=0, le=100)
    """Further tries after a capture with an overflow, a gap, stale samples or clipping."""
    max_clipped_share: float = Field(1e-4, ge=0, le=1)
    """A capture counts as clipped if more of a channel's values than this lie within 10% of full scale."""
    tx: Annotated[
        Annotated[TransmitterSettings, Tag("one")] | Annotated[list[TransmitterSettings], Tag("several")],
        Discriminator(_one_or_several),
    ] = TransmitterSettings()
    rx: Annotated[
        Annotated[ReceiverSettings, Tag("one")] | Annotated[list[ReceiverSettings], Tag("several")],
        Discriminator(_one_or_several),
    ] = ReceiverSettings()

    @property
    def transmitters(self) -> list[TransmitterSettings]:
        return self.tx if isinstance(self.tx, list) else [self.tx]

    @property
    def receivers(self) -> list[ReceiverSettings]:
        return self.rx if isinstance(self.rx, list) else [self.rx]

    @property
    def is_simulated(self) -> bool:
        return all(each.backend == "sim" for each in (*self.transmitters, *self.receivers))

    @property
    def transmit_channels(self) -> int:
        return sum(len(each.channel_list) for each in self.transmitters)

    @property
    def receive_channels(self) -> int:
        return sum(len(each.channel_list) for each in self.receivers)

    @property
    def transmits_in_step(self) -> bool:
        return len(self.transmitters) == 1 or all(each.shares_time for each in self.transmitters)

    @model_validator(mode="after")
    def _is_one_rig(self) -> Self:
        for name, side in (("tx", self.transmitters), ("rx", self.receivers)):
            addresses = [each.address for each in side if each.backend != "sim"]
            if not side or len(set(addresses)) < len(addresses):
                raise ValueError(f"radio.{name} must list each device once, with all of its channels")
            if sum(len(each.channel_list) for each in side) > MAX_CHANNELS:
                raise ValueError(f"radio.{name} has over {MAX_CHANNELS} channels in all; list fewer")
        if self.is_simulated:
            return self
        if "center_frequency_hz" not in self.model_fields_set:
            raise ValueError("a real radio needs an explicit radio.center_frequency_hz, in a band that you may use")
        if len(self.receivers) > 1 and not all(each.shares_time for each in self.receivers):
            raise ValueError(
                'several receivers must be USRPs on one 10 MHz and PPS; set clock_source = "external" on each'
            )
        if len({each.finds_gain for each in self.receivers}) > 1:
            raise ValueError('radio.rx: gain_db must be "auto" on all receivers or on none')
        for tx in self.transmitters:
            for rx in self.receivers:
                if tx.address == rx.address and (tx.clock_source, tx.time_source) != (
                    rx.clock_source,
                    rx.time_source,
                ):
                    raise ValueError(
                        f"{tx.address} is one device, so give it the same clock_source and time_source in tx and rx"
                    )
        return self
