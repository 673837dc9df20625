"""Fitting a channel model: the table of kinds, and the lag, offset and scale that all of them share."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import fft, special
from torch import Tensor, nn

from testbed.captures.errors import DataError, TrainingError
from testbed.captures.schema import Array
from testbed.models.channels.polynomial import MemoryPolynomial
from testbed.models.channels.settings import ChannelModelSettings
from testbed.models.channels.twin import Twin
from testbed.models.channels.wgan import Wgan
from testbed.models.names import look_up
from testbed.models.steps import Number, Step
from testbed.models.threads import limited_threads
from testbed.models.torch_tools import DecayingAdam, choose_device, require_finite, seeded
from testbed.models.trainer import Proposal, SamplePairs
from testbed.models.transceiver.modulator import Modulator
from testbed.radio.waveform.demodulation import FoundFrames
from testbed.radio.waveform.receiver import equalise
from testbed.radio.waveform.sample_pairs import received_frames, sent_frames
from testbed.radio.waveform.signals import mean_power, power

_MAX_GENERATED_POWER = 100
_MIN_SAMPLES = 512
# A channel that moves starts anew with each chunk.
_CHUNK_SAMPLES, _MOVING_CHUNK_SAMPLES = 2**16, 2**20
# Its square is still finite in single precision.
MAX_LEVEL = 1e15
_FALSE_MATCH = 1e-6
_CURVE_STEPS = 20


class ChannelCore(Protocol):
    """A torch module that draws received [sequence, sample] from sent ones, aligned and of power 1.

    It is fitted to [frame, sample] data by `solve(sent, received)` if it has that, and then by `steps` calls of
    `fit_step(sent, received, optimisers, progress)`. Both return a figure for the training curve.
    """

    steps: int

    def __call__(self, sent: Tensor) -> Tensor: ...

    def optimisers(self) -> list[DecayingAdam]: ...


CHANNEL_MODELS: dict[str, Callable[[ChannelModelSettings], ChannelCore]] = {
    "wgan": Wgan,
    "twin": Twin,
    "polynomial": MemoryPolynomial,
}
BUILT_IN_KINDS = tuple(CHANNEL_MODELS)


def as_frames(samples: ArrayLike, name: str) -> Array:
    frames = np.atleast_2d(np.asarray(samples))
    if frames.ndim != 2 or frames.dtype.kind not in "iufc" or not frames.size or not np.abs(frames).max() < MAX_LEVEL:
        raise DataError(f"`{name}` must be finite numbers of shape [frame, sample]; got {frames.dtype} {frames.shape}.")
    return np.ascontiguousarray(frames, np.complex64)


def find_lag(sent: Array, received: Array) -> int:
    """The delay of the strongest echo, in samples. Both are [frame, sample] without DC."""
    length = fft.next_fast_len(2 * sent.shape[1])
    spectra = [fft.fft(side[:256], length) for side in (sent, received)]
    profile = power(fft.ifft(spectra[1] * spectra[0].conj())).sum(axis=0)
    # At each lag, unrelated noise would give a sum of one exponential variable for each frame.
    frames, by_chance = len(spectra[0]), power(sent[:256]).mean(axis=1) @ power(received[:256]).sum(axis=1)
    if profile.max() <= by_chance * special.gammainccinv(frames, _FALSE_MATCH / length) / frames:
        raise DataError(
            "The received samples are unrelated to the sent ones, so there is no channel to learn. Check that they "
            "belong together and that I and Q are not swapped. `testbed fit SENT RECEIVED` removes a carrier offset."
        )
    return int((profile.argmax() + length // 2) % length - length // 2)


def _overlap(length: int, lag: int) -> tuple[slice, slice]:
    """The sent and the received samples that belong together."""
    return slice(max(0, -lag), max(0, length - max(0, lag))), slice(max(0, lag), max(0, length + min(0, lag)))


class ChannelModel(nn.Module):
    """A fitted model, on the scale and timing of its data."""

    lag: Tensor
    scales: Tensor
    dc: Tensor

    def __init__(self, kind: str, settings: ChannelModelSettings) -> None:
        super().__init__()
        self.kind, self.settings = kind, settings
        self.core: Any = look_up(CHANNEL_MODELS, kind, "The channel model")(settings)
        self.register_buffer("lag", torch.tensor(0))
        self.register_buffer("scales", torch.ones(2))
        self.register_buffer("dc", torch.zeros(2))

    @property
    def moves(self) -> bool:
        return isinstance(self.core, Twin) and bool(self.core.motion.moves)

    @property
    def doppler(self) -> float:
        """The largest Doppler shift that it has learned, in cycles a sample."""
        return float(self.core.motion.doppler) if self.moves else 0.0

    def forward(self, sent: Tensor) -> Tensor:
        """Differentiable in [sequence, sample], without the lag and the receiver's DC."""
        received: Tensor = self.core(sent / self.scales[0]) * self.scales[1]
        return received

    def sample(self, sent: ArrayLike, seed: int = 0) -> Array:
        """Draw what would be received for [frame, sample] or [sample]. A moving channel runs on through the frames."""
        frames = as_frames(sent, "sent")
        # Room on both sides, so that the lag pushes no echo out of a frame.
        lag, length = int(self.lag), frames.shape[1]
        padded = np.pad(frames, [(0, 0), (max(lag, 0), max(-lag, 0))])
        most = _MOVING_CHUNK_SAMPLES if self.moves else _CHUNK_SAMPLES
        batches = torch.from_numpy(padded).split(max(1, most // padded.shape[1]))
        with seeded(seed, "sample"), torch.no_grad():
            aligned = np.concatenate([self(batch.to(self.dc.device)).numpy(force=True) for batch in batches])
        received: Array = aligned[:, max(-lag, 0) :][:, :length] + complex(*self.dc.tolist())
        return received.reshape(np.shape(sent))

    def sample_at_unit_gain(self, sent: Array, seed: int) -> Array:
        return np.asarray(
            (self.sample(sent, seed) - complex(*self.dc.tolist())) * float(self.scales[0] / self.scales[1])
        )

    def standardise(self, pairs: SamplePairs) -> tuple[Tensor, Tensor]:
        """Learn lag, DC and scales from the pairs, and return the pairs without them."""
        sent, received = as_frames(pairs.sent, "sent"), as_frames(pairs.received, "received")
        if sent.shape != received.shape:
            raise DataError(
                f"sent {sent.shape} and received {received.shape} must have the same shape, [frame, sample]."
            )
        dc = received.mean()
        received = received - dc
        scales = np.sqrt([mean_power(sent), mean_power(received)], dtype=np.float32)
        if not scales.all():
            raise DataError("The sent or the received samples are silent, so there is no channel to learn.")
        sent, received = sent / scales[0], received / scales[1]
        lag = find_lag(sent - sent.mean(), received)
        sent_part, received_part = _overlap(sent.shape[1], lag)
        sent, received = sent[:, sent_part], received[:, received_part]
        if sent.shape[1] < (needed := 2 * self.settings.memory + 16) or sent.size < _MIN_SAMPLES:
            raise DataError(
                f"Only {sent.shape} samples, [frame, sample], overlap at a lag of {lag}. "
                f"A fit needs {needed} a frame and {_MIN_SAMPLES} in all."
            )
        self.lag.fill_(lag)
        self.scales.copy_(torch.from_numpy(scales))
        self.dc.copy_(torch.tensor([dc.real, dc.imag]))
        return torch.from_numpy(sent).to(self.dc.device), torch.from_numpy(received).to(self.dc.device)


def new_channel_model(kind: str, settings: ChannelModelSettings, seed: int, device: torch.device) -> ChannelModel:
    with seeded(seed, "channel"):
        return ChannelModel(kind, settings).to(device)


class ChannelFitting:
    """Measures one data set from the given transmitter, unless it is given one, then fits the model."""

    lag = 2

    def __init__(
        self,
        model: ChannelModel,
        seed: int,
        source: Callable[[], Modulator] | SamplePairs,
        name: str = "channel",
        cuda_graphs: bool = False,
    ) -> None:
        self.model, self.name, self.optimisers = model, name, model.core.optimisers()
        self._seed, self._source = seed, source
        self._pairs = [source] if isinstance(source, SamplePairs) else []
        self.gathers = 0 if self._pairs else model.settings.captures
        self._standardised: tuple[Tensor, Tensor] | None = None
        self._first_descent = self.gathers + hasattr(model.core, "solve")
        self.steps: int = self._first_descent + model.core.steps
        self._descend = Step(self._descent, model.dc.device, cuda_graphs)

    def state(self) -> list[Any]:
        return [self.model, *self.optimisers]

    def propose(self, step: int) -> Proposal | None:
        if isinstance(self._source, SamplePairs) or step >= self.gathers:
            return None
        return Proposal(self._source(), any_transmitter=True)

    def update(self, step: int, found: FoundFrames | None) -> dict[str, float]:
        if found is not None:
            self._pairs.append(pairs_of(found))
            return {}
        if self._standardised is None:
            self._standardised = self.model.standardise(join_pairs(self._pairs))
        with seeded(self._seed, self.name, step):
            if step < self._first_descent:
                figure = self.model.core.solve(*self._standardised)
            else:
                figure = self._descend((step - self._first_descent) / self.model.core.steps)
        if step % _CURVE_STEPS and step < self.steps - 1:
            return {}
        require_finite(self.model.state_dict().values(), "the channel model")
        if step == self.steps - 1:
            self._require_plausible(*(side[:8, :4096] for side in self._standardised))
        return {"loss": float(figure)}

    def _descent(self, progress: Number) -> Tensor:
        assert self._standardised
        return torch.as_tensor(self.model.core.fit_step(*self._standardised, self.optimisers, progress))

    def _require_plausible(self, sent: Tensor, received: Tensor) -> None:
        with seeded(self._seed, self.name), torch.no_grad():
            level = float(self.model.core(sent).abs().square().mean() / received.abs().square().mean().clamp(min=1))
        if not level < _MAX_GENERATED_POWER:
            raise TrainingError(
                f"Training diverged: the channel model gives {level:.3g} times the measured power, and was not used. "
                "Lower channel_model.learning_rate."
            )


def pairs_of(found: FoundFrames) -> SamplePairs:
    reception = equalise(found)
    return SamplePairs(sent_frames(reception), received_frames(reception))


def join_pairs(pairs: list[SamplePairs]) -> SamplePairs:
    if len(pairs) == 1:
        return pairs[0]
    return SamplePairs(np.concatenate([each.sent for each in pairs]), np.concatenate([each.received for each in pairs]))


@limited_threads()
def fit_channel_model(
    sent: ArrayLike,
    received: ArrayLike,
    kind: str = "twin",
    *,
    seed: int = 0,
    device: str = "auto",
    steps: int | None = None,
) -> ChannelModel:
    """Fit a model of p(received | sent) to two [frame, sample] arrays."""
    settings = ChannelModelSettings() if steps is None else ChannelModelSettings(steps=steps)
    pairs = SamplePairs(as_frames(sent, "sent"), as_frames(received, "received"))
    fitting = ChannelFitting(new_channel_model(kind, settings, seed, choose_device(device)), seed, pairs)
    for step in range(fitting.steps):
        fitting.update(step, None)
    return fitting.model
