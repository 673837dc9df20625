"""Operations on the envelope of complex tensors, with gradients that stay finite in a frame's silence."""

from torch import Tensor


def _power(samples: Tensor) -> Tensor:
    return (samples * samples.conj()).real + 1e-12


def envelope(samples: Tensor) -> Tensor:
    magnitudes: Tensor = _power(samples).sqrt()
    return magnitudes


def clipped(samples: Tensor, threshold: Tensor | float) -> Tensor:
    """x min(1, threshold / |x|)"""
    return samples * (threshold * _power(samples).rsqrt()).clamp(max=1)
