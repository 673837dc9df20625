"""What real radios do to pilots, learned along with the channel.

Left out of the model, these faults pass for noise that grows with the signal, and hide the antennas' gains.
Each has a Gaussian prior whose variance is learned, and which is zero unless the signs show the fault.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from testbed.captures.schema import Array
from testbed.models.onebit.sensing import Sensing
from testbed.radio.waveform.signals import phasor, power

# Cosines that describe the carrier's phase within each symbol.
_PHASE_ORDERS = 24
# No fault is taken to be stronger than this, relative to the signal.
_LARGEST = 0.1
_DAMPING = 0.5
# The share of the faults that stays unexplained and acts as noise, and the distortion that even good radios have.
_MISSED, _ALWAYS = 0.15, 1e-4


@dataclass
class _Unknowns:
    """[kind, member]. The members of a kind share one prior."""

    values: Array
    variances: Array

    @classmethod
    def of(cls, *shape: int, dtype: type = np.complex64) -> "_Unknowns":
        return cls(np.zeros(shape, dtype), np.zeros(shape))

    @property
    def mean_square(self) -> float:
        return float((power(self.values) + self.variances).sum()) / max(self.values.size, 1)

    def update(self, slopes: Array, information: Array, largest: float = _LARGEST) -> Array:
        """One Newton step, which is returned."""
        errors = np.broadcast_to(1 / (information.astype(float) + 1e-9), slopes.shape)
        views, total = self.values + slopes * errors, (errors**-2).sum(axis=1, keepdims=True)
        excess = ((power(views) - errors) / errors**2).sum(axis=1, keepdims=True) / total
        strengths = np.clip(excess - 1.5 / np.sqrt(total), 0, largest)
        step = (_DAMPING * (views * strengths / (strengths + errors) - self.values)).astype(self.values.dtype)
        self.values = self.values + step
        self.variances = errors * strengths / (strengths + errors)
        return np.asarray(step)


class Radios:
    """Methods take `pull` [antenna, symbol, sample], the misfit times its `precisions` [antenna, symbol]."""

    def __init__(self, nominal: Sensing, antennas: int) -> None:
        users, symbols, size = nominal.pilots.shape
        self.sensing = self._nominal = nominal
        self._carrier = np.ones((symbols, size), np.complex64) if nominal.carrier is None else nominal.carrier
        # The receivers' DC is a constant, and the transmitters' leak follows the carrier.
        tones = np.stack([np.ones_like(self._carrier), self._carrier]).reshape(2, -1)
        _, strengths, directions = np.linalg.svd(tones, full_matrices=False)
        self._tones = directions[strengths > 1e-2 * strengths[0]]
        # A random walk has equal variance on cosines that fall with their order.
        orders = np.arange(1, np.clip(size, 2, _PHASE_ORDERS))[:, None]
        self._cosines = (np.cos(np.pi * orders * (np.arange(size) + 0.5) / size) / orders).astype(np.float32)
        self._products = _distortion_products(nominal.pilots)
        self.offsets = _Unknowns.of(len(self._tones), antennas)
        self.ripple = _Unknowns.of(users, size)
        self._images = _Unknowns.of(1, antennas)
        self._phases = _Unknowns.of(1, symbols, dtype=np.float32)
        self._wander = _Unknowns.of(1, symbols * len(self._cosines), dtype=np.float32)
        self._distortion = _Unknowns.of(len(self._products), users)

    @property
    def unexplained(self) -> float:
        """Distortion that the model is expected to miss, relative to the signal."""
        wander = self._wander.mean_square * power(self._cosines).sum(axis=0).mean()
        distortion = self._distortion.mean_square * len(self._products)
        return float(_ALWAYS + _MISSED * (wander + distortion + self._images.mean_square))

    def with_ripple(self, smooth: Array) -> Array:
        return np.asarray(smooth * (1 + self.ripple.values)[:, None])

    def samples(self, smooth: Array) -> Array:
        """What the converters get through the channel [user, antenna, subcarrier], without noise."""
        samples = self.sensing.samples(self.with_ripple(smooth))
        if self._images.values.any():
            samples += self._images.values[0, :, None, None] * samples.conj()
        if self.offsets.values.any():
            samples += (self.offsets.values.T @ self._tones).reshape(samples.shape)
        return samples

    def fit_offsets(self, pull: Array, precisions: Array) -> None:
        """The change is taken out of `pull`."""
        step = self.offsets.update(self._tones.conj() @ pull.reshape(len(pull), -1).T, precisions.mean(axis=1), np.inf)
        if step.any():
            pull -= (step.T @ self._tones).reshape(pull.shape) * precisions[..., None]

    def fit_mixers_and_amplifiers(self, pull: Array, precisions: Array, fitted: Array, smooth: Array) -> Array:
        """IQ images, phase noise and compression. The change of phase is taken out of `pull`.

        Returns [antenna], the number of unknowns that the fit costs.
        """
        information = precisions * np.vecdot(fitted, fitted).real
        self._images.update(np.einsum("mtn,mtn->m", fitted, pull)[None], information.sum(axis=1))

        slopes, by_symbol = 2 * np.einsum("mtn,mtn->tn", fitted.conj(), pull).imag, 2 * information.sum(axis=0)
        by_cosine = np.outer(by_symbol, (self._cosines**2).mean(axis=1)).ravel()
        turn = self._turn(
            self._phases.update(slopes.sum(axis=1)[None], by_symbol),
            self._wander.update((slopes @ self._cosines.T).reshape(1, -1), by_cosine),
        )
        if turn.any():
            pull -= fitted * (1j * turn) * precisions[..., None]

        channel = self.with_ripple(smooth)
        at_users = (channel.conj().transpose(2, 0, 1) @ self.sensing.spectra(pull).transpose(2, 0, 1)).transpose(
            1, 2, 0
        )
        weights = precisions.T @ power(channel)
        self._distortion.update(
            (self._products.conj() * at_users).sum(axis=(2, 3)), (power(self._products) * weights).sum(axis=(2, 3))
        )
        self.sensing = Sensing(
            self._nominal.pilots + np.einsum("jk,jktn->ktn", self._distortion.values, self._products),
            self._carrier * phasor(self._turn(self._phases.values, self._wander.values) / (2 * np.pi)),
        )
        real_unknowns = (self._phases.variances @ by_symbol + self._wander.variances @ by_cosine).item()
        return np.asarray(real_unknowns * information.sum(axis=1) / (by_symbol.sum() + 1e-30))

    def _turn(self, phases: Array, wander: Array) -> Array:
        """[symbol, sample], in radians."""
        return np.asarray(phases.T + wander.reshape(phases.size, -1) @ self._cosines)

    def fit_ripple(self, matched: Array, weights: Array, smooth: Array) -> Array:
        """The fine response of each transmitter, which all antennas share.

        `matched` is the pull after the pilots' matched filter, and `weights` its precision, both
        [user, antenna, subcarrier]. Returns [user, antenna], the number of unknowns that the fit costs.
        """
        information = weights * power(smooth)
        self.ripple.update((matched * smooth.conj()).sum(axis=1), information.sum(axis=1))
        return np.asarray((information * self.ripple.variances[:, None]).sum(axis=2))


def _distortion_products(pilots: Array) -> Array:
    """[product, user, symbol, subcarrier]: a mixer's image and an amplifier's odd orders, each free of the others."""
    users, symbols, size = pilots.shape
    wide = np.zeros((users, symbols, 2 * size), np.complex64)
    bins = np.rint(fft.fftfreq(size, 1 / size)).astype(int)
    wide[..., bins] = pilots
    sent = fft.ifft(wide)
    envelope = power(sent) / (power(sent).max(axis=(1, 2), keepdims=True) + 1e-30)
    products = fft.fft(np.stack([sent, sent.conj(), sent * envelope, sent * envelope**2]))[..., bins]
    columns = (products * pilots.any(axis=1, keepdims=True)).reshape(4, users, -1).transpose(1, 2, 0)
    directions, triangle = np.linalg.qr(columns)
    # Pilots of constant envelope, or real ones, have products that are only the pilots again.
    is_new = np.abs(np.diagonal(triangle, 0, 1, 2)) > 1e-3 * np.abs(triangle[:, :1, 0])
    scaled = directions * (is_new * np.abs(triangle[:, :1, 0]))[:, None]
    return np.ascontiguousarray(scaled[..., 1:].transpose(2, 0, 1).reshape(-1, users, symbols, size))
