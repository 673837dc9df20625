"""The twin's multipath: each frame's taps, and the distribution that new ones are drawn from."""

import math

import torch
from torch import Tensor, nn

from testbed.models.channels.filters import ridge_solve, tap_equations

_MAX_EXAMPLES = 1024
_EM_STEPS = 6
_STEADINESS_STEPS = 50
# How much of a measured example a draw keeps; the rest is Gaussian. 0 is a plain Gaussian.
_FIDELITIES = (0.0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.995)


def plain_taps(sent: Tensor, received: Tensor, reach: int, ridge: float) -> Tensor:
    """[frame, tap], each frame by itself.

    Where the signal has no power, the response is taken to be flat: the amplifier's regrowth falls there,
    and must not be filtered by whatever fits the noise.
    """
    gram, target = tap_equations(sent, received, reach)
    flat = torch.zeros_like(target)
    flat[:, reach] = target[:, reach] / (gram[:, reach, reach] + 1e-12)
    return (flat + ridge_solve(gram, target - (gram @ flat[..., None])[..., 0], ridge)).to(torch.complex64)


def pooled_taps(sent: Tensor, received: Tensor, reach: int, noise_power: float) -> Tensor:
    """[frame, tap]. What the frames have in common serves as the prior of each (empirical Bayes)."""
    gram, target = tap_equations(sent, received, reach)
    gram, target, identity = gram / noise_power, target / noise_power, torch.eye(2 * reach + 1, device=sent.device)
    mean, covariance = torch.zeros_like(target[0]), identity.to(gram.dtype) / len(identity)
    for _ in range(_EM_STEPS):
        posterior = torch.linalg.inv(gram + torch.linalg.inv(covariance))
        taps = mean + (posterior @ (target - gram @ mean)[..., None])[..., 0]
        mean = taps.mean(dim=0)
        covariance = (taps - mean).mT @ (taps - mean).conj() / len(taps) + posterior.mean(dim=0) + 1e-9 * identity
    return torch.as_tensor(taps.to(torch.complex64))


def _likeliest_fidelity(examples: Tensor) -> float:
    """By leaving each of the white [example, dimension] out in turn."""
    if len(examples) < 8 or not examples.shape[1]:
        return 0.0

    def log_likelihood(fidelity: float) -> float:
        variance = 1 - fidelity**2
        exponents = (-torch.cdist(examples, fidelity * examples).square() / (2 * variance)).fill_diagonal_(-math.inf)
        return float(exponents.logsumexp(dim=1).mean()) - examples.shape[1] / 2 * math.log(variance)

    return max(_FIDELITIES, key=log_likelihood)


def common_phases(taps: Tensor) -> tuple[Tensor, bool]:
    """[frame]: the phase of a line of sight in [frame, tap], or else of the strongest component; and which it is.

    A line of sight is the combination of taps whose magnitude varies least. It need not be the strongest.
    """
    powers, axes = torch.linalg.eigh(taps.mT @ taps.conj() / len(taps))
    matters = powers > 0.05 * powers.max()
    white = taps @ axes[:, matters].conj() / powers[matters].sqrt()
    components = white
    for _ in range(_STEADINESS_STEPS):
        components = white @ nn.functional.normalize(white.mH @ components.sgn(), dim=0)
    steadiness, best = components.abs().mean(dim=0).max(dim=0)
    # The mean magnitude of Rayleigh fading, and what the search finds in it by chance.
    is_steady = steadiness > math.sqrt(math.pi) / 2 + 0.35 * math.sqrt(white.shape[1] / len(white))
    return torch.angle(components[:, best] if is_steady else white[:, -1]), bool(is_steady)


class TapDistribution(nn.Module):
    """A kernel density over measured taps that keeps their mean and covariance, times a common phase.

    It needs no Gaussian shape, and cannot drop a mode, since every measured frame is one of its centres.
    """

    centres: Tensor
    turns: Tensor
    count: Tensor

    def __init__(self, reach: int) -> None:
        super().__init__()
        size = 2 * (2 * reach + 1)
        self.mean, self.spread = nn.Parameter(torch.zeros(size)), nn.Parameter(torch.zeros(size, size))
        self.register_buffer("centres", torch.zeros(_MAX_EXAMPLES, size))
        self.register_buffer("turns", torch.zeros(_MAX_EXAMPLES))
        self.register_buffer("count", torch.ones(()))

    def forward(self, draws: int) -> Tensor:
        """[draw, tap]"""
        chosen = (torch.rand(draws, device=self.mean.device) * self.count).long().clamp(max=_MAX_EXAMPLES - 1)
        parts = (
            self.mean + self.centres[chosen] + torch.randn(draws, len(self.mean), device=self.mean.device) @ self.spread
        )
        return torch.view_as_complex(parts.unflatten(1, (-1, 2))) * torch.exp(1j * self.turns[chosen, None])

    @torch.no_grad()
    def fit(self, taps: Tensor) -> None:
        # Without its common phase, a steady channel between free-running radios is a point and not a ring.
        turns, _ = common_phases(taps)
        parts = torch.view_as_real(taps * torch.exp(-1j * turns[:, None])).flatten(1).double()
        deviations = parts - parts.mean(dim=0)
        variances, axes = torch.linalg.eigh(deviations.mT @ deviations / len(parts))
        scales, count = variances.clamp(min=0).sqrt(), min(len(taps), _MAX_EXAMPLES)
        matters = scales > 0.1 * scales.max()
        fidelity = _likeliest_fidelity((deviations[:count] @ axes[:, matters]) / scales[matters])
        self.mean.copy_(parts.mean(dim=0))
        self.spread.copy_(math.sqrt(1 - fidelity**2) * (axes * scales).mT)
        self.centres[:count], self.turns[:count] = fidelity * deviations[:count], turns[:count]
        self.count.fill_(count)
