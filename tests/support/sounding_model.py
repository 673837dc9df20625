"""The one-bit paper's model, written out apart from the simulator."""

import numpy as np
from helpers import noise

DELAYS_S = np.array([0, 30, 70, 90, 110, 190, 410]) * 1e-9
POWERS = 10 ** (np.array([0, -1, -2, -3, -8, -17.2, -20.8]) / 10)


def epa_channel(rng, users=4, antennas=16, size=64, rate=20e6):
    """[user, antenna, subcarrier], and the covariance that it was drawn from."""
    paths = np.exp(-2j * np.pi * np.outer(np.fft.fftfreq(size), DELAYS_S * rate)) * np.sqrt(POWERS / POWERS.sum())
    return noise(rng, users, antennas, 7) @ paths.T, paths @ paths.conj().T


def phases(rng, *shape):
    return np.exp(2j * np.pi * rng.random(shape)).astype(np.complex64)


def orthogonal_pilots(rng, users=4, symbols=20, size=64):
    code = np.fft.fft(np.eye(symbols))[:users, :, None].astype(np.complex64)
    return code * phases(rng, symbols, size) * phases(rng, users, 1, size)


def samples_through(channel, pilots):
    return np.fft.ifft(np.einsum("kmn,ktn->mtn", channel.astype(np.complex64), pilots), norm="ortho")


def noisy_signs(rng, samples, snr_db):
    received = samples + 10 ** (-snr_db / 20) * noise(rng, *samples.shape)
    return ((np.sign(received.real) + 1j * np.sign(received.imag)) / np.sqrt(2)).astype(np.complex64)


def signs_through(rng, channel, pilots, snr_db):
    return noisy_signs(rng, samples_through(channel, pilots), snr_db)
