import numpy as np
import pytest
from helpers import db, noise, power
from scipy import stats
from sounding_model import epa_channel, orthogonal_pilots, samples_through

import testbed
from testbed.models.onebit.estimators import run_estimator
from testbed.models.onebit.likelihood import evidence, intervals_of
from testbed.models.onebit.scoring import nmse
from testbed.models.onebit.settings import Context, Prior
from testbed.models.onebit.told import interval_derivatives
from testbed.radio.waveform.quantiser import DISTORTION_SHARES, Quantiser


def quantised(rng, bits, snr_db, antennas=16, gains=1):
    (channel, covariance), pilots = epa_channel(rng, antennas=antennas), orthogonal_pilots(rng)
    channel, deviation = channel * gains, 10 ** (-snr_db / 20)
    received = samples_through(channel, pilots) + deviation * noise(rng, antennas, 20, 64)
    quantiser = Quantiser.with_gain_control(bits, received)
    told = Context(Prior(covariance, deviation**2, deviation), thresholds=quantiser.thresholds)
    return quantiser(received), pilots, channel, told


@pytest.mark.parametrize("bits", [2, 3, 4])
def test_the_quantiser_has_maxs_error_at_any_level(bits, rng):
    samples = noise(rng, 2, 100_000) * [[1e-4], [30]]
    quantiser = Quantiser.with_gain_control(bits, samples)
    for before, after, thresholds in zip(samples, quantiser(samples), quantiser.thresholds, strict=True):
        levels = np.unique(after.real)
        assert (levels[1:] + levels[:-1]) / 2 == pytest.approx(thresholds, rel=1e-5)
        assert levels.size == 2**bits
        assert power(after - before) / power(before) == pytest.approx(DISTORTION_SHARES[bits], rel=0.03)


@pytest.mark.parametrize("mean", [-60, -9, -0.7, 0.1, 0.5, 4, 25])
@pytest.mark.parametrize(
    ("sample", "lower", "upper"), [(-2, -np.inf, -1), (0, -1, 0.3), (0.4, 0.3, 0.7), (1, 0.7, np.inf)]
)
def test_an_intervals_derivatives_give_the_moments_of_a_truncated_gaussian(mean, sample, lower, upper):
    true = stats.truncnorm(lower - mean, upper - mean)
    expected = true.mean(), 1 - true.var()
    assert interval_derivatives(np.array([mean - lower]), np.array([upper - mean])) == pytest.approx(expected, abs=1e-3)
    # A variance of 1 beside the noise's gives I and Q a deviation of 1 each.
    intervals = intervals_of(np.full((1, 1, 1), sample * (1 + 1j)), np.array([[-1, 0.3, 0.7]]))
    seen = evidence(intervals, np.full((1, 1, 1), mean * (1 + 1j)), np.ones(1))
    assert 2 * seen.slopes.real.item() == pytest.approx(np.clip(expected[0], -32, 32), abs=0.2 if mean < -32 else 2e-3)
    assert 2 * seen.curvatures.item() == pytest.approx(expected[1], abs=0.01)


@pytest.mark.parametrize(("bits", "snr_db", "trial_db"), [(2, 0, -21.3), (3, 10, -29.1), (4, 20, -36.7)])
def test_untold_ep_is_near_full_ep_and_knows_its_scale_and_error(bits, snr_db, trial_db, rng):
    samples, pilots, channel, told = quantised(rng, bits, snr_db)
    told_db = db(nmse(run_estimator("full-ep", samples, pilots, told), channel, scale=1))
    estimate, variance = testbed.estimate_channel(samples, pilots, thresholds=told.thresholds, return_variance=True)
    assert told_db == pytest.approx(trial_db, abs=1.2)
    assert db(nmse(estimate, channel, scale=1)) < told_db + 0.75
    assert db(variance.mean() / power(estimate - channel)) == pytest.approx(0, abs=2)


def test_two_bits_show_the_gains_that_signs_hide_at_high_snr(rng):
    samples, pilots, channel, told = quantised(rng, 2, 40, gains=np.geomspace(0.1, 2, 16)[:, None])
    assert db(nmse(testbed.estimate_channel(samples, pilots, thresholds=told.thresholds), channel)) < -28


@pytest.mark.parametrize("method", ["ep", "full-ep", "near-ml", "gamp", "blmmse", "bussgang-ls"])
def test_every_method_uses_few_bits_also_without_being_given_thresholds(method, rng):
    samples, pilots, channel, told = quantised(rng, 3, 10, antennas=4)
    given = testbed.estimate_channel(samples, pilots, method, thresholds=told.thresholds)
    found = testbed.estimate_channel(samples, pilots, method)
    from_signs = testbed.estimate_channel(samples, pilots, method, thresholds=[0])
    assert db(nmse(given, channel)) < db(nmse(from_signs, channel)) - 4
    assert db(nmse(found, channel)) == pytest.approx(db(nmse(given, channel)), abs=0.1)
    assert db(power(given) / power(channel)) == pytest.approx(0, abs=0.7)


def test_a_converters_integers_with_one_row_of_thresholds_and_a_stuck_antenna(rng):
    (channel, _), pilots = epa_channel(rng), orthogonal_pilots(rng)
    received = samples_through(channel, pilots) + 0.3 * noise(rng, 16, 20, 64)
    integers = np.rint(received.real).clip(-4, 3) + 1j * np.rint(received.imag).clip(-4, 3)
    integers[0] = channel[:, 0] = 0
    assert db(nmse(testbed.estimate_channel(integers, pilots, thresholds=np.arange(-3.5, 3)), channel, scale=1)) < -26


@pytest.mark.parametrize("thresholds", [[], [1, 0], [0, np.nan], [1j], np.zeros((3, 1)), "0", [[[0]]], [-900, 900]])
def test_wrong_thresholds_are_refused(thresholds, rng):
    samples, pilots, *_ = quantised(rng, 2, 10, antennas=2)
    with pytest.raises(testbed.DataError, match="thresholds"):
        testbed.estimate_channel(samples, pilots, thresholds=thresholds)


def test_samples_at_full_resolution_are_not_cut_to_signs(rng):
    (channel, _), pilots = epa_channel(rng), orthogonal_pilots(rng)
    with pytest.raises(testbed.DataError, match="too many levels"):
        testbed.estimate_channel(samples_through(channel, pilots), pilots)
    assert nmse(testbed.estimate_channel(samples_through(channel, pilots), pilots, "bussgang-ls"), channel) < 1e-3
