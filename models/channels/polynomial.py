"""The classic baseline: a memory polynomial with conjugate terms, and white Gaussian noise for the rest.

Least squares gives huge weights to frequencies that the sent signal hardly holds. They can be worth several dB, but
any jump in a new signal excites them. So the mean is that of ridge regression, plus the correction that leads from
there to least squares, and the correction is limited to the size that it had on the training data.
"""

from typing import Any

import torch
from torch import Tensor, nn

from testbed.models.channels.filters import delayed, interior
from testbed.models.channels.settings import ChannelModelSettings
from testbed.models.torch_tools import DecayingAdam

_LINEAR_REACH, _CONJUGATE_REACH, _NONLINEAR_REACH = 10, 5, 4
_ORDERS = (3, 5, 7)
_MAX_SAMPLES = 2**17
# How far a new signal may go beyond the largest value in training.
_HEADROOM = 1.5


def _terms(sent: Tensor) -> Tensor:
    """[frame, sample, term], in double precision, since large weights cancel each other."""
    sent = sent.to(torch.complex128)
    powers = [delayed(sent * (sent.abs() / 2) ** (order - 1), _NONLINEAR_REACH) for order in _ORDERS]
    linear = [delayed(sent, _LINEAR_REACH), delayed(sent.conj(), _CONJUGATE_REACH), torch.ones_like(sent)[..., None]]
    return torch.cat([*linear, *powers], dim=-1)


def _limited(values: Tensor, peak: Tensor) -> Tensor:
    return values / (values.abs() / (_HEADROOM * peak)).clamp(min=1)


def _without_ridge(_: nn.Module, state: dict[str, Tensor], prefix: str, *__: Any) -> None:
    """Weights of release 0.2.0 are plain least squares, which is all correction."""
    state.setdefault(f"{prefix}ridge_weights", torch.zeros_like(state[f"{prefix}weights"]))
    state.setdefault(f"{prefix}correction_peak", state[f"{prefix}peak"])


class MemoryPolynomial(nn.Module):
    steps = 0
    weights: Tensor
    ridge_weights: Tensor
    noise_power: Tensor
    peak: Tensor
    correction_peak: Tensor

    def __init__(self, _: ChannelModelSettings) -> None:
        super().__init__()
        for name in ("weights", "ridge_weights"):
            self.register_buffer(name, torch.zeros(_terms(torch.zeros(1, 1)).shape[-1], 2, dtype=torch.float64))
        for name in ("noise_power", "peak", "correction_peak"):
            self.register_buffer(name, torch.ones(()))
        self.register_load_state_dict_pre_hook(_without_ridge)  # type: ignore[no-untyped-call]

    def forward(self, sent: Tensor) -> Tensor:
        terms = _terms(sent)
        plain, ridge = (terms @ torch.view_as_complex(each) for each in (self.weights, self.ridge_weights))
        mean = _limited(ridge + _limited(plain - ridge, self.correction_peak), self.peak)
        return mean.to(sent.dtype) + self.noise_power.sqrt() * torch.randn_like(sent)

    def optimisers(self) -> list[DecayingAdam]:
        return []

    def solve(self, sent: Tensor, received: Tensor) -> Tensor:
        some = slice(None, None, -(-sent.numel() // _MAX_SAMPLES)), slice(_MAX_SAMPLES)
        kept = interior(sent[some].shape[1], _LINEAR_REACH)
        terms = _terms(sent[some])[:, kept].flatten(0, 1)
        wanted = received[some][:, kept].flatten().to(terms.dtype)
        # The normal equations would square a condition number that can reach 1e8.
        left, singular, right = torch.linalg.svd(terms, full_matrices=False)
        projected = left.mH @ wanted

        def weights_for(penalty: Tensor | float) -> Tensor:
            return torch.as_tensor(right.mH @ (projected * singular / (singular**2 + penalty)))

        # Nothing is learned from what lies below the rounding of the sent samples.
        rounding = len(terms) * torch.finfo(sent.dtype).eps ** 2 / 12
        plain = weights_for(rounding)
        noise_power = (terms @ plain - wanted).abs().square().mean()
        # The posterior mean of weights whose powers add up to 1, as they would for a white signal.
        ridge = weights_for(rounding + noise_power * len(plain))
        self.weights.copy_(torch.view_as_real(plain))
        self.ridge_weights.copy_(torch.view_as_real(ridge))
        self.peak.copy_(wanted.abs().max())
        self.correction_peak.copy_((terms @ (plain - ridge)).abs().max().clamp(min=torch.finfo(sent.dtype).eps))
        return self.noise_power.copy_(noise_power)
