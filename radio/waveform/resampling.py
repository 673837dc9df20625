"""Band-limited interpolation, for fractional delays and clocks that run at different rates."""

from functools import cache

import numpy as np

from testbed.captures.schema import Array
from testbed.radio.waveform.compiled import compiled

# Samples on each side that a value depends on. The error is below -60 dB up to 42% of the sample rate.
REACH = 16
_PHASES = 2048
_KAISER_BETA = 7.0


def sinc_kernel(offsets: Array) -> Array:
    """Weights of samples that lie `offsets` from the wanted instant."""
    window = np.i0(_KAISER_BETA * np.sqrt(np.maximum(0, 1 - (offsets / REACH) ** 2))) / np.i0(_KAISER_BETA)
    return np.asarray(np.sinc(offsets) * window * (np.abs(offsets) < REACH))


@cache
def _kernel_table() -> Array:
    offsets = np.arange(1 - REACH, REACH + 1) - np.linspace(0, 1, _PHASES + 1)[:, None]
    return sinc_kernel(offsets).astype(np.float32)


def resample(samples: Array, times: Array) -> Array:
    """The values of [sample] at fractional `times` of any shape. The signal is zero outside."""
    real, imag = (np.pad(part.astype(np.float32), 2 * REACH) for part in (samples.real, samples.imag))
    inside = np.clip(times.ravel(), -REACH, samples.size + REACH - 1) + float(2 * REACH)
    return _interpolate(real, imag, inside, _kernel_table()).reshape(times.shape)


@compiled
def _interpolate(real: Array, imag: Array, times: Array, table: Array) -> Array:
    values = np.empty(times.size, np.complex64)
    for index in range(times.size):
        whole = int(times[index])
        phase = np.uint64((times[index] - whole) * _PHASES + 0.5)
        first = np.uint64(whole + 1 - REACH)
        in_phase = quadrature = np.float32(0)
        for tap in range(table.shape[1]):
            in_phase += table[phase, tap] * real[first + np.uint64(tap)]
            quadrature += table[phase, tap] * imag[first + np.uint64(tap)]
        values[index] = complex(in_phase, quadrature)
    return values
