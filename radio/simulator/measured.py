"""Turning a measured frequency response into taps at the simulator's sample rate."""

import numpy as np

from testbed.captures.arrays import read_arrays
from testbed.captures.errors import DataError
from testbed.captures.schema import Array
from testbed.radio.waveform.resampling import REACH

# Keeps the taps small where nothing was measured, at a cost of -50 dB where something was.
_RIDGE = 1e-5


def read_response(path: str) -> tuple[Array, Array]:
    """A file's responses [user, snapshot, antenna, frequency] and their frequencies around the centre."""
    arrays = read_arrays(path)
    response = arrays.require("H")
    if not 1 <= response.ndim <= 4 or response.shape[-1] < 4 or not response.any():
        raise DataError(
            f"H in {path} must be [user, snapshot, antenna, frequency], or fewer axes; not {response.shape}."
        )
    if "frequency_hz" in arrays:
        frequencies = arrays.require("frequency_hz").astype(float)
    elif "subcarrier_spacing_hz" in arrays:
        numbers = arrays.require("subcarrier") if "subcarrier" in arrays else np.arange(response.shape[-1])
        frequencies = numbers * arrays.require("subcarrier_spacing_hz").astype(float)
    else:
        raise DataError(
            f"{path} does not say where H was measured. Add `subcarrier_spacing_hz` or `frequency_hz` to it."
        )
    if frequencies.shape != response.shape[-1:]:
        raise DataError(f"{path} has {frequencies.size} frequencies, but H's last axis has {response.shape[-1]}.")
    while response.ndim < 3:
        response = response[None]
    response = response if response.ndim == 4 else response[:, None]
    return response, frequencies - (frequencies.min() + frequencies.max()) / 2


def measured_taps(path: str, sample_rate_hz: float, shape: tuple[int, int]) -> Array:
    """[snapshot, receive antenna, transmit antenna, tap] for the middle of the measured band."""
    response, frequencies = read_response(path)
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
