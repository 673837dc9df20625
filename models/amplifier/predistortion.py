"""A memory-polynomial predistorter, and the shaper that puts it behind peak reduction."""

import torch
from torch import Tensor, nn

from testbed.captures.request import FrameFormat
from testbed.models.amplifier.envelopes import clipped, envelope
from testbed.models.amplifier.least_squares import gauss_newton_step, real_vector
from testbed.models.amplifier.twin import AmplifierTwin
from testbed.models.transceiver.modulator import active_power
from testbed.radio.waveform.oversampling import STOPBAND_EDGE

_MEMORY = 3
# The envelope's powers are 0, 1, 2, 4, ...: the high ones make the steep rise towards saturation.
_POWERS = 6
# Weights are stored in this unit, so that a network's learning rate only trims what least squares has found.
_UNIT = 0.01
# The amplifier counts as saturated where a decibel more at its input gives less than this at its output.
_LEAST_SLOPE = 0.1
# Of the twin's reach. The rest is room for the memory's overshoot.
_USED_REACH = 0.95
# An error within our own channel costs far less than one beside it.
_IN_BAND_WEIGHT = 0.2
_ITERATIONS = 3
_LEVEL_STEPS, _SETTLED_DB = 8, 0.01


class MemoryPolynomialPredistorter(nn.Module):
    """w[n] = z[n] + sum over m, k of a[m, k] z[n - m] |z[n - m]|^k, and then w + b conj(w) + c.

    z is the output that is wanted of the amplifier, over `ceiling`, and is clipped at 1.
    """

    ceiling: Tensor
    """The strongest output that the amplifier can give, or is known to."""

    def __init__(self) -> None:
        super().__init__()
        self.coefficients = nn.Parameter(torch.zeros(2 * _MEMORY + 1, _POWERS, 2))
        self.image_and_leak = nn.Parameter(torch.zeros(2, 2))
        self.register_buffer("ceiling", torch.ones(()))

    def forward(self, wanted: Tensor) -> Tensor:
        """Whole frames [..., radio sample] on the converter's scale."""
        z = clipped(wanted / self.ceiling, 1.0)
        powers = [torch.ones_like(z.real), envelope(z)]
        while len(powers) < _POWERS:
            powers.append(powers[-1].square())
        gains = torch.view_as_complex(torch.stack(powers, dim=-1).view(1, -1, _POWERS) @ (_UNIT * self.coefficients))
        terms = gains.unflatten(1, z.shape) * z
        w = z + sum(term.roll(lag - _MEMORY, dims=-1) for lag, term in enumerate(terms.unbind()))
        image, leak = torch.view_as_complex(_UNIT * self.image_and_leak)
        return torch.as_tensor((w + image * w.conj() + leak) * self.ceiling)

    @torch.no_grad()
    def invert(self, amplifier: AmplifierTwin, frames: Tensor, oversampling: int) -> None:
        """Direct learning: least squares on the amplifier's output, for frames [frame, radio sample] of any scale."""
        inputs = torch.linspace(0.02, _USED_REACH, 200, device=frames.device) * amplifier.reach
        steady = inputs[:, None, None] * torch.tensor([1, 1j, -1, -1j], device=frames.device)[:, None].expand(4, 32)
        outputs = amplifier.amplified(steady)[..., 16].abs().mean(dim=1)
        is_saturated = (outputs.log().diff() < _LEAST_SLOPE * inputs.log().diff()) & (inputs[1:] > inputs[-1] / 3)
        self.ceiling.copy_(outputs[:-1][is_saturated][0] if is_saturated.any() else outputs[-1])

        wanted = clipped(frames / frames.abs().flatten().quantile(0.999), 1.0) * self.ceiling
        frequencies = torch.fft.fftfreq(frames.shape[-1], 1 / oversampling, device=frames.device).abs()
        weights = torch.where((frequencies - 1).abs() < 1 - STOPBAND_EDGE, 1, _IN_BAND_WEIGHT) / self.ceiling

        def residuals() -> Tensor:
            errors = torch.fft.fft(amplifier.amplified(self(wanted)) - wanted, norm="ortho") * weights
            return real_vector(errors, 0.01 * _UNIT * self.coefficients)

        for _ in range(_ITERATIONS):
            gauss_newton_step(list(self.parameters()), residuals, 1e-3 / _UNIT)


class PredistortingShaper(nn.Module):
    """Peak reduction, and then predistortion at the level that gives the mean power which the chain will set."""

    def __init__(self, peak_reduction: nn.Module, frame: FrameFormat) -> None:
        super().__init__()
        self.peak_reduction, self.predistorter, self._frame = peak_reduction, MemoryPolynomialPredistorter(), frame

    def forward(self, frames: Tensor, backoff_db: Tensor | float | None = None) -> Tensor:
        backoff_db = self._frame.backoff_db if backoff_db is None else backoff_db
        wanted, reduced = torch.zeros((), device=frames.device) - backoff_db, self.peak_reduction(frames)

        def excess_db(level_db: Tensor) -> Tensor:
            output = self.predistorter(reduced * 10 ** (level_db / 20))
            return torch.as_tensor(10 * torch.log10(active_power(output, self._frame)) - wanted)

        # The secant method. Only its last step carries a gradient, which is that of the exact solution.
        with torch.no_grad():
            level_db = wanted - 10 * torch.log10(active_power(reduced, self._frame)) - 1
            excess, slope = excess_db(level_db), torch.full_like(wanted, 1.5)
            for _ in range(_LEVEL_STEPS):
                step = (-excess / slope).clamp(-3, 3)
                step = torch.where(step.abs() < _SETTLED_DB, _SETTLED_DB, step)
                level_db, earlier, excess = level_db + step, excess, excess_db(level_db + step)
                slope = ((excess - earlier) / step).clamp(0.3, 5)
                # On a GPU, asking would cost more than the steps saved.
                if step.is_cpu and step.abs() < 10 * _SETTLED_DB:
                    break
        excess = excess_db(level_db) if torch.is_grad_enabled() else excess
        return torch.as_tensor(self.predistorter(reduced * 10 ** ((level_db - excess / slope) / 20)))

    def linearise(self, amplifier: AmplifierTwin, frames: Tensor) -> None:
        """Training calls this with each new twin, and some frames as `forward` gets them."""
        self.predistorter.invert(amplifier, self.peak_reduction(frames)[:, 0], self._frame.oversampling)
