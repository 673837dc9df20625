"""The differentiable decoder: flooding sum-product, one iteration a call."""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from testbed.radio.waveform.ldpc import ParityChecks

# Keeps atanh finite in single precision, which bounds a message at 14.5.
_MARGIN = 1e-6
# A product is divided by each of its factors, so none may be smaller.
_LEAST = 1e-4


class _CheckRule(torch.autograd.Function):
    """2 atanh of the product of the other edges' tanh(x / 2), along axis 1. Its gradient needs only the tanh."""

    @staticmethod
    def forward(context: Any, variable_to_check: Tensor) -> Tensor:
        soft = variable_to_check.mul(0.5).tanh_()
        context.save_for_backward(soft := soft.abs().clamp_(min=_LEAST).copysign_(soft))
        others = (soft.prod(dim=1, keepdim=True) / soft).clamp_(_MARGIN - 1, 1 - _MARGIN)
        return (1 + others).div_(1 - others).log_()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        (soft,), (gradient,) = context.saved_tensors, gradients
        others = soft.prod(dim=1, keepdim=True) / soft
        room = 1 - others * others
        # Where the message was bounded, it has no gradient.
        shares = (others.mul_(gradient).div_(room.clamp(min=_MARGIN))).mul_(
            room.sub_(2 * _MARGIN).sign_().clamp_(min=0)
        )
        return cast(Tensor, (shares.sum(dim=1, keepdim=True) - shares).mul_(soft.reciprocal().sub_(soft)))


class BeliefPropagation(nn.Module):
    edge_bits: Tensor

    def __init__(self, code: ParityChecks) -> None:
        super().__init__()
        degree = max(row.shape[1] for row in code.rows)
        # Checks with fewer edges are padded with an extra bit that is certainly zero.
        rows = [np.pad(row, [(0, 0), (0, degree - row.shape[1])], constant_values=code.n) for row in code.rows]
        self.register_buffer("edge_bits", torch.from_numpy(np.concatenate(rows).T.copy()), persistent=False)

    def forward(self, beliefs: Tensor, messages: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """From beliefs [word, n] (channel plus extrinsic LLRs) to new extrinsic LLRs and check messages."""
        padded = nn.functional.pad(beliefs, (0, 1), value=100.0)
        edges = self.edge_bits.flatten()
        variable_to_check = padded.index_select(1, edges).unflatten(1, self.edge_bits.shape)
        extrinsic = variable_to_check if messages is None else variable_to_check - messages
        messages = cast(Tensor, _CheckRule.apply(extrinsic))  # type: ignore[no-untyped-call]
        return torch.zeros_like(padded).scatter_add(1, edges.expand(len(padded), -1), messages.flatten(1))[
            :, :-1
        ], messages
