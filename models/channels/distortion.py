"""The twin's transmitter: a nonlinearity with memory, an image and a carrier leak.

u[n] = x[n] + sum over l, m, k of c[l, m, k] x[n - l] b_k(|x[n - m]|) + third-order cross terms + image + leak.
The sum is a generalised memory polynomial with splines b_k for its powers, so it stays tame beyond the
strongest sample that it has seen.
"""

import itertools

import numpy as np
import torch
from scipy.linalg import blas
from torch import Tensor, nn

from testbed.models.channels.filters import delayed, filtered, interior, ridge_solve

_REACH = 5
_CONJUGATE_REACH = 2
# In units of the rms amplitude.
_KNOT_SPACING, _KNOTS = 0.6, 6
_LAGS = 2 * _REACH + 1
# Places among the lags, for the Volterra terms x[a] x[b] conj(x[c]) that no envelope term covers.
_CROSS = [0, 2, 4, 5, 6, 8, 10]
_PAIRS = list(itertools.combinations_with_replacement(_CROSS, 2))
# The earlier fits only have to keep the distortion out of the taps.
_MAX_SAMPLES, _ROUGH_SAMPLES = 2**15, 2**13
_PIECE = 1024
# Each pair of these is tried on data that the fit leaves out: memories of carrier and envelope,
# whether with cross terms, and ridges.
_MEMORIES = ((0, 0, False), (1, 1, False), (2, 2, False), (3, 3, True), (5, 5, False), (5, 5, True))
_RIDGES = (1e-7, 1e-5, 1e-4, 1e-3, 1e-2)


def _splines(sent: Tensor) -> Tensor:
    """[frame, knot, sample]: quadratic B-splines of the amplitude. The one at zero would only repeat the
    linear part."""
    position = ((sent.real**2 + sent.imag**2 + 1e-12).sqrt() / _KNOT_SPACING).clamp(max=_KNOTS - 0.5)
    distance = (position[:, None] - torch.arange(_KNOTS, device=sent.device)[:, None] - 0.5).abs()
    return ((1.5 - distance).relu() ** 2 - 3 * (0.5 - distance).relu() ** 2) / 2


def _cross_factors(sent: Tensor) -> tuple[Tensor, Tensor]:
    """x[a] x[b] as [frame, pair, sample], and conj(x[c]) as [frame, lag, sample]."""
    lags = delayed(sent, _REACH).unbind(-1)
    return torch.stack([lags[a] * lags[b] / 4 for a, b in _PAIRS], dim=1), torch.stack(
        [lags[c] for c in _CROSS], dim=1
    ).conj()


def _features(sent: Tensor, kept: slice, taps: Tensor) -> Tensor:
    """[frame * kept sample, feature]: every term as the frame's taps pass it on."""
    envelopes = delayed(_splines(sent), _REACH).movedim(-1, 2).flatten(1, 2)
    products = (delayed(sent, _REACH).mT[:, :, None] * envelopes[:, None]).flatten(1, 2)
    pairs, conjugates = _cross_factors(sent)
    others = [
        (conjugates[:, :, None] * pairs[:, None]).flatten(1, 2),
        delayed(sent.conj(), _CONJUGATE_REACH).mT,
        torch.ones_like(sent)[:, None],
    ]
    passed = filtered(torch.cat([products, *others], dim=1), taps[:, None])
    # With these, a change in the linear response is not mistaken for distortion.
    linear = delayed(filtered(sent, taps), _REACH + 3).mT
    return torch.cat([passed, linear], dim=1)[..., kept].mT.flatten(0, 1)


def _products(rows: Tensor) -> Tensor:
    """The Gram matrix, in double precision. On a CPU, BLAS's Hermitian update takes a quarter of torch's time."""
    if not rows.is_cpu:
        return torch.stack([(part := each.to(torch.complex128)).mH @ part for each in rows.split(8 * _PIECE)]).sum(0)
    upper = np.zeros((rows.shape[1],) * 2, complex, order="F")
    for part in rows.split(_PIECE):
        upper = blas.zherk(1, part.numpy(force=True).T, 1, upper, overwrite_c=True)
    return torch.from_numpy(upper.conj() + np.triu(upper, 1).T).to(rows.device)


class Distortion(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gains = nn.Parameter(torch.zeros(_LAGS, _KNOTS, _LAGS, 2))
        self.cross = nn.Parameter(torch.zeros(len(_CROSS), len(_PAIRS), 2))
        self.image = nn.Parameter(torch.zeros(2 * _CONJUGATE_REACH + 1, 2))
        self.leak = nn.Parameter(torch.zeros(2))

    def forward(self, sent: Tensor) -> Tensor:
        kernels = self.gains.movedim(-1, 1).flatten(0, 1)
        gains = nn.functional.conv1d(_splines(sent), kernels, padding=_REACH).unflatten(1, (_LAGS, 2))
        bent = (delayed(sent, _REACH).mT * torch.complex(gains[:, :, 0], gains[:, :, 1])).sum(dim=1)
        pairs, conjugates = _cross_factors(sent)
        bent = bent + (torch.view_as_complex(self.cross) @ pairs * conjugates).sum(dim=1)
        mirrored = delayed(sent.conj(), _CONJUGATE_REACH) @ torch.view_as_complex(self.image)
        return sent + bent + mirrored + torch.view_as_complex(self.leak)

    @torch.no_grad()
    def fit(self, sent: Tensor, received: Tensor, taps: Tensor, is_last: bool) -> None:
        """Least squares, given each frame's taps. Memory and ridge are chosen on the last quarter of the data."""
        margin = taps.shape[1] // 2 + _REACH
        length = min(sent.shape[1], max(_PIECE, 8 * margin))
        starts = range(0, sent.shape[1] - length + 1, length - 2 * margin) if sent.shape[1] > length else [0]
        pieces = list(itertools.product(range(len(sent)), starts))
        pieces = pieces[:: -(-len(pieces) * length // (_MAX_SAMPLES if is_last else _ROUGH_SAMPLES))]
        kept = interior(length, margin) if sent.shape[1] <= length else slice(margin, -margin)
        blocks = []
        for frame, start in pieces:
            piece, own = sent[frame : frame + 1, start : start + length], taps[frame : frame + 1]
            unexplained = (received[frame, start : start + length] - filtered(piece, own)[0])[kept]
            blocks.append(torch.cat([_features(piece, kept, own), unexplained[:, None]], dim=1))
        rows = torch.cat(blocks)
        fitting, judging = map(_products, rows.tensor_split([3 * len(rows) // 4]))

        def solve(products: Tensor, chosen: Tensor, ridge: float) -> Tensor:
            weights = torch.zeros_like(products[0])
            weights[chosen], weights[-1] = ridge_solve(products[chosen][:, chosen], products[chosen, -1], ridge), -1
            return weights

        def error(choice: tuple[Tensor, float]) -> float:
            weights = solve(fitting, *choice)
            return float((weights.conj() @ judging @ weights).real)

        best = min(
            itertools.product((self._terms_within(*each, rows.shape[1] - 1) for each in _MEMORIES), _RIDGES), key=error
        )
        weights = torch.view_as_real(solve(fitting + judging, *best)).flatten()
        sizes = [each.numel() for each in self.parameters()]
        for parameter, values in zip(self.parameters(), weights[: sum(sizes)].split(sizes), strict=True):
            parameter.copy_(values.view_as(parameter))

    def _terms_within(self, carrier_reach: int, envelope_reach: int, with_cross: bool, count: int) -> Tensor:
        lags = torch.arange(_LAGS) - _REACH
        near = (lags[:, None, None].abs() <= carrier_reach) & ((lags - lags[:, None, None]).abs() <= envelope_reach)
        optional = torch.cat(
            [near.expand(-1, _KNOTS, -1).flatten(), torch.full((len(_CROSS) * len(_PAIRS),), with_cross)]
        )
        return nn.functional.pad(optional, (0, count - len(optional)), value=True).nonzero()[:, 0]
