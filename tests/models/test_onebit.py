import numpy as np
import pytest
from helpers import db, noise

import testbed
from testbed.models.onebit.estimators import ESTIMATORS, nmse, run_estimator
from testbed.models.onebit.settings import Context, Prior

DELAYS = np.array([0, 30, 70, 90, 110, 190, 410]) * 1e-9 * 20e6
POWERS = 10 ** (np.array([0, -1, -2, -3, -8, -17.2, -20.8]) / 10)
PATHS = np.exp(-2j * np.pi * np.outer(np.fft.fftfreq(64), DELAYS)) * np.sqrt(POWERS / POWERS.sum())


def sounding(rng, snr_db, users=4, antennas=16, symbols=20):
    """The paper's model, written out apart from the simulator."""
    channel = noise(rng, users, antennas, 7) @ PATHS.T
    pilots = np.fft.fft(np.eye(symbols))[:users, :, None] * np.exp(2j * np.pi * rng.random((symbols, 64)))
    pilots = pilots * np.exp(2j * np.pi * rng.random((users, 1, 64)))
    received = np.fft.ifft(np.einsum("kmn,ktn->mtn", channel, pilots), norm="ortho")
    received += 10 ** (-snr_db / 20) * noise(rng, *received.shape)
    return (np.sign(received.real) + 1j * np.sign(received.imag)) / np.sqrt(2), pilots, channel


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
            run_estimator("blmmse", signs, pilots, Context(Prior(PATHS @ PATHS.conj().T, 10 ** (-snr_db / 10)))),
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
    received = np.fft.ifft(np.einsum("kmn,ktn->mtn", channel, pilots), norm="ortho") + 0.5 * noise(
        rng, antennas, 20, 64
    )
    estimate = testbed.estimate_channel(np.sign(received.real) + 1j * np.sign(received.imag), pilots, method)
    assert estimate.shape == channel.shape
    assert db(nmse(estimate, channel)) < -8


def test_nmse_forgives_one_real_scale_and_nothing_else(rng):
    channel = noise(rng, 2, 2, 64)
    assert nmse(7 * channel, channel) < 1e-12
    assert nmse(1j * channel, channel) == pytest.approx(1)
    assert nmse(channel * [[1], [2]], channel) > 0.05


def test_wrong_input_is_refused(rng):
    signs, pilots, _ = sounding(rng, 0, 1, 1)
    with pytest.raises(testbed.DataError, match="remove the prefix"):
        testbed.estimate_channel(np.tile(signs, 2), pilots)
    with pytest.raises(testbed.ConfigError, match="Did you mean 'blmmse'"):
        testbed.estimate_channel(signs, pilots, "blmse")
