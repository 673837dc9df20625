"""The twin of an amplifier: a Wiener-Hammerstein model that predicts regrowth, fitted to one capture.

    u = (h * x) + b conj(x) + c         the memory, image and carrier leak in front of the nonlinearity
    v = u / D(|u|)                      the gain and phase curves, with D linear between knots
    w = v + (g * (v - u)) + v (e * |v|^2)    the memory of the distortion, and of the supply
    y = f * w                           the channel

D grows in a straight line where an amplifier saturates, so the twin can be trusted a little beyond its data.
"""

import numpy as np
import torch
from scipy.signal.windows import tukey
from torch import Tensor, nn

from testbed.models.amplifier.envelopes import clipped, envelope
from testbed.models.amplifier.least_squares import gauss_newton_step, real_vector
from testbed.models.channels.filters import filtered
from testbed.radio.waveform.signals import power_of

_KNOTS = 16
# The last knot, over `reach`. The filter in front may raise a peak.
_KNOT_SPAN = 1.15
_MEMORY, _ECHOES = 3, 10
# The twin is trusted this far beyond the amplitude that so many samples have reached.
_EXTRAPOLATION, _WITNESSES = 1.25, 20
_SEGMENT, _SEGMENTS, _MARGIN = 512, 40, 24
_PHASE_WINDOW = 65
_ITERATIONS = 4
# Prior deviations: of the bend of D at a knot, and of a tap.
_BEND, _TAP = 0.01, 0.1


def _taps(weights: Tensor, centre: float) -> Tensor:
    """From those around the centre tap."""
    early, late = torch.view_as_complex(weights).chunk(2)
    return torch.cat([early, early.new_full((1,), centre), late])


class AmplifierTwin(nn.Module):
    """On [sequence, radio sample] at the converter's scale. It has no noise."""

    reach: Tensor
    """The strongest input that it knows of. It takes a stronger one as clipped, so nothing can gain by guessing."""

    def __init__(self) -> None:
        super().__init__()
        self.before, self.distortion_memory, self.supply_memory = (
            nn.Parameter(torch.zeros(2 * _MEMORY, 2)) for _ in range(3)
        )
        self.image_and_leak = nn.Parameter(torch.zeros(2, 2))
        # D - 1 at each knot but the first, where it is 0.
        self.compression = nn.Parameter(torch.zeros(_KNOTS - 1, 2))
        self.echoes = nn.Parameter(torch.zeros(2 * _ECHOES + 1, 2))
        self.register_buffer("reach", torch.ones(()))
        self.requires_grad_(False)

    @classmethod
    def generic(cls, smoothness: float = 3.0) -> "AmplifierTwin":
        """What one would assume without measuring: Rapp's curve, saturating at full scale, and nothing else."""
        twin, amplitudes = cls(), torch.linspace(0, _KNOT_SPAN, _KNOTS)[1:]
        twin.compression[:, 0] = (1 + amplitudes ** (2 * smoothness)) ** (0.5 / smoothness) - 1
        return twin

    def amplified(self, sent: Tensor) -> Tensor:
        """w, which is before the channel, and equals x where x is small."""
        x, (image, leak) = clipped(sent / self.reach, 1.0), torch.view_as_complex(self.image_and_leak)
        u = filtered(x, _taps(self.before, 1)) + image * x.conj() + leak
        place = (envelope(u) * ((_KNOTS - 1) / _KNOT_SPAN)).flatten()
        knots, below = self._divisors(), place.detach().long().clamp(max=_KNOTS - 2)
        v = u / (knots.take(below) + knots.diff().take(below) * (place - below)).view_as(u)
        supply = filtered(power_of(v), _taps(self.supply_memory, 0) - self._supply_mean())
        w: Tensor = v + filtered(v - u, _taps(self.distortion_memory, 0)) + v * supply
        return w * self.reach

    def forward(self, sent: Tensor) -> Tensor:
        return filtered(self.amplified(sent), torch.view_as_complex(self.echoes) + self._centre(_ECHOES))

    def _divisors(self) -> Tensor:
        return 1 + nn.functional.pad(torch.view_as_complex(self.compression), (1, 0))

    def _centre(self, reach: int) -> Tensor:
        return torch.arange(-reach, reach + 1, device=self.reach.device) == 0

    def _supply_mean(self) -> Tensor:
        """Taken off the centre tap, since a steady envelope's effect is D's."""
        return torch.view_as_complex(self.supply_memory).sum() * self._centre(_MEMORY)

    @torch.no_grad()
    def fit(self, sent: Tensor, received: Tensor) -> float:
        """To aligned [frame, sample], from where it stands. Returns the share of the power left unexplained.

        The stretches with the highest peaks are used. Errors are weighted by the inverse of their spectrum, so the
        quiet neighbouring channels count for more than our own, and the oscillators' phase is followed on the way.
        """
        sent, received = (each.flatten().unfold(0, _SEGMENT + 2 * _MARGIN, _SEGMENT) for each in (sent, received))
        strongest = sent.abs().amax(dim=1).argsort(descending=True)[:_SEGMENTS]
        sent, received = sent[strongest], received[strongest, _MARGIN:-_MARGIN]
        seen = sent.abs().flatten().topk(_WITNESSES).values
        self._start_again(min(float(max(_EXTRAPOLATION * seen[-1], seen[0])), 1.0))
        window = torch.tensor(tukey(_SEGMENT, 0.25), dtype=torch.float32, device=sent.device)

        def predicted() -> Tensor:
            modelled: Tensor = self(sent)[:, _MARGIN:-_MARGIN]
            return modelled

        received = received * (power_of(predicted()).mean() / power_of(received).mean()).sqrt()
        for _ in range(_ITERATIONS):
            steady = _following_phase(received, predicted())
            density = power_of(torch.fft.fft((predicted() - steady) * window)).mean(dim=0)
            weights = (density + 1e-6 * density.mean() + 1e-30).rsqrt()

            def residuals(steady: Tensor = steady, weights: Tensor = weights) -> Tensor:
                return real_vector(torch.fft.fft((predicted() - steady) * window) * weights, *self._priors())

            gauss_newton_step(list(self.parameters()), residuals, 1e-3)
        return float(power_of(predicted() - _following_phase(received, predicted())).mean() / power_of(received).mean())

    def _priors(self) -> list[Tensor]:
        taps = [self.before, self.distortion_memory, self.supply_memory, self.image_and_leak, self.echoes]
        return [self._divisors().diff(n=2) / _BEND, *(each / _TAP for each in taps)]

    def _start_again(self, reach: float) -> None:
        """Moves the knots for a new reach. The echoes are forgotten, since each capture has its own timing."""
        knots, ratio = self._divisors().numpy(force=True), reach / float(self.reach)
        places = np.arange(1, _KNOTS) * ratio
        moved = np.interp(places, np.arange(_KNOTS), knots) + (places - _KNOTS + 1).clip(0) * (knots[-1] - knots[-2])
        self.compression.copy_(torch.view_as_real(torch.from_numpy(moved - 1)))
        self.image_and_leak[1] /= ratio
        self.supply_memory.mul_(ratio**2)
        self.echoes.zero_()
        self.reach.fill_(reach)


def _following_phase(received: Tensor, predicted: Tensor) -> Tensor:
    """`received` without the slow part of its phase against `predicted`, which is phase noise."""
    common = filtered(received * predicted.conj(), torch.hann_window(_PHASE_WINDOW, False, device=received.device))
    return received * common.sgn().conj()
