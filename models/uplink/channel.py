"""The channel and the noise in front of the converters, from one frame's own pilots."""

from dataclasses import dataclass, replace

import numpy as np

from testbed.captures.schema import Array
from testbed.models.onebit.ep import channel_and_noise
from testbed.models.onebit.estimators import run_estimator
from testbed.models.onebit.profile import DelayProfile, likely_delays
from testbed.models.onebit.settings import Context
from testbed.models.uplink.observation import Observation
from testbed.radio.waveform.numerology import Numerology
from testbed.radio.waveform.signals import mean_power, power

DEFAULT_ESTIMATOR = "ep"
# With these, `ep` takes half its usual time, and the detectors lose nothing that shows.
_EP_ROUNDS, _PATHS = 6, 64
_EM_ITERATIONS = 8
# An estimate that fits its own pilots too well would claim that there is no noise in front of coarse converters.
_LEAST_NOISE_OVER_DISTORTION = 0.15


@dataclass(frozen=True)
class ChannelState:
    """In the unit of few-bit samples. For signs, each antenna has a unit of its own."""

    response: Array
    """[user, antenna, used subcarrier]"""
    noise: Array
    """[antenna], with what the response's error adds to it."""


class DelaySmoother:
    """LMMSE across subcarriers, with a delay profile that it learns from the views that it is given.

    Views are [user, antenna, used subcarrier], and `errors` [antenna] is the power of their white errors.
    """

    def __init__(self, plan: Numerology, views: Array, errors: Array) -> None:
        self._plan = plan
        overlaps = plan.spread(np.ones(plan.used.size))[:, None, None] * np.eye(len(views))
        self._profile = DelayProfile(likely_delays(self._whitened(views, errors), overlaps, _PATHS), overlaps)
        self._iterations = _EM_ITERATIONS

    def _whitened(self, views: Array, errors: Array) -> Array:
        return self._plan.spread(views / np.sqrt(errors)[:, None])

    def __call__(self, views: Array, errors: Array) -> Array:
        coordinates = self._profile.analyse(self._whitened(views, errors))
        gains = np.maximum(power(views).mean(axis=(0, 2)) / errors - 1, 0.01)
        precisions = np.ones(coordinates.shape[:2])
        for _ in range(self._iterations):
            self._profile.learn(coordinates, precisions, gains)
        self._iterations = 1
        denoised = self._profile.denoise(coordinates, precisions, gains)
        smooth = self._profile.synthesise(denoised.coordinates)[..., self._plan.used] * np.sqrt(errors)[:, None]
        return np.asarray(smooth, np.complex64)


def estimate(seen: Observation, method: str, context: Context) -> ChannelState:
    """With any estimator of `onebit`. At full resolution the default is LMMSE, which is what EP comes to there."""
    plan, chosen = seen.plan, seen.plan.pilot_symbols
    if method == DEFAULT_ESTIMATOR and not seen.distortion_share:
        return _at_full_resolution(seen)
    unit = np.float32(np.sqrt(mean_power(seen.windows[:, chosen])))
    samples, pilots = seen.windows[:, chosen] / unit, plan.spread(seen.known[:, chosen] * seen.timing[chosen])
    thresholds = seen.thresholds / unit if seen.thresholds.shape[1] > 1 else None
    context = replace(context, carrier=seen.carrier[chosen], thresholds=thresholds)
    if method != DEFAULT_ESTIMATOR:
        return _calibrated(seen, run_estimator(method, samples, pilots, context)[..., plan.used])
    mean, variance, noise = channel_and_noise(samples, pilots, context, _EP_ROUNDS, _PATHS)
    error = variance[..., plan.used].sum(axis=(0, 2)) / plan.frame.fft_size
    return ChannelState(mean[..., plan.used] * unit, (noise + error) * unit**2)


def _expected(response: Array, sent: Array) -> Array:
    """[antenna, symbol, subcarrier] from [user, symbol, subcarrier]."""
    return np.asarray((sent.T @ response.transpose(2, 0, 1)).T)


def _misfit(seen: Observation, response: Array) -> Array:
    """[antenna]: the power that a linear channel leaves unexplained at the known places among the data."""
    places = (slice(None), seen.plan.data_symbols, seen.plan.pilots)
    left = seen.values[places] - _expected(response[..., seen.plan.pilots], seen.known[places])
    return np.asarray(power(left).mean(axis=(1, 2)) + 1e-20)


def _at_full_resolution(seen: Observation) -> ChannelState:
    values, pilots = seen.values[:, seen.plan.pilot_symbols], seen.known[:, seen.plan.pilot_symbols]
    users, count, _ = pilots.shape
    views = (pilots.conj().transpose(2, 0, 1) @ values.T).transpose(1, 2, 0) / count
    errors = _misfit(seen, views) / (count + users)
    response = DelaySmoother(seen.plan, views, errors)(views, errors)
    return ChannelState(response, _misfit(seen, response))


def _calibrated(seen: Observation, response: Array) -> ChannelState:
    """Give an estimate of unknown scale each antenna's own, and a noise level, by Bussgang's model."""
    plan, share = seen.plan, seen.distortion_share
    values, expected = seen.values[:, plan.pilot_symbols], _expected(response, seen.known[:, plan.pilot_symbols])
    factors = (expected.conj() * values).real.sum(axis=(1, 2)) / (power(expected).sum(axis=(1, 2)) + 1e-30)
    linear, distortion = response * factors[:, None], share * power(seen.windows).mean(axis=(1, 2))
    noise = np.maximum(_misfit(seen, linear) - distortion, _LEAST_NOISE_OVER_DISTORTION * distortion)
    return ChannelState(linear / (1 - share), noise / (1 - share) ** 2)
