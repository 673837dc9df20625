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
    parts = np.zeros((2, samples.size + 4 * REACH), np.float32)
    parts[0, 2 * REACH : -2 * REACH], parts[1, 2 * REACH : -2 * REACH] = samples.real, samples.imag
    return _interpolate(parts[0], parts[1], np.asarray(times, float).ravel(), _kernel_table()).reshape(times.shape)


@compiled
def _interpolate(real: Array, imag: Array, times: Array, table: Array) -> Array:
    values = np.empty(times.size, np.complex64)
    for index in range(times.size):
        time = min(max(times[index] + 2 * REACH, REACH), real.size - REACH - 1)
        whole = int(time)
        phase = np.uint64((time - whole) * _PHASES + 0.5)
        first = np.uint64(whole + 1 - REACH)
        in_phase = quadrature = np.float32(0)
        for tap in range(table.shape[1]):
            in_phase += table[phase, tap] * real[first + np.uint64(tap)]
            quadrature += table[phase, tap] * imag[first + np.uint64(tap)]
        values[index] = complex(in_phase, quadrature)
    return values
