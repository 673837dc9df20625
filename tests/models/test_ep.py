import numpy as np
import pytest
from helpers import db, noise, power
from scipy import special
from sounding_model import epa_channel, noisy_signs, orthogonal_pilots, phases, samples_through, signs_through

import testbed
from testbed.models.onebit.estimators import run_estimator
from testbed.models.onebit.scoring import antenna_errors, nmse
from testbed.models.onebit.settings import Context, Prior
from testbed.models.onebit.told import cramer_rao_bound


def error_db(signs, pilots, channel, **options):
    return db(nmse(testbed.estimate_channel(signs, pilots, **options), channel))


def told_db(signs, pilots, channel, covariance, snr_db):
    return db(nmse(run_estimator("full-ep", signs, pilots, Context(Prior(covariance, 10 ** (-snr_db / 10)))), channel))


def test_full_ep_finds_the_posterior_mean_that_integration_gives(rng):
    pilots = phases(rng, 1, 3, 4)
    signs = signs_through(rng, np.full((1, 1, 4), 0.8 - 0.5j), pilots, 6)
    grid = (np.linspace(-4, 4, 201)[:, None] + 1j * np.linspace(-4, 4, 201)).ravel()
    means = grid[:, None] * np.fft.ifft(pilots[0], norm="ortho").ravel() * 10**0.3
    fit = special.log_ndtr(2**0.5 * means.view(float) * np.sign(signs.view(np.float32).ravel())).sum(axis=1)
    exact = special.softmax(fit - np.abs(grid) ** 2) @ grid
    estimate = run_estimator("full-ep", signs, pilots, Context(Prior(np.ones((4, 4)), 10**-0.6)))
    assert estimate[0, 0, 0] / 10**0.3 == pytest.approx(exact, abs=0.04)


def test_the_bound_is_that_of_a_linear_model_with_2_over_pi_at_low_snr(rng):
    bound = cramer_rao_bound(orthogonal_pilots(rng, 1), Prior(np.ones((64, 64)), 1000.0))
    assert bound == pytest.approx(1 / (1 + 2 / np.pi * 1280 / 1000), rel=0.01)


@pytest.mark.parametrize(("rate", "snr_db"), [(20e6, -10), (20e6, 10), (0.96e6, 0), (0.96e6, 15)])
def test_untold_it_is_near_full_ep_and_above_the_bound(rate, snr_db, rng):
    (channel, covariance), pilots = epa_channel(rng, antennas=32, rate=rate), orthogonal_pilots(rng)
    signs = signs_through(rng, channel, pilots, snr_db)
    bound = db(cramer_rao_bound(pilots, Prior(covariance, 10 ** (-snr_db / 10))))
    assert bound - 0.7 < error_db(signs, pilots, channel) < told_db(signs, pilots, channel, covariance, snr_db) + 1


@pytest.mark.parametrize("snr_db", [-5, 5])
def test_it_learns_the_noise_level_and_states_its_error(snr_db, rng):
    (channel, _), pilots = epa_channel(rng, antennas=48), orthogonal_pilots(rng)
    estimate, variance = testbed.estimate_channel(
        signs_through(rng, channel, pilots, snr_db), pilots, return_variance=True
    )
    in_noise_units = channel * 10 ** (snr_db / 20)
    assert db(power(estimate) / power(in_noise_units)) == pytest.approx(0, abs=0.5)
    assert db(variance.mean() / power(estimate - in_noise_units)) == pytest.approx(0, abs=1)


def test_it_keeps_gains_that_differ_by_20_db(rng):
    channel, pilots = epa_channel(rng)[0] * np.geomspace(0.2, 2, 16)[:, None], orthogonal_pilots(rng)
    signs = signs_through(rng, channel, pilots, 0)
    assert error_db(signs, pilots, channel) < -17 < -11 < error_db(signs, pilots, channel, method="blmmse")


@pytest.mark.parametrize(("weakest", "snr_db", "expected_db"), [(1, 30, -32), (1, 50, -32), (0.2, 10, -22)])
def test_antennas_in_line_of_sight_count_as_alike_unless_the_signs_say_otherwise(weakest, snr_db, expected_db, rng):
    channel = phases(rng, 4, 16, 1) * np.geomspace(weakest, 1, 16)[:, None] * np.ones(64)
    pilots = orthogonal_pilots(rng)
    assert error_db(signs_through(rng, channel, pilots, snr_db), pilots, channel) < expected_db


def pilots_of(kind, rng):
    users = np.arange(4)[:, None, None]
    return {
        "random": phases(rng, 4, 20, 64),
        "fewer symbols than users": phases(rng, 4, 2, 64),
        "in turn": phases(rng, 4, 20, 64) * (np.arange(20)[:, None] % 4 == users),
        "in turn, with silences": phases(rng, 4, 20, 64) * (np.arange(20)[:, None] % 5 == users),
        "interleaved": phases(rng, 4, 20, 64) * (np.arange(64) % 4 == users),
        "half the band": orthogonal_pilots(rng) * (np.abs(np.fft.fftfreq(64)) < 0.25),
        "gaussian": noise(rng, 4, 20, 64),
        "real": np.sign(rng.normal(size=(4, 20, 64))).astype(np.complex64),
        "repeated": np.tile(orthogonal_pilots(rng, 4, 4), (1, 5, 1)),
        "unequal": phases(rng, 4, 20, 64) * (np.arange(20)[:, None] % 4 == users) * 0.4 ** (users - 1),
    }[kind].astype(np.complex64)


@pytest.mark.parametrize(
    "kind",
    [
        "random",
        "fewer symbols than users",
        "in turn",
        "in turn, with silences",
        "interleaved",
        "half the band",
        "gaussian",
        "real",
        "repeated",
        "unequal",
    ],
)
def test_any_pilots_do(kind, rng):
    (channel, covariance), pilots = epa_channel(rng), pilots_of(kind, rng)
    signs, channel = signs_through(rng, channel, pilots, 5), channel * pilots.any(axis=(0, 1))
    assert error_db(signs, pilots, channel) < told_db(signs, pilots, channel, covariance, 5) + 1.5


@pytest.mark.parametrize("output", ["noise", "zero", "stuck"])
def test_a_dead_antenna_gets_no_channel_and_harms_no_other(output, rng):
    (channel, _), pilots = epa_channel(rng), orthogonal_pilots(rng)
    signs = signs_through(rng, channel, pilots, 15)
    without = error_db(signs[1:], pilots, channel[:, 1:])
    signs[0] = {"noise": noisy_signs(rng, 0 * signs[0], 0), "zero": 0, "stuck": 1 + 1j}[output]
    estimate = testbed.estimate_channel(signs, pilots)
    assert db(power(estimate[:, 0]) / power(estimate) + 1e-9) < -30
    assert db(nmse(estimate[:, 1:], channel[:, 1:])) < without + 0.5


def test_users_may_each_have_their_own_delay_and_one_may_be_silent(rng):
    (channel, _), pilots = epa_channel(rng), orthogonal_pilots(rng)
    channel[3] = pilots[3] = 0
    late = channel * np.exp(-2j * np.pi * np.fft.fftfreq(64) * np.array([-6, 0.4, 11, 0])[:, None, None])
    together, apart = (error_db(signs_through(rng, each, pilots, 5), pilots, each) for each in (channel, late))
    assert apart < together + 1.5 < -18


def test_dc_and_carrier_offset_in_front_of_the_converter_cost_little(rng):
    (channel, _), pilots = epa_channel(rng), orthogonal_pilots(rng)
    clean = samples_through(channel, pilots)
    carrier = np.exp(2j * np.pi * 0.031 * (80 * np.arange(20)[:, None] + np.arange(64)))
    signs = noisy_signs(rng, clean * carrier + 0.7 * noise(rng, 16, 1, 1), 5)
    assert error_db(signs, pilots, channel, carrier=carrier) < error_db(noisy_signs(rng, clean, 5), pilots, channel) + 1


@pytest.mark.parametrize(
    ("users", "antennas", "symbols", "size"), [(1, 1, 1, 1), (1, 1, 1, 64), (3, 1, 2, 5), (2, 2, 8, 256)]
)
@pytest.mark.parametrize("snr_db", [-10, 10, 200])
def test_every_size_and_noise_level_gives_a_finite_answer(users, antennas, symbols, size, snr_db, rng):
    channel, pilots = epa_channel(rng, users, antennas, size)[0], phases(rng, users, symbols, size)
    estimate, variance = testbed.estimate_channel(
        signs_through(rng, channel, pilots, snr_db), pilots, return_variance=True
    )
    assert np.isfinite(estimate).all()
    assert ((variance >= 0) & (variance < np.inf)).all()
    assert size < 64 or snr_db < 0 or db(nmse(estimate, channel)) < -7


def test_a_channel_without_structure_is_estimated_no_worse_than_by_least_squares(rng):
    channel, pilots = noise(rng, 2, 4, 64), orthogonal_pilots(rng, 2)
    signs = signs_through(rng, channel, pilots, 5)
    assert error_db(signs, pilots, channel) < error_db(signs, pilots, channel, method="bussgang-ls")


def test_a_measured_array(data, rng):
    responses = np.load(data / "mimo_channels/kuleuven_static_ula16.npz")["H"][:, 0, :, 18:82]
    channel, pilots = np.fft.ifftshift(responses, axes=-1) / power(responses) ** 0.5, orthogonal_pilots(rng, 3)
    errors, powers = antenna_errors(testbed.estimate_channel(signs_through(rng, channel, pilots, 10), pilots), channel)
    assert db(errors.sum() / powers.sum()) < -22
    assert db(errors / powers).max() < -16
