"""Converters of one to four bits: a uniform mid-rise quantiser behind a gain control, for I and Q alike."""

from dataclasses import dataclass

import numpy as np

from testbed.captures.schema import Array
from testbed.radio.waveform.signals import power

# By bits, for Gaussian input (Max, 1960): the step of least error in deviations, and that error's share of the power.
_STEPS = {2: 0.9957, 3: 0.5860, 4: 0.3352}
DISTORTION_SHARES = {1: 1 - 2 / np.pi, 2: 0.1188, 3: 0.03744, 4: 0.01154}


def signs_of(samples: Array) -> Array:
    """(sign Re + j sign Im) / sqrt(2). A converter's zero lies between the two signs, and stays zero."""
    parts = np.sign(np.ascontiguousarray(samples, np.complex64).view(np.float32))
    return np.asarray(parts * np.float32(np.sqrt(0.5))).view(np.complex64)


@dataclass(frozen=True)
class Quantiser:
    """Gives (floor(x / step) + 1/2) step, within the outermost levels. One bit gives the signs, and so no level."""

    bits: int
    steps: Array
    """[antenna], in the samples' unit."""

    @classmethod
    def with_gain_control(cls, bits: int, samples: Array) -> "Quantiser":
        """Each antenna's step suits the mean power of its own samples [antenna, ...]."""
        deviations = np.sqrt(power(samples).reshape(len(samples), -1).mean(axis=1) / 2)
        return cls(bits, np.maximum(_STEPS.get(bits, 1.0) * deviations, 1e-15).astype(np.float32))

    @property
    def thresholds(self) -> Array | None:
        """[antenna, threshold], in the samples' unit. None for signs."""
        half = 2 ** (self.bits - 1)
        return self.steps[:, None] * np.arange(1 - half, half, dtype=np.float32) if self.bits > 1 else None

    def __call__(self, samples: Array) -> Array:
        """[antenna, ...], in the unit that the samples had, since a receiver knows its own gain."""
        if self.bits == 1:
            return signs_of(samples)
        half, steps = 2 ** (self.bits - 1), self.steps[:, None]
        parts = np.ascontiguousarray(samples, np.complex64).reshape(len(samples), -1).view(np.float32)
        levels = (np.floor(parts / steps).clip(-half, half - 1) + np.float32(0.5)) * steps
        return np.asarray(levels).view(np.complex64).reshape(samples.shape)
