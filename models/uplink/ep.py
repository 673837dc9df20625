"""Detection by expectation propagation (EP) on the exact likelihood of the converters' output.

Gaussian messages pass between three factors: the intervals in which the samples lay, the linear channel on each
subcarrier, and the constellation. Those of the samples have one variance for each antenna and symbol, so a round costs
two FFTs and two small solves for each place, and time and memory grow linearly with the antennas.
"""

import numpy as np
from scipy import fft

from testbed.captures.schema import Array
from testbed.models.decoding.demapping import gaussian_log_likelihoods
from testbed.models.onebit.likelihood import evidence, intervals_of
from testbed.models.uplink.channel import DelaySmoother
from testbed.models.uplink.grid import UplinkGrid
from testbed.radio.waveform.signals import power
from testbed.radio.waveform.uplink_symbols import UplinkNumerology

_DAMPING = 0.9
# No symbol is more certain than this, relative to what the channel says of it, or single precision would lose that.
_MOST_CERTAIN = 1e3
_LONGEST_STEP = 0.3
# Detection has settled when a round changes the symbols' error power by less than this share.
_SETTLED, _MOST_ROUNDS = 0.02, 16


def _inverse(matrices: Array) -> Array:
    """Of positive definite [row, column, ...], in place (Gauss and Jordan). LAPACK is slow on so many so small."""
    for pivot in range(len(matrices)):
        scale, column = 1 / matrices[pivot, pivot].real, matrices[:, pivot].copy()
        column[pivot], matrices[:, pivot] = 0, 0
        matrices[pivot, pivot] = 1
        matrices[pivot] *= scale
        matrices -= column[:, None] * matrices[pivot]
    return matrices


class Detection:
    """The messages of one frame, `grid[0]`, over some of its `symbols`."""

    def __init__(self, frame: UplinkGrid, plan: UplinkNumerology, points: Array, symbols: slice) -> None:
        self._plan, self._points, self._is_data = plan, points, frame.is_data[symbols]
        self._moments = np.stack([np.ones(points.size), points.real, points.imag, power(points)]).astype(np.float32)
        self._known, self._carrier, self._timing = (
            frame.known[:, symbols],
            frame.carrier[symbols],
            frame.timing[symbols],
        )
        self._windows, self._noise = np.ascontiguousarray(frame.windows[:, symbols]), frame.input_noise
        thresholds = frame.thresholds if frame.thresholds.shape[1] > 1 else None
        self._intervals = intervals_of(self._windows, thresholds) if frame.thresholds.size else None
        self._set_channel(frame.input_channel)
        self._smoother: DelaySmoother | None = None
        # The receivers' DC. Behind coarse converters, this is only a first guess.
        self._offsets = self._windows.mean(axis=(1, 2), keepdims=True)
        self._rounds = 0

        # From the constellation, [user, symbol, subcarrier]. A known symbol's variance is as good as zero.
        self._means, self._precisions = self._known, np.where(self._is_data, 1, 1e9).astype(np.float32)
        self._soft, self._soft_variances = self._known, np.zeros(self._known.shape, np.float32)
        # To the converters: what all other samples predict for each one.
        self._predicted = self._to_samples(self._through_channel(self._known))
        by_subcarrier = power(self._channel).sum(axis=0) / plan.frame.fft_size
        self._variances = by_subcarrier @ self._is_data.T.astype(np.float32)
        self._from_converters()

    def _set_channel(self, channel: Array) -> None:
        self._channel, self._by_subcarrier = channel, np.ascontiguousarray(channel.transpose(2, 0, 1))
        # [user, user, antenna, subcarrier], as real numbers for fast products.
        self._outer = np.ascontiguousarray(channel.conj()[:, None] * channel).view(np.float32)

    def _through_channel(self, symbols: Array) -> Array:
        """[user, symbol, subcarrier] to [antenna, symbol, subcarrier]."""
        return np.asarray((np.ascontiguousarray(symbols.T) @ self._by_subcarrier).T)

    def _to_samples(self, values: Array) -> Array:
        samples = fft.ifft(self._plan.spread(values * self._timing), norm="ortho", overwrite_x=True)
        return np.asarray(samples * self._carrier + self._offsets)

    def _from_converters(self) -> None:
        """A Gaussian view of the samples, `_observed` with the variances `_errors` [antenna, symbol]."""
        noise = self._noise[:, None]
        if self._intervals is None:
            self._observed, self._errors = self._windows, np.broadcast_to(noise, self._variances.shape)
        else:
            scales = self._noise**-0.5
            seen = evidence(self._intervals, self._predicted * scales[:, None, None], self._variances / noise, scales)
            totals = np.maximum(seen.curvatures / noise, 1e-3 / (self._variances + noise)).astype(np.float32) ** -1
            self._observed = self._predicted + seen.slopes * (totals * scales[:, None])[..., None]
            self._errors = np.maximum(totals - self._variances, noise)
            if self._rounds >= 2:
                # A Newton step on each antenna's noise, which so takes in whatever the model leaves out.
                steps = seen.scale_slopes / (np.abs(seen.scale_curvatures) + 1)
                self._noise = (self._noise * np.exp(-2 * steps.clip(-_LONGEST_STEP, _LONGEST_STEP))).astype(np.float32)
        spectra = fft.fft((self._observed - self._offsets) * self._carrier.conj(), norm="ortho", overwrite_x=True)
        self._values = spectra[..., self._plan.used] * self._timing.conj()
        weights = 1 / self._errors
        # [user, user, symbol, subcarrier] and [user, symbol, subcarrier]
        self._gram = (weights.T @ self._outer).view(np.complex64)
        weighted = np.ascontiguousarray((self._values * weights[..., None]).transpose(2, 0, 1))
        self._matched = np.ascontiguousarray((self._by_subcarrier.conj() @ weighted).transpose(1, 2, 0))
        self._to_constellation()

    def _solve(self) -> tuple[Array, Array]:
        """The linear posterior's covariance, and its mean less the constellation's."""
        matrices, users = self._gram.copy(), np.arange(len(self._gram))
        matrices[users, users] += self._precisions
        covariance, pull = _inverse(matrices), self._matched - (self._gram * self._means).sum(axis=1)
        return covariance, (covariance * pull).sum(axis=1)

    def _to_constellation(self) -> None:
        covariance, step = self._solve()
        # 1 - variance * precision, in a form in which nothing cancels.
        shares = np.maximum((covariance * self._gram.swapaxes(0, 1)).real.sum(axis=1), 1e-12)
        self._equalised = self._means + step / shares
        self._equalised_noise = np.maximum(np.einsum("kk...->k...", covariance).real / shares, 1e-9)

    @property
    def log_likelihoods(self) -> Array:
        """[user, symbol, subcarrier, label], without what the constellation or the decoder said of that symbol."""
        return np.asarray(gaussian_log_likelihoods(self._equalised, self._equalised_noise, self._points))

    def settle(self) -> None:
        """Rounds without the decoder, until they gain no more."""
        for _ in range(_MOST_ROUNDS):
            before = self._equalised_noise[:, self._is_data].mean()
            self.exchange()
            if abs(self._equalised_noise[:, self._is_data].mean() / before - 1) < _SETTLED:
                break

    def exchange(self, log_priors: Array | None = None, learns_channel: bool = False) -> None:
        """One round. `log_priors` has the axes of `log_likelihoods`."""
        self._from_constellation(self.log_likelihoods if log_priors is None else self.log_likelihoods + log_priors)
        if learns_channel:
            self._learn_channel()
        if self._intervals is not None:
            self._to_converters()
        self._rounds += 1
        self._from_converters()

    def _from_constellation(self, scores: Array) -> None:
        scores = scores.reshape(len(scores), -1, self._points.size).mT
        weights = np.exp(np.maximum(scores - scores.max(axis=1, keepdims=True), -40))
        total, real, imaginary, energy = (self._moments @ weights).swapaxes(0, 1).reshape(4, *self._known.shape)
        soft, noise = (real + 1j * imaginary) / total, self._equalised_noise
        variances = np.maximum(energy / total - power(soft), 0) * self._is_data
        self._soft, self._soft_variances = np.where(self._is_data, soft, self._known), variances
        # Averaged over each OFDM symbol, since single symbols would often ask for a negative precision.
        shares = (variances / noise).sum(axis=2, keepdims=True) / self._plan.data.size
        # A posterior that is wider than the prior allows keeps its mean, and gets the prior's variance.
        precisions = np.maximum((1 / np.maximum(shares, 1 / _MOST_CERTAIN) - 1) / noise, 1)
        means = soft + (soft - self._equalised) / (noise * precisions)
        damping = _DAMPING * self._is_data.astype(np.float32)
        self._means = self._means + damping * (means - self._means)
        self._precisions = 1 / ((1 - damping) / self._precisions + damping / precisions)

    def _to_converters(self) -> None:
        covariance, step = self._solve()
        fitted = self._to_samples(self._through_channel(self._means + step))
        misfit = fitted - self._observed
        self._offsets = self._offsets - misfit.mean(axis=(1, 2), keepdims=True)
        spreads = (self._outer @ covariance.view(np.float32).mT).sum(axis=(0, 1)) / self._plan.frame.fft_size
        # Each sample's own part in the fit is taken out again.
        odds = 1 / (1 - (spreads / self._errors).clip(0, 0.95)) - 1
        self._predicted += _DAMPING * (fitted + odds[..., None] * misfit - self._predicted)
        self._variances = self._variances + _DAMPING * (odds * self._errors - self._variances)

    def _learn_channel(self) -> None:
        """One step of expectation maximisation, with the soft symbols as further pilots."""
        weights = 1 / self._errors
        left = (self._values - self._through_channel(self._soft)) * weights[..., None]
        pull = (self._soft.conj().transpose(2, 0, 1) @ np.ascontiguousarray(left.T)).transpose(1, 2, 0)
        errors = 1 / weights.sum(axis=1)
        views = self._channel + (pull - self._channel * (weights @ self._soft_variances)) * errors[:, None]
        self._smoother = self._smoother or DelaySmoother(self._plan, views, errors)
        self._set_channel(self._smoother(views, errors))
