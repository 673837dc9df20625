"""A delay profile that is learned from noisy views of many links, and denoises them.

Each link is a sum of Gaussian paths on a fine grid of delays. Their powers are fitted by maximum likelihood
(sparse Bayesian learning). All work is done in the few orthonormal coordinates that those paths reach through
the pilots, where the noise is white. Users with orthogonal pilots form one block each; others share a block.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from testbed.captures.errors import ConfigError
from testbed.captures.schema import Array
from testbed.radio.waveform.delay_profiles import steering
from testbed.radio.waveform.signals import phasor, power

_FINEST_STEPS, _PEAK_STEPS = 8, 128
_MAX_BLOCK = 4096
_ROLL_OFF = 0.125
_DEAD = 1e-5
# Each user's profile leaves the shared one at this rate where its own links insist, and falls back at the other.
_PARTING, _RETURN = 0.7, 0.1


def likely_delays(matched: Array, overlaps: Array, paths: int = 256) -> Array:
    """A grid of about so many delays, in samples, around those at which the pilots' matched filter stands out.

    `matched` [user, antenna, subcarrier] is that of samples whose noise has a power of 1 at most.
    """
    users, antennas, size = matched.shape
    energies = np.diagonal(overlaps, 0, 1, 2).real.T
    # Pilots on every q-th subcarrier cannot tell delays size / q apart.
    comb = max(np.gcd.reduce(np.diff(np.flatnonzero(user))) for user in energies) or size
    span = size // comb
    whole = np.arange(span) - span // (2 if comb == 1 else 4)
    # The grid goes through the strongest delay, which then needs one path and has no sidelobes.
    subcarriers = fft.fftfreq(size, 1 / size)
    lags = fft.fft(power(fft.ifft(fft.fftshift(matched, axes=-1), 2 * size)).sum(axis=(0, 1)))
    peak = fft.irfft(lags[: size + 1], _PEAK_STEPS * size).argmax() / _PEAK_STEPS
    shift = peak - np.rint(peak)
    levels = power(fft.ifft(matched * phasor(subcarriers * shift / size))).sum(axis=(0, 1))[whole]
    floor = min(np.quantile(levels, 0.3), 1.25 * antennas * energies.sum() / size**2)
    chance = 4 / np.sqrt(users * antennas) + 4 / (users * antennas)
    stands_out = (levels > floor * (1 + chance)) | (levels == levels.max())
    kept = whole[ndimage.maximum_filter1d(stands_out, 3, mode="wrap")]
    steps = int(np.clip(paths // kept.size, 2, _FINEST_STEPS))
    return np.asarray((shift + kept[:, None] + (np.arange(steps) - steps // 2) / steps).ravel())


def _paths(delays: Array, used: Array) -> Array:
    """[subcarrier, path]. At the band's edges, a receiver's filter may let each path's alias through as well."""
    subcarriers = fft.fftfreq(used.size, 1 / used.size)
    sharp = steering(subcarriers, delays, used.size)
    aliased = np.sin(np.pi / 2 * np.clip((np.abs(subcarriers / used.size) - 0.5) / _ROLL_OFF + 0.5, 0, 1)) ** 2
    if aliased[used].max() < 0.1:
        return sharp
    aliases = steering(subcarriers - used.size * np.sign(subcarriers), delays, used.size)
    return np.hstack([sharp, sharp + aliased[:, None] * (aliases - sharp)])


@dataclass(frozen=True)
class Denoised:
    coordinates: Array
    """[block, antenna, coordinate]"""
    determined: Array
    """[block, antenna]: how many coordinates the views decide, rather than the prior."""
    energies: Array
    """[antenna]: the estimate's squared length, measured by the prior. It is expected to equal `determined`."""
    information: Array
    """[antenna]: Fisher information on the logarithm of the antenna's gain."""


class DelayProfile:
    def __init__(self, delays: Array, overlaps: Array) -> None:
        """`overlaps` [subcarrier, user, user] holds the pilots' inner products."""
        size, users, _ = overlaps.shape
        energies = np.diagonal(overlaps, 0, 1, 2).real
        used = np.asarray(energies.any(axis=1))
        self.paths = _paths(delays, used)
        count = self.paths.shape[1]
        seen = self.paths * used[:, None]
        if size < count:
            strengths, basis = np.linalg.eigh(seen @ seen.conj().T)
        else:
            strengths, mixtures = np.linalg.eigh(seen.conj().T @ seen)
            basis = seen @ mixtures / np.sqrt(np.abs(strengths) + 1e-30)
        self._basis = basis = basis[:, strengths > 1e-3 * strengths.max()]
        if (power(overlaps) * (1 - np.eye(users))).max() <= 1e-8 * energies.max() ** 2:
            gram = (basis.conj().T * energies.T[:, None]) @ basis
        elif users * basis.shape[1] > _MAX_BLOCK:
            raise ConfigError(f"Overlapping pilots may leave {_MAX_BLOCK} unknowns an antenna. Use orthogonal ones.")
        else:
            gram = np.block([[(basis.conj().T * pair) @ basis for pair in row] for row in overlaps.transpose(1, 2, 0)])
            gram = gram[None]
        strengths, vectors = np.linalg.eigh(gram)
        roots = np.sqrt(np.where(strengths > 1e-7 * strengths.max(), strengths, 0))[:, None]
        self._whitener = vectors / np.where(roots > 0, roots, np.inf)
        self.blocks, self._users = len(gram), users
        reach = (vectors * roots).conj().reshape(users, basis.shape[1], -1).swapaxes(1, 2) @ (basis.conj().T @ seen)
        # [block, path of each of the block's users, coordinate]
        self._atoms = reach.swapaxes(1, 2).reshape(self.blocks, -1, gram.shape[1])
        self._shared, self._own = np.full(count, 1 / count), np.zeros((users, count))
        self._levels = np.ones((users, 1))
        self._decompose()

    @property
    def powers(self) -> Array:
        """[user, path]"""
        return np.asarray(self._levels * self._shared * np.exp(self._own))

    @property
    def covariance(self) -> Array:
        """[subcarrier, subcarrier] of a link, averaged over the users."""
        return np.asarray((self.paths * self.powers.mean(axis=0)) @ self.paths.conj().T)

    def analyse(self, matched: Array) -> Array:
        """The pilots' matched filter [user, antenna, subcarrier] to [block, antenna, coordinate]."""
        parts = matched @ self._basis.conj().astype(matched.dtype)
        return np.asarray((parts if self.blocks > 1 else np.hstack(parts)[None]) @ self._whitener.conj())

    def synthesise(self, coordinates: Array) -> Array:
        """[user, antenna, subcarrier], right only on the subcarriers that carry pilots."""
        return np.asarray(self._by_user(coordinates @ self._whitener.swapaxes(1, 2)) @ self._basis.T, np.complex64)

    def denoise(self, views: Array, precisions: Array, gains: Array) -> Denoised:
        """`views` is [block, antenna, coordinate], `precisions` [block, antenna] and `gains` [antenna]."""
        weights, solved = self._solve(views, precisions, gains)
        strengths = self._strengths[:, None] * gains[:, None]
        shares = strengths * weights
        return Denoised(
            (solved * strengths) @ self._directions.swapaxes(1, 2),
            shares.sum(axis=2),
            (power(solved) * strengths).sum(axis=(0, 2)),
            (shares**2).sum(axis=(0, 2)),
        )

    def learn(self, views: Array, precisions: Array, gains: Array) -> None:
        """One step towards the likeliest powers."""
        weights, solved = self._solve(views, precisions, gains)
        scatter = (solved.swapaxes(1, 2) * gains) @ solved.conj()
        conjugates = self._turned.conj()
        seen = np.vecdot(conjugates, conjugates @ scatter).real.reshape(self._own.shape) + 1e-30
        expected = (power(conjugates) @ (gains @ weights)[..., None]).reshape(self._own.shape) + 1e-30
        powers = self.powers
        seen, expected = seen * powers, expected * powers
        by_user = (seen.sum(axis=1) / expected.sum(axis=1))[:, None]
        seen /= by_user
        pooled = seen.sum(axis=0) / expected.sum(axis=0)
        self._levels = np.maximum(self._levels * by_user, 1e-12)
        self._shared = np.maximum(self._shared * pooled, 1e-7 * self._shared.max())
        apart, chance = np.log(seen / expected / pooled + 1e-9), 1.5 / np.sqrt(gains.size)
        self._own = (1 - _RETURN) * self._own + _PARTING * (apart - np.clip(apart, -chance, chance))
        # Much of the grid is soon empty, and would only cost time.
        alive = (self.powers > _DEAD * self.powers.max(axis=1, keepdims=True)).any(axis=0)
        self.paths, self._shared, self._own = self.paths[:, alive], self._shared[alive], self._own[:, alive]
        self._atoms = self._atoms[:, np.tile(alive, self._users // self.blocks)]
        self._decompose()

    def posterior(self, views: Array, precisions: Array, gains: Array) -> tuple[Array, Array]:
        """Mean and variance [user, antenna, subcarrier], also where no pilot is."""
        weights, solved = self._solve(views, precisions, gains)
        turned, gains = self._turned.reshape(*self._own.shape, -1), gains[:, None]
        covariances = (turned.conj() * self.powers[..., None]).swapaxes(1, 2) @ self.paths.T
        left = self.powers.sum(axis=1)[:, None, None] - (weights * gains) @ power(covariances)
        return (solved * gains) @ covariances, np.maximum(left, 0) * gains

    def _solve(self, views: Array, precisions: Array, gains: Array) -> tuple[Array, Array]:
        """The inverse of each view's covariance along the profile's directions, and its product with the view."""
        weights = 1 / (gains[:, None] * self._strengths[:, None] + 1 / precisions[..., None])
        return weights, weights * (views @ self._directions.conj())

    def _decompose(self) -> None:
        weighted = self._atoms.swapaxes(1, 2) * self.powers.reshape(self.blocks, 1, -1)
        strengths, self._directions = np.linalg.eigh(weighted @ self._atoms.conj())
        self._strengths, self._turned = np.maximum(strengths, 0), self._atoms @ self._directions.conj()

    def _by_user(self, parts: Array) -> Array:
        return parts if self.blocks > 1 else parts.reshape(parts.shape[1], self._users, -1).swapaxes(0, 1)
