"""Turning a measured frequency response into taps at the simulator's sample rate."""

import numpy as np

from testbed.captures.errors import DataError
from testbed.captures.recordings.arrays import NamedArrays, read_arrays
from testbed.captures.schema import Array
from testbed.radio.simulator.settings import ArrayNames
from testbed.radio.waveform.resampling import REACH

# Keeps the taps small where nothing was measured, at a cost of -50 dB where something was.
_RIDGE = 1e-5
_USUAL_NAMES = ArrayNames()


def _frequencies(arrays: NamedArrays, names: ArrayNames, count: int) -> Array:
    if names.frequency or ("frequency_hz" in arrays and not (names.spacing or names.subcarrier)):
        return arrays.require(names.frequency or "frequency_hz", "--frequency-name (sim.arrays.frequency)").ravel()
    if not names.spacing and "subcarrier_spacing_hz" not in arrays:
        raise DataError(
            f"{arrays.path} does not say where its response was measured. Add `subcarrier_spacing_hz` or "
            f"`frequency_hz`, or give --spacing-name or --frequency-name (sim.arrays.*). It holds: {arrays.listing()}."
        )
    has_numbers = names.subcarrier or "subcarrier" in arrays
    numbers = arrays.require(names.subcarrier or "subcarrier").ravel() if has_numbers else np.arange(count)
    return np.asarray(numbers * arrays.require(names.spacing or "subcarrier_spacing_hz").astype(float).ravel()[:1])


def read_response(path: str, names: ArrayNames = _USUAL_NAMES) -> tuple[Array, Array]:
    """A file's responses [user, snapshot, antenna, frequency] and their frequencies around the centre."""
    arrays, name = read_arrays(path), names.response or "H"
    response = arrays.require(name, "--response-name (sim.arrays.response)")
    if not 1 <= response.ndim <= 4 or response.shape[-1] < 4 or not response.any():
        raise DataError(
            f"{name} in {path} must be [user, snapshot, antenna, frequency], or fewer axes; not {response.shape}."
        )
    frequencies = _frequencies(arrays, names, count := response.shape[-1]).real.astype(float)
    if not count == frequencies.size == np.unique(frequencies).size:
        raise DataError(
            f"{path} has {np.unique(frequencies).size} different frequencies, but the last axis of {name} has {count}."
        )
    while response.ndim < 3:
        response = response[None]
    response = response if response.ndim == 4 else response[:, None]
    return response, frequencies - (frequencies.min() + frequencies.max()) / 2


def measured_taps(path: str, sample_rate_hz: float, shape: tuple[int, int], names: ArrayNames = _USUAL_NAMES) -> Array:
    """[snapshot, receive antenna, transmit antenna, tap] for the middle of the measured band."""
    response, frequencies = read_response(path, names)
    antennas, users = shape
    if antennas > response.shape[2] or users > len(response):
        raise DataError(
            f"{path} holds {len(response)} users and {response.shape[2]} antennas, but {users} and {antennas} are "
            "asked for. Shorten radio.tx.channels or radio.rx.channels."
        )
    if np.ptp(frequencies) < 0.8 * sample_rate_hz:
        raise DataError(
            f"{path} spans {np.ptp(frequencies):g} Hz, less than the signal's band. "
            f"Lower radio.sample_rate_hz to {np.ptp(frequencies) / 0.8:.4g} or less."
        )
    inside = np.abs(frequencies) <= sample_rate_hz / 2
    spacing = np.median(np.diff(np.sort(frequencies)))
    if inside.sum() < 4:
        raise DataError(
            f"{path} has too few points in the band. Raise radio.sample_rate_hz to {5 * spacing:g} or more."
        )
    response, frequencies = response[:users, :, :antennas][..., inside], frequencies[inside]
    order = np.argsort(frequencies)
    # The bulk delay is the measurement's own, and would only push the taps out of reach.
    bulk_turns = np.angle(np.vdot(response[..., order[:-1]], response[..., order[1:]])) / (2 * np.pi * spacing)
    reach = min(2 * REACH, int(sample_rate_hz / spacing) // 2)
    delays = np.arange(-reach, reach)
    basis = np.exp(2j * np.pi * frequencies[:, None] * (bulk_turns - delays / sample_rate_hz))
    # Far taps cost more, so that the fit prefers a short response.
    penalty = _RIDGE * frequencies.size * np.diag(1 + (delays / 2.0) ** 4)
    fit = np.linalg.solve(basis.conj().T @ basis + penalty, basis.conj().T)
    return np.asarray((response @ fit.T).transpose(1, 2, 0, 3))
