"""Settings of `onebit`."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from testbed.captures.schema import AnyCase, Schema
from testbed.config.lists import Decibels, Names, each_once
from testbed.models.onebit.settings import NetworkSettings

PAPER_USERS, PAPER_ANTENNAS, PAPER_PILOTS = 4, 16, 20


class OneBitSettings(Schema):
    methods: Names = Field(["ep", "full-ep", "near-ml", "gamp", "blmmse", "bussgang-ls", "stage-one", "two-stage"])
    """The estimators to compare."""
    bits: int = Field(1, ge=1, le=4)
    """Width of the converters, for I and for Q. Above one bit, each antenna has a gain control."""
    pilot_symbols: int | None = Field(None, ge=1, le=4096)
    """A multiple of the number of users. By default, the first that reaches 20."""
    pilot_counts: Annotated[list[Annotated[int, Field(ge=1, le=4096)]], AfterValidator(each_once)] | None = None
    """Points of the curve against pilot count. By default, 1, 2 and 3 times the number of users."""
    snr_db: Decibels = Field([-10.0, -5.0, 0.0, 5.0, 10.0, 20.0])
    """Points of the curve against SNR, reached by adding noise. Those above the link's own are left out."""
    draws: int = Field(4, ge=1)
    """Soundings to average over."""
    reference_ratio: int = Field(20, ge=2, le=200)
    """Full-resolution reference symbols for each pilot symbol."""
    all_subcarriers: bool | None = None
    """Also use DC and the band edges. By default, only on a simulator without DC or carrier offset."""
    synchronisation: Annotated[Literal["signs", "full-resolution"], AnyCase] = "signs"
    """From what the estimators' timing, carrier offset and phase are found."""
    reference_antenna: int | None = Field(None, ge=0)
    """With `--captures`, stack the folders of soundings into a synthetic array. This receive channel, counted
    from 0, stayed in place while the others moved from one folder to the next."""
    networks: NetworkSettings = NetworkSettings()
