"""An array stacked from soundings at several antenna positions, each beside one antenna that never moved."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import fft, optimize

from testbed.captures.errors import DataError
from testbed.captures.schema import Array
from testbed.radio.waveform.detection import without_dc
from testbed.radio.waveform.signals import phasor, power
from testbed.radio.waveform.sounding import Sounded, SymbolTiming, with_reference

# A fixed antenna whose channel correlates less than this with its first one was moved, or the room changed.
_MIN_LIKENESS = 0.9


def stack(positions: Sequence[Sounded], fixed: int) -> Sounded:
    """The fixed antenna of the first position, and every other antenna of each, as one steady recording."""
    first, size = positions[0], positions[0].alignment.size
    antennas = []
    for index, position in enumerate(positions):
        spectra = _as_if_sent(position.alignment.spectra(without_dc(position.samples)), position.symbols, first.symbols)
        spectra *= _correction(position.reference[:, fixed], first.reference[:, fixed], index)
        antennas.append(np.delete(spectra, fixed, axis=0) if index else spectra)
    bodies = fft.ifft(np.concatenate(antennas), norm="ortho")
    alignment = SymbolTiming(size * np.arange(bodies.shape[1]), np.zeros(bodies.shape[1]), 0.0, 0.0, size)
    noise_power = float(np.mean([position.noise_power for position in positions]))
    array = with_reference(bodies.reshape(len(bodies), -1), first.symbols, first.is_pilot, alignment, noise_power)
    return replace(array, late_echoes=float(np.mean([position.late_echoes for position in positions])))


def _as_if_sent(spectra: Array, sent: Array, wanted: Array) -> Array:
    """One group of orthogonal symbols is a unitary mix of any other, so the noise stays as it was."""
    users, _, size = sent.shape
    sent, wanted = (symbols.reshape(users, -1, users, size) for symbols in (sent, wanted))
    mixed = np.einsum(
        "mgsn,kgsn,kgtn->mgtn", spectra.reshape(-1, *sent.shape[1:]), sent.conj() / users, wanted, optimize=True
    )
    return np.asarray(np.where(sent.any(axis=(0, 1, 2)), mixed.reshape(spectra.shape), spectra))


def _correction(channel: Array, first: Array, position: int) -> Array:
    """[FFT bin]: the delay and phase that turn the fixed antenna's channel into its first one."""
    products, frequencies = (channel.conj() * first).sum(axis=0), fft.fftfreq(channel.shape[1])
    rough = (frequencies * frequencies.size)[np.abs(fft.ifft(products)).argmax()]
    delay = optimize.minimize_scalar(
        lambda delay: -abs(products @ np.exp(2j * np.pi * frequencies * delay)), bounds=(rough - 1, rough + 1)
    ).x
    match = products @ phasor(frequencies * delay)
    if (likeness := abs(match) / np.sqrt(power(channel).sum() * power(first).sum())) < _MIN_LIKENESS:
        raise DataError(
            f"At position {position + 1}, the fixed antenna's channel correlates only at {likeness:.2f} with that at "
            "the first. Check onebit.reference_antenna, and record again with it, the users and the room at rest."
        )
    return phasor(np.angle(match) / (2 * np.pi) - frequencies * delay)
