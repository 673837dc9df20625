import numpy as np
import pytest
from scipy import stats

from testbed.models.crossing import crossing
from testbed.models.statistics import count_of


def test_without_errors_the_interval_is_clopper_pearsons():
    expected = stats.binomtest(0, 2000).proportion_ci()
    assert count_of(np.zeros((10, 50)), 4).interval() == pytest.approx([expected.low, expected.high])


@pytest.mark.parametrize("burst", [1, 4])
def test_intervals_cover_the_true_rate_also_when_errors_come_in_bursts(burst, rng):
    intervals = np.array([count_of(burst * rng.binomial(4 // burst, 0.03, (10, 50)), 4).interval() for _ in range(400)])
    assert 0.93 < np.mean((intervals[:, 0] < 0.03) & (intervals[:, 1] > 0.03)) < 0.998


@pytest.mark.parametrize("captures", [2, 4, 16])
def test_intervals_cover_the_true_rate_with_few_captures_that_differ(captures, rng):
    rates = rng.normal(0.05, 0.008, (600, captures, 1))
    intervals = [count_of(rng.binomial(400, each, (captures, 64)), 400).interval() for each in rates]
    assert 0.93 < np.mean([low <= 0.05 <= high for low, high in intervals]) < 0.99


def test_a_crossing_is_interpolated_and_never_extrapolated():
    snr_db, blocks = np.array([6.0, 7.0]), np.array([10000, 10000])
    assert crossing(snr_db, np.array([1000, 10]), blocks) == pytest.approx(6.53, abs=0.03)
    assert np.isnan(crossing(snr_db, np.array([1000, 101]), blocks))
    assert np.isnan(crossing(snr_db, np.array([99, 10]), blocks))
    assert np.isnan(crossing(snr_db, np.array([20, 0]), np.array([20, 20])))


def test_a_long_stream_takes_little_room_and_its_trials_are_independent(rng):
    count = count_of(rng.binomial(4, 0.1, (20_000, 5)), 4)
    assert len(count.groups) < 700
    assert np.sum(count.groups, axis=0).tolist() == [count.errors, 400_000]
    assert count.effective_trials(burst=1) == pytest.approx(400_000, rel=0.05)


def test_without_errors_only_the_units_of_chance_count_as_trials():
    assert count_of(np.zeros((500, 4)), 4).effective_trials(burst=16) == pytest.approx(500)
