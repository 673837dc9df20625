"""The linear map from a channel to the samples in front of the converters."""

import numpy as np
from scipy import fft

from testbed.captures.errors import ConfigError
from testbed.captures.schema import Array
from testbed.models.onebit.settings import Prior
from testbed.radio.waveform.signals import power

# The matrix and the copies that its users make then take about 1 GB.
_MAX_ENTRIES = 2**24


class TooLarge(ConfigError):
    """The sensing matrix would not fit in memory."""


class Sensing:
    def __init__(self, pilots: Array, carrier: Array | None) -> None:
        """`pilots` is [user, symbol, subcarrier], and `carrier` [symbol, sample] turns each received sample."""
        self.pilots, self.carrier = pilots, carrier
        self._by_subcarrier = np.ascontiguousarray(pilots.transpose(2, 1, 0), np.complex64)
        self._adjoint = np.ascontiguousarray(self._by_subcarrier.conj().swapaxes(1, 2))

    @property
    def overlaps(self) -> Array:
        """[subcarrier, user, user]: the pilots' inner products."""
        return np.asarray(self._adjoint.astype(complex) @ self._by_subcarrier)

    def samples(self, channel: Array) -> Array:
        """[user, antenna, subcarrier] to [antenna, symbol, sample]."""
        spectra = self._by_subcarrier @ np.ascontiguousarray(channel.transpose(2, 0, 1), np.complex64)
        samples: Array = fft.ifft(np.ascontiguousarray(spectra.T), norm="ortho", overwrite_x=True)
        if self.carrier is not None:
            samples *= self.carrier
        return samples

    def spectra(self, samples: Array) -> Array:
        """[antenna, symbol, subcarrier], free of the carrier."""
        return np.asarray(fft.fft(samples if self.carrier is None else samples * self.carrier.conj(), norm="ortho"))

    def matched(self, samples: Array) -> Array:
        """The adjoint of `samples`."""
        return np.asarray((self._adjoint @ np.ascontiguousarray(self.spectra(samples).T)).transpose(1, 2, 0))

    def matrix(self, basis: Array) -> Array:
        """[symbol * sample, user * coefficient], for responses that are `basis` [subcarrier, coefficient] weighted."""
        if self.pilots.size * basis.shape[1] > _MAX_ENTRIES:
            raise TooLarge(
                "The methods that are told the prior cannot take so many users, pilots and subcarriers. Use fewer, "
                'or set onebit.methods = ["ep"].'
            )
        columns = fft.ifft(self.pilots[..., None] * basis, axis=2, norm="ortho")
        if self.carrier is not None:
            columns *= self.carrier[..., None]
        return np.ascontiguousarray(columns.transpose(1, 2, 0, 3).reshape(self.pilots[0].size, -1))


def prior_basis(prior: Prior, smallest_share: float = 1e-5) -> Array:
    """[subcarrier, coefficient]: white coefficients on it have the prior's covariance, in units of the noise."""
    strengths, vectors = np.linalg.eigh(prior.covariance / prior.noise_power)
    matters = strengths >= smallest_share * strengths.max()
    return np.asarray(vectors[:, matters] * np.sqrt(strengths[matters]))


def responses(basis: Array, coefficients: Array) -> Array:
    """[antenna, user * coefficient] to [user, antenna, subcarrier]."""
    return np.asarray((coefficients.reshape(len(coefficients), -1, basis.shape[1]) @ basis.T).swapaxes(0, 1))


def with_offset_column(matrix: Array) -> Array:
    """One more coefficient, for a DC offset of about -20 dB."""
    return np.pad(matrix, [(0, 0), (0, 1)], constant_values=0.1 * np.sqrt(power(matrix).sum(axis=1).mean()))


def without_offset(signs: Array) -> Array:
    """All that a linear method can do about DC. Removing a mean that is only chance would add distortion."""
    offsets = signs.mean(axis=(1, 2), keepdims=True)
    return np.asarray(
        signs - offsets * (power(offsets) > 4 * power(signs).mean(axis=(1, 2), keepdims=True) / signs[0].size)
    )


def turned_back(signs: Array, carrier: Array | None) -> Array:
    """For a method with no model of the receiver: the signs less their mean, and free of the carrier."""
    centred = without_offset(signs)
    return centred if carrier is None else centred * carrier.conj()
