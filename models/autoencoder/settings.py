"""Settings of the autoencoder and of its training."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from testbed.captures.request import CodeFormat, FrameFormat
from testbed.captures.schema import AnyCase, Schema
from testbed.models.channels.settings import MAX_CAPTURES
from testbed.models.decoding.settings import DecoderSettings
from testbed.models.trainer import FRAMES_PER_CAPTURE

if TYPE_CHECKING:
    from testbed.models.decoding.placement import Placement


class AutoencoderSettings(DecoderSettings):
    bits_per_symbol: int = Field(4, ge=2, le=8)
    """The constellation has 2 to this power points."""
    demapper: Annotated[Literal["likelihood", "prior-fed"], AnyCase] = "likelihood"
    """The learned receiver. "prior-fed" is the paper's network, which runs in every iteration."""
    hidden_units: int = Field(128, ge=4, le=2048)
    """Width of the demapper's two hidden layers."""
    deep_rx: Annotated[Literal["small", "large"], AnyCase] = "small"
    """The size of `deep-rx`. The small one corrects the classical receiver. The large one starts from the raw grid,
    and is for GPUs."""
    bfloat16: bool = False
    """The large `deep-rx` computes in bfloat16, which is faster on recent GPUs and processors."""


class Design(Schema):
    """All that a setup's parts are built for. Its weights carry it."""

    frame: FrameFormat = FrameFormat()
    code: CodeFormat = CodeFormat()
    settings: AutoencoderSettings = AutoencoderSettings()

    @property
    def bits(self) -> int:
        return self.settings.bits_per_symbol

    @property
    def placement(self) -> "Placement":
        # Reading the settings should not load the receiver.
        from testbed.models.decoding.placement import placement

        return placement(self.frame, self.code, self.bits)


@dataclass(frozen=True)
class Recipe:
    """A setup's defaults for what the training settings leave open. These suit freshly initialised networks."""

    tx_learning_rate: float = 0.02
    rx_learning_rate: float = 5e-3
    annealing_db: float = 0.0
    warmup_steps: int = 1500
    always_warms_up: bool = False
    """Also where only the receiver is trained."""
    receiver_steps: int = 2000
    amplifier_steps: int = 600
    generated_steps: int = 2000
    tuning_captures: int = 12
    batch_blocks: int = 16
    refined_share: float = 0.0
    pool_passes: int = 1
    """Times that frames are used with the same noise. The host prepares them, and a GPU would wait for it."""
    rl_betas: tuple[float, float] = (0.9, 0.999)
    rl_receiver_every: int = 1
    """`rl` trains the receiver on one batch in so many."""
    stand_in_until: float = 0.0
    """For this share of a training through a channel model, the receiver's quicker `gaussian` takes its place."""


class TrainingSettings(Schema):
    setup: Annotated[str, AnyCase] = "rl"
    """What `train` trains if no setup is named."""
    device: Annotated[str, AnyCase] = "auto"
    """A torch device, such as "cpu" or "cuda:1". "auto" takes a CUDA GPU if there is one."""
    cuda_graphs: bool = False
    """On a GPU, capture each training step once and replay it. This has never run on a GPU."""
    snr_db: float | None = Field(None, ge=-20, le=80)
    """The SNR to train at, reached by adding noise. By default, just below the code's threshold on AWGN."""
    snr_range_db: list[Annotated[float, Field(ge=-20, le=80)]] | None = Field(None, min_length=2, max_length=2)
    """The lowest and the highest SNR at which a receiver is trained on captures, drawn evenly. By default the draws
    crowd around `snr_db`, and a few reach up to 24 dB higher."""
    decoder_iterations: int = Field(0, ge=0, le=200)
    """Train through this many unrolled iterations of demapper and decoder; 0 trains on BMI without it."""
    tx_updates: int = Field(100, ge=1)
    """Transmitter updates of `rl`."""
    frames_per_update: int | None = Field(None, ge=1, le=4096)
    """Frames that `rl` measures for each update. By default 50, and 100 for more than 16 points."""
    lag: int = Field(0, ge=0, le=3)
    """Updates by which the points that `rl` sends trail the newest, so that measuring overlaps training.
    A lag saves round trips and costs some BMI. Stages whose points stand still always overlap."""
    exploration_std: float = Field(0.12, gt=0, lt=1)
    """Deviation of the noise that `rl` adds to the points."""
    tx_learning_rate: float | None = Field(None, gt=0, le=10)
    """Adam's first step for the mapper, with cosine decay. By default 0.02 for a mapper of your own; for the
    built-in points it follows the constellation's size."""
    annealing_db: float | None = Field(None, ge=0, le=30)
    """The points start training this far below the training SNR, and reach it after 70% of their steps.
    By default 2 for 16 points, where that dissolves the local optimum beside QAM; else 0."""
    rx_learning_rate: float | None = Field(None, gt=0, le=10)
    """Adam's first step for the receiver and the shaper. By default 0.005 for modules of your own, and 0.001 for the
    built-in ones."""
    batch_blocks: int | None = Field(None, ge=1, le=4096)
    """Codewords in each gradient step, rounded up to whole frames. By default 16, but 32 for `waveform` and 256 for the
    large `deep-rx`."""
    warmup_steps: int | None = Field(None, ge=0)
    """Steps on simulated multipath that a new receiver takes before a transmitter learns from it. By default 6000
    for the "prior-fed" demapper, and 1500 for a receiver of your own."""
    offline_steps: int = Field(600, ge=1)
    """Steps through a channel model, for `sim`, `wgan`, `twin` and your own setups trained by those."""
    amplifier_steps: int | None = Field(None, ge=1)
    """Steps through the amplifier's twin. They replace `offline_steps` under `compare.aclr_db`, and for a predistorter.
    By default 240 for `qam-dpd`, 2000 for `waveform` and 600 for others."""
    amplifier_rounds: int = Field(10, ge=1, le=100)
    """Times that the amplifier is probed and its twin fitted anew under `compare.aclr_db`. Each lets the peaks rise
    by up to 2 dB."""
    rounds: int = Field(1, ge=1, le=100)
    """Times that `wgan` and `twin` measure with the newest points, fit, and train. Each is one transmitter update."""
    generated_steps: int | None = Field(None, ge=1)
    """Steps on captures that the channel model makes up, for a setup of which only the receiver learns. By default
    2000, and 30000 for the large `deep-rx`."""
    tuning_captures: int | None = Field(None, ge=0, le=MAX_CAPTURES)
    """Captures of 50 frames on which every learned receiver is trained last. A sixth of them only validate it. By
    default 12, and 48 for `deep-rx`."""
    refined_share: float | None = Field(None, ge=0, le=1)
    """The share of its training frames that a receiver sees with the channel refined from decoded data, as it does in
    its second try at a frame. By default 0, and 0.4 for `waveform` and the small `deep-rx`."""
    receiver_steps: int | None = Field(None, ge=1)
    """Gradient steps on the tuning captures. By default one pass over them, and at least 600 for `waveform`, 4000 for
    the small `deep-rx`, and 2000 for a receiver of your own."""

    @model_validator(mode="after")
    def _range_rises(self) -> Self:
        if self.snr_range_db and self.snr_range_db[0] > self.snr_range_db[1]:
            raise ValueError(f"snr_range_db = {self.snr_range_db} must give the lowest SNR first")
        return self

    def chosen(self, name: str, recipe: Recipe) -> Any:
        """A setting, or where it is left open, the recipe's value."""
        return getattr(recipe, name) if getattr(self, name) is None else getattr(self, name)

    def update_frames(self, bits_per_symbol: int) -> int:
        return self.frames_per_update or FRAMES_PER_CAPTURE * (1 if bits_per_symbol <= 4 else 2)
