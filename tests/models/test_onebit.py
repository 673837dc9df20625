import numpy as np
import pytest
from helpers import db, noise
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from sounding_model import epa_channel, orthogonal_pilots, signs_through

import testbed
from testbed.models.onebit.estimators import ESTIMATORS, run_estimator
from testbed.models.onebit.scoring import nmse, uplink
from testbed.models.onebit.settings import Context, NetworkSettings, Prior
from testbed.models.onebit.two_stage import stage_two


def sounding(rng, snr_db, users=4, antennas=16):
    channel, pilots = epa_channel(rng, users, antennas)[0], orthogonal_pilots(rng, users)
    return signs_through(rng, channel, pilots, snr_db), pilots, channel


def test_least_squares_has_the_error_that_bussgang_predicts(rng):
    signs, pilots, channel = sounding(rng, -10, antennas=64)
    gain_squared = 2 / np.pi / (4 + 10)
    error = (1 - 4 * gain_squared) / 20 / gain_squared
    assert db(nmse(testbed.estimate_channel(signs, pilots, "bussgang-ls"), channel)) == pytest.approx(
        db(error / (1 + error)), abs=0.3
    )


@pytest.mark.parametrize(("snr_db", "reference_db"), [(0, -15.9), (10, -15.2)])
def test_lmmse_meets_the_reference_figure_and_loses_little_untold(snr_db, reference_db, rng):
    signs, pilots, channel = sounding(rng, snr_db, antennas=64)
    told = db(
        nmse(
            run_estimator("blmmse", signs, pilots, Context(Prior(epa_channel(rng)[1], 10 ** (-snr_db / 10)))),
            channel,
        )
    )
    assert told == pytest.approx(reference_db, abs=1.2)
    assert db(nmse(testbed.estimate_channel(signs, pilots, "blmmse"), channel)) < told + 1


def test_stage_one_nears_least_squares_and_stage_two_gains_4_db(rng):
    signs, pilots, channel = sounding(rng, 0)
    errors = {
        method: db(nmse(testbed.estimate_channel(signs, pilots, method), channel))
        for method in ("bussgang-ls", "stage-one", "two-stage")
    }
    assert errors["stage-one"] == pytest.approx(errors["bussgang-ls"], abs=0.5)
    assert errors["two-stage"] < errors["bussgang-ls"] - 4


@pytest.mark.parametrize("method", list(ESTIMATORS))
@pytest.mark.parametrize(("users", "antennas"), [(1, 1), (2, 3)])
def test_every_method_handles_small_arrays_and_unused_subcarriers(method, users, antennas, rng):
    _, pilots, channel = sounding(rng, 0, users, antennas)
    pilots[..., 27:38] = channel[..., 27:38] = 0
    estimate = testbed.estimate_channel(signs_through(rng, channel, pilots, 6), pilots, method)
    assert estimate.shape == channel.shape
    assert db(nmse(estimate, channel)) < -8


@pytest.mark.parametrize("slices", [4, 40])
def test_soundings_in_one_batch_of_stage_two_leave_each_other_alone(slices, rng):
    settings = NetworkSettings(stage_two_steps=8, stage_two_slices=slices)
    kept, first, second = noise(rng, 3, 2, 2, 50)
    one, other = (
        stage_two(np.stack([neighbour, kept]), [Context(networks=settings, seed=each) for each in (seed, 0)])
        for neighbour, seed in ((first, 1), (100 * second, 2))
    )
    assert np.array_equal(one[1], other[1])
    assert nmse(one[0], other[0]) > 0.1


def test_nmse_forgives_one_real_scale_and_nothing_else(rng):
    channel = noise(rng, 2, 2, 64)
    assert nmse(7 * channel, channel) < 1e-12
    assert nmse(1j * channel, channel) == pytest.approx(1)
    assert nmse(channel * [[1], [2]], channel) > 0.05


@pytest.mark.parametrize("method", ["near-ml", "gamp"])
def test_the_papers_rivals_gain_on_least_squares_and_find_the_scale(method, rng):
    signs, pilots, channel = sounding(rng, 0)
    estimate = run_estimator(method, signs, pilots, Context(Prior(epa_channel(rng)[1], 1.0)))
    assert db(nmse(estimate, channel, scale=1)) < -12


@pytest.mark.parametrize("combiner", ["mrc", "zf"])
def test_one_users_uplink_has_the_error_rate_of_qpsk(combiner, rng):
    sent = 1j ** rng.integers(0, 4, (1, 400, 64))
    channel = np.full((1, 2, 64), 0.5**0.5) * [[1], [1j]]
    evm, wrong = uplink(channel, channel[0, :, None] * sent + 0.5 * noise(rng, 2, 400, 64), sent, combiner)
    assert evm == pytest.approx(1 / (1 + 4), rel=0.03)
    assert wrong.mean() / 128 == pytest.approx(special.ndtr(-2), rel=0.1)


def test_wrong_input_is_refused(rng):
    signs, pilots, _ = sounding(rng, 0, 1, 1)
    with pytest.raises(testbed.DataError, match="remove the prefix"):
        testbed.estimate_channel(np.tile(signs, 2), pilots)
    with pytest.raises(testbed.ConfigError, match="Did you mean 'blmmse'"):
        testbed.estimate_channel(signs, pilots, "blmse")
    with pytest.raises(testbed.ConfigError, match="no variance"):
        testbed.estimate_channel(signs, pilots, "gamp", return_variance=True)
    with pytest.raises(testbed.DataError, match="modulus 1"):
        testbed.estimate_channel(signs, pilots, carrier=2 * signs[0])


@given(
    method=st.sampled_from(list(ESTIMATORS)[:6]),
    shape=st.tuples(*(st.integers(1, most) for most in (4, 4, 6, 20))),
    snr_db=st.sampled_from([-20, 5, 80]),
    used_share=st.sampled_from([0.3, 1]),
    order=st.sampled_from("CF"),
    told=st.booleans(),
)
def test_every_method_gives_a_finite_estimate_of_any_flat_channel(method, shape, snr_db, used_share, order, told):
    (users, antennas, symbols, size), rng = shape, np.random.default_rng(shape)
    pilots = noise(rng, users, symbols, size) * (rng.random((users, 1, size)) < used_share)
    pilots[0, 0, 0] = 1
    signs = signs_through(rng, noise(rng, users, antennas, 1) * np.ones(size), pilots, snr_db)
    pilots = np.asarray(pilots, order=order)
    if told:
        estimate = run_estimator(method, signs, pilots, Context(Prior(np.ones((size, size)), 10 ** (-snr_db / 10))))
    else:
        estimate = testbed.estimate_channel(np.asarray(signs, order=order), pilots, method)
    assert np.isfinite(estimate).all()
