"""Operations on the envelope of complex tensors, with gradients that stay finite in a frame's silence."""

from torch import Tensor

from testbed.radio.waveform.signals import power_of


def envelope(samples: Tensor) -> Tensor:
    magnitudes: Tensor = (power_of(samples) + 1e-12).sqrt()
    return magnitudes


def clipped(samples: Tensor, threshold: Tensor | float) -> Tensor:
    """x min(1, threshold / |x|)"""
    return samples * (threshold / envelope(samples)).clamp(max=1)
