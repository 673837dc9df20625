"""The yardstick for channel estimation: the classical receiver, told the channel behind the same synchroniser."""

from dataclasses import dataclass, replace

import numpy as np

from testbed.captures.schema import Array
from testbed.radio.waveform.detection import baseband
from testbed.radio.waveform.estimation import ChannelEstimate
from testbed.radio.waveform.motion import Motion
from testbed.radio.waveform.payload import payload_of
from testbed.radio.waveform.receiver import Reception
from testbed.radio.waveform.signals import mean_power, phasor, power

_ROUNDS = 3


@dataclass(frozen=True, eq=False)
class ToldReception(Reception):
    """There is nothing to refine."""

    def refined(self, means: Array, variances: Array) -> Reception:
        return self


def told(reception: Reception, noise_free: Array, doppler: float) -> Reception:
    """From the same capture [antenna, radio sample] without noise, and the largest Doppler shift in cycles a sample.

    The channel is what arrived over what was sent, as a common phase for each symbol and a polynomial in time for each
    subcarrier. So distortion, and leakage between subcarriers, are not part of it, and stay as errors.
    """
    found, plan, sent = reception.found, reception.timing.plan, reception.known.copy()
    sent[:, plan.is_data] = payload_of(found.request).symbols[found.indices]
    values = replace(found, samples=baseband(noise_free, plan.frame)).values() * reception.estimator.drift.conj()
    looks, weights = values * sent[:, None].conj(), power(sent)[:, None]

    count = min(2 + int(np.ceil(2 * np.pi * doppler * plan.frame.radio_length)), plan.windows.size // 2)
    terms = np.polynomial.legendre.legvander(2 * plan.windows / plan.windows[-1] - 1, count - 1).astype(np.float32)
    inverses = np.linalg.inv((terms.T * weights.swapaxes(2, 3)[..., None, :]) @ terms)
    steps = np.angle(np.vecdot(looks[:, :, :-1], looks[:, :, 1:]).sum(axis=1))
    # A moving channel is smoothest as it is. One that stands still may hide behind any amount of phase noise.
    phases = np.pad(steps.cumsum(axis=1), [(0, 0), (1, 0)]) * (not doppler)
    for _ in range(_ROUNDS):
        steady = looks * phasor(-phases / (2 * np.pi))[:, None, :, None]
        responses = terms @ (inverses @ (steady.swapaxes(2, 3) @ terms)[..., None])[..., 0].swapaxes(2, 3)
        phases = np.angle(np.vecdot(responses, looks).sum(axis=1))

    left = values - responses * sent[:, None] * phasor(phases / (2 * np.pi))[:, None, :, None]
    motion = Motion(responses, np.zeros(responses.shape, np.float32), doppler * plan.frame.oversampling)
    estimate = ChannelEstimate(responses[:, :, 0], phases, mean_power(left) / (1 - count / plan.windows.size), motion)
    return ToldReception(found, reception.known, reception.estimator, estimate)
