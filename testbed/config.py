"""All settings, typed. Each layer describes its own; this file adds the experiments' and joins them."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PrivateAttr, model_validator

from testbed.campaign.settings import CampaignSettings
from testbed.captures.request import MAX_FRAMES, CodeFormat, FrameFormat, Seed, require_a_block
from testbed.captures.schema import AnyCase, Schema
from testbed.link.settings import LinkSettings
from testbed.models.autoencoder.settings import AutoencoderSettings, TrainingSettings, threshold_snr_db
from testbed.models.channels.settings import ChannelModelSettings
from testbed.models.onebit.settings import NetworkSettings
from testbed.monitor.settings import MonitorSettings
from testbed.radio.settings import FrontEndSettings, RadioSettings
from testbed.radio.simulator.settings import SimSettings


def _each_once(values: list[Any]) -> list[Any]:
    if len(set(values)) < len(values):
        raise ValueError("lists a value twice")
    return values


Names = Annotated[list[Annotated[str, AnyCase]], Field(min_length=1), AfterValidator(_each_once)]
Decibels = Annotated[list[Annotated[float, Field(ge=-60, le=120)]], Field(max_length=1000), AfterValidator(_each_once)]


class CaptureSettings(Schema):
    kind: Annotated[Literal["frames", "sounding"], AnyCase] = "frames"
    """Coded Gray QAM frames for `train` and `fit`, or soundings for `onebit`."""
    count: int = Field(16, ge=1)
    """Captures to record."""
    frames: int = Field(50, ge=1, le=MAX_FRAMES)
    """Coded frames in each."""


class CompareSettings(Schema):
    setups: Names = Field(["qam", "qam-csi", "nn-rx", "sim", "rl", "wgan", "twin"])
    """The setups to train and measure."""
    constellation_files: list[str] = Field([])
    """Constellations of your own, as CSV, .mat or .npy. Each is a further setup, named after its file."""
    sweep: Annotated[Literal["noise", "gain"], AnyCase] = "noise"
    """Lower the SNR by adding noise to the raw captures, or by lowering the transmit gain."""
    snr_db: Annotated[Decibels, Field(min_length=1)] | None = None
    """The points. By default they climb from below the code's threshold until each curve is past its crossing."""
    step_db: float = Field(0.25, ge=0.02, le=10)
    """Their default spacing; twice this while most blocks fail."""
    blocks: int = Field(2000, ge=1)
    """Most codewords for each setup and point."""
    precision: float = Field(0.1, ge=0, le=1)
    """A point ends early once the 95% interval of its block error rate lies within about this share of the rate."""
    enough_errors: int | None = Field(None, ge=1)
    """If set, it ends after this many block errors instead."""
    frames_per_capture: int = Field(50, ge=1, le=MAX_FRAMES)
    """The setups take turns after this many frames. Intervals need ten captures a point or more."""


class OneBitSettings(Schema):
    methods: Names = Field(["ep", "full-ep", "near-ml", "gamp", "blmmse", "bussgang-ls", "stage-one", "two-stage"])
    """The estimators to compare."""
    pilot_symbols: int | None = Field(None, ge=1, le=4096)
    """A multiple of the number of users. By default, the first that reaches 20."""
    pilot_counts: Annotated[list[Annotated[int, Field(ge=1, le=4096)]], AfterValidator(_each_once)] | None = None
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


class OutputSettings(Schema):
    keep_captures: Annotated[Literal["training", "all"], AnyCase] = "training"
    """With "training", a run keeps all that was learned or estimated from, and one capture for each point of
    an error curve."""
    checkpoint_s: float = Field(5.0, ge=0)
    """Time between checkpoints of a training."""


class Config(Schema):
    seed: Seed = 0
    """Draws payloads, initial weights and the simulator's channel and noise."""
    radio: RadioSettings = RadioSettings()
    sim: SimSettings = SimSettings()
    frame: FrameFormat = FrameFormat()
    code: CodeFormat = CodeFormat()
    autoencoder: AutoencoderSettings = AutoencoderSettings()
    training: TrainingSettings = TrainingSettings()
    channel_model: ChannelModelSettings = ChannelModelSettings()
    capture: CaptureSettings = CaptureSettings()
    compare: CompareSettings = CompareSettings()
    onebit: OneBitSettings = OneBitSettings()
    campaign: CampaignSettings = CampaignSettings()
    monitor: MonitorSettings = MonitorSettings()
    link: LinkSettings = LinkSettings()
    output: OutputSettings = OutputSettings()
    # Kept, so that a later override of the preset or the defaults starts from what the user really set.
    _given: dict[str, Any] = PrivateAttr(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _preset_sets_the_rate(cls, given: Any) -> Any:
        sim, radio = given.get("sim"), given.get("radio", {})
        if isinstance(sim, dict) and isinstance(radio, dict) and str(sim.get("preset")).lower() == "epa":
            return given | {"radio": {"sample_rate_hz": 20e6} | radio}
        return given

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        require_a_block(self.frame, self.code, self.autoencoder.bits_per_symbol)
        sides: dict[str, Sequence[FrontEndSettings]] = {
            "transmitter": self.radio.transmitters,
            "receiver": self.radio.receivers,
        }
        backends = {
            side.backend for name, each in sides.items() for side in each if self.link.offer in (name, "station")
        }
        if self.link.offer != "station" and not backends <= {"pluto", "usrp"}:
            raise ValueError(f'link.offer = "{self.link.offer}" needs a Pluto or a USRP as that side of radio')
        if "sim" in backends and len(backends) > 1:
            raise ValueError(
                "the simulator and a real radio cannot hear each other; set the backend of both radio.tx and radio.rx"
            )
        return self

    def remembering(self, given: dict[str, Any]) -> Self:
        self._given = given
        return self

    @property
    def given(self) -> dict[str, Any]:
        """The dotted keys that were set, with their values."""
        return dict(self._given)

    @property
    def training_snr_db(self) -> float:
        if self.training.snr_db is None:
            return threshold_snr_db(self.autoencoder.bits_per_symbol, self.code)
        return self.training.snr_db
