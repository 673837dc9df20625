"""The differentiable decoder: flooding sum-product, one iteration a call."""

import numpy as np
import torch
from torch import Tensor, nn

from testbed.radio.waveform.ldpc import ParityChecks

# Keeps atanh finite in single precision, which bounds a message at 14.5.
_MARGIN = 1e-6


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
        heard = padded.index_select(1, edges).unflatten(1, self.edge_bits.shape)
        soft = torch.tanh((heard if messages is None else heard - messages) / 2)
        soft = soft + _MARGIN * (soft.detach().abs() < _MARGIN / 2)
        messages = 2 * torch.atanh((soft.prod(dim=1, keepdim=True) / soft).clamp(_MARGIN - 1, 1 - _MARGIN))
        return torch.zeros_like(padded).index_add(1, edges, messages.flatten(1))[:, :-1], messages
