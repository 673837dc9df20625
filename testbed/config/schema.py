"""All settings, typed: the sections joined, and the rules between them."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from testbed.captures.request import MAX_FRAMES, CodeFormat, FrameFormat, Seed, require_a_block
from testbed.captures.schema import AnyCase, Schema
from testbed.config.campaign import CampaignSettings
from testbed.config.compare import CompareSettings
from testbed.config.link import LinkSettings
from testbed.config.monitor import MonitorSettings
from testbed.config.onebit import OneBitSettings
from testbed.config.uplink import UplinkSettings
from testbed.models.autoencoder.settings import AutoencoderSettings, Design, TrainingSettings
from testbed.models.channels.settings import ChannelModelSettings
from testbed.models.threshold import threshold_snr_db
from testbed.radio.settings import FrontEndSettings, RadioSettings
from testbed.radio.simulator.settings import SimSettings

_PRESET_DEFAULTS: dict[str, dict[str, dict[str, Any]]] = {
    "epa": {"radio": {"sample_rate_hz": 20e6}},
    "amplifier": {"radio": {"sample_rate_hz": 8e6}, "frame": {"oversampling": 4}},
}


class CaptureSettings(Schema):
    kind: Annotated[Literal["frames", "sounding", "uplink"], AnyCase] = "frames"
    """Coded Gray QAM frames for `train` and `fit`, soundings for `onebit`, or one frame of all users for `uplink`."""
    count: int = Field(16, ge=1)
    """Captures to record."""
    frames: int = Field(50, ge=1, le=MAX_FRAMES)
    """Coded frames in each capture."""


class OutputSettings(Schema):
    keep_captures: Annotated[Literal["training", "all"], AnyCase] = "training"
    """With "training", a run keeps all that was learned or estimated from, and one capture for each point of
    an error curve."""
    checkpoint_s: float = Field(5.0, ge=0)
    """Time between checkpoints of a training."""


class Config(Schema):
    seed: Seed = 0
    """Draws payloads, initial weights and the simulator's channel and noise."""
    workers: int | None = Field(None, ge=1, le=1024)
    """Processes that count errors, and that train the built-in setups on the simulator. By default there is one for
    each core, or OMP_NUM_THREADS of them, but code of your own stays in one process. Results do not depend on it."""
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
    uplink: UplinkSettings = UplinkSettings()
    campaign: CampaignSettings = CampaignSettings()
    monitor: MonitorSettings = MonitorSettings()
    link: LinkSettings = LinkSettings()
    output: OutputSettings = OutputSettings()
    # Kept, so that a later override of the preset or the defaults starts from what the user really set.
    _given: dict[str, Any] = PrivateAttr(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _preset_sets_the_rate(cls, given: Any) -> Any:
        preset = str(sim.get("preset")).lower() if isinstance(sim := given.get("sim"), dict) else ""
        for section, defaults in _PRESET_DEFAULTS.get(preset, {}).items():
            if isinstance(own := given.get(section, {}), dict):
                given = given | {section: defaults | own}
        return given

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        require_a_block(self.frame, self.code, self.autoencoder.bits_per_symbol)
        if self.compare.aclr_db is not None and self.frame.oversampling < 4:
            raise ValueError(
                "compare.aclr_db needs the neighbouring channels in sight; set frame.oversampling = 4, and "
                "radio.sample_rate_hz to four times the signal's rate"
            )
        if self.compare.aclr_db is not None and self.compare.sweep == "gain":
            raise ValueError('compare.sweep = "gain" would undo the drives that compare.aclr_db finds; remove one')
        if self.frame.pilots == "none" and self.training.decoder_iterations:
            raise ValueError(
                'with frame.pilots = "none", codewords run across frames, and a batch of frames holds none whole; '
                "set training.decoder_iterations = 0"
            )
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
    def simulates_here(self) -> bool:
        """Whether a capture is a function of these settings and its request, which any process can compute."""
        return self.radio.is_simulated and not self.link.address

    @property
    def design(self) -> Design:
        return Design(frame=self.frame, code=self.code, settings=self.autoencoder)

    @property
    def training_snr_db(self) -> float:
        if self.training.snr_db is None:
            return threshold_snr_db(self.autoencoder.bits_per_symbol, self.code)
        return self.training.snr_db
