"""The classic baseline: a memory polynomial with conjugate terms, and white Gaussian noise for the rest."""

import torch
from torch import Tensor, nn

from testbed.models.channels.filters import delayed, interior, ridge_solve
from testbed.models.channels.settings import ChannelModelSettings
from testbed.models.torch_tools import DecayingAdam

_LINEAR_REACH, _CONJUGATE_REACH, _NONLINEAR_REACH = 10, 5, 4
_ORDERS = (3, 5, 7)
_MAX_SAMPLES = 2**17


def _terms(sent: Tensor) -> Tensor:
    """[frame, sample, term]"""
    powers = [delayed(sent * (sent.abs() / 2) ** (order - 1), _NONLINEAR_REACH) for order in _ORDERS]
    linear = [delayed(sent, _LINEAR_REACH), delayed(sent.conj(), _CONJUGATE_REACH), torch.ones_like(sent)[..., None]]
    return torch.cat([*linear, *powers], dim=-1)


class MemoryPolynomial(nn.Module):
    steps = 1
    weights: Tensor
    noise_power: Tensor
    peak: Tensor

    def __init__(self, _: ChannelModelSettings) -> None:
        super().__init__()
        self.register_buffer("weights", torch.zeros(_terms(torch.zeros(1, 1, dtype=torch.complex64)).shape[-1], 2))
        self.register_buffer("noise_power", torch.ones(()))
        self.register_buffer("peak", torch.ones(()))

    def forward(self, sent: Tensor) -> Tensor:
        mean = _terms(sent) @ torch.view_as_complex(self.weights)
        # Plain least squares gives huge weights where the signal is empty, which a frame's abrupt ends excite.
        mean = mean / (mean.abs() / (1.5 * self.peak)).clamp(min=1)
        return mean + self.noise_power.sqrt() * torch.randn_like(sent)

    def optimisers(self) -> list[DecayingAdam]:
        return []

    def fit_step(self, sent: Tensor, received: Tensor, optimisers: list[DecayingAdam], step: int) -> Tensor:
        some = slice(None, None, -(-sent.numel() // _MAX_SAMPLES)), slice(_MAX_SAMPLES)
        kept = interior(sent[some].shape[1], _LINEAR_REACH)
        terms = _terms(sent[some])[:, kept].flatten(0, 1).to(torch.complex128)
        wanted = received[some][:, kept].flatten().to(torch.complex128)
        weights = ridge_solve(terms.mH @ terms, terms.mH @ wanted, 1e-15)
        self.peak.copy_(wanted.abs().max())
        self.weights.copy_(torch.view_as_real(weights))
        return self.noise_power.copy_((terms @ weights - wanted).abs().square().mean())
