"""Nonlinear least squares for models of about a hundred weights, which must be right to -50 dB."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

_DAMPINGS = (1e-6, 1e-4, 1e-2, 1.0)


def real_vector(*parts: Tensor) -> Tensor:
    return torch.cat([(torch.view_as_real(each) if each.is_complex() else each).flatten() for each in parts])


@torch.no_grad()
def gauss_newton_step(weights: Sequence[Tensor], residuals: Callable[[], Tensor], nudge: float) -> None:
    """Moves real `weights` so that the real vector `residuals()` shrinks, with the best of a few dampings.

    The Jacobian comes from nudging each weight in turn, which for so few is quicker than automatic differentiation.
    """
    start = real_vector(*weights)

    def at(values: Tensor) -> Tensor:
        for each, part in zip(weights, values.split([each.numel() for each in weights]), strict=True):
            each.copy_(part.view_as(each))
        return residuals()

    errors, identity = at(start), torch.eye(len(start), device=start.device)
    jacobian = torch.stack([(at(start + nudge * each) - errors) / nudge for each in identity]).double()
    gram, slope = jacobian @ jacobian.T, jacobian @ errors.double()
    scales = torch.diag(gram.diagonal() + 1e-9 * gram.diagonal().mean())
    steps = [torch.linalg.solve(gram + damping * scales, -slope).float() for damping in _DAMPINGS]
    at(
        min(
            [start, *(start + step for step in steps)], key=lambda each: float(at(each).square().sum().nan_to_num(1e38))
        )
    )
