"""What `onebit` prints, held against the simulator's truth."""

import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, db, measure, noise
from sounding_model import epa_channel, noisy_signs, orthogonal_pilots, samples_through

import testbed
from testbed.experiments.runner import execute, prepare
from testbed.models.onebit import estimators
from testbed.models.onebit.scoring import mean_interval_db, nmse
from testbed.radio.waveform.numerology import numerology
from testbed.radio.waveform.sounding import receive_sounding
from testbed.report.onebit_figures import onebit_figures
from testbed.report.onebit_tables import onebit_tables

ONE_POINT = {"onebit": {"methods": ["ep", "bussgang-ls"], "draws": 1, "snr_db": [], "pilot_counts": []}}


@pytest.fixture(autouse=True)
def forget_registered_estimators():
    known = dict(estimators.ESTIMATORS)
    yield
    estimators.ESTIMATORS.clear()
    estimators.ESTIMATORS.update(known)


def onebit(settings, out="run", **inputs):
    """The results alone, since drawing the report takes longer than making them."""
    config = testbed.load_config(testbed.load_config(ONE_POINT), settings)
    return execute("onebit", prepare("onebit", config, inputs), inputs, Path(out))


def with_rounding_db(bits, level_dbfs=-22, users=2):
    """The SNR of a 30 dB link whose converter adds step^2 / 6."""
    signal = 10 ** (level_dbfs / 10) / users * 64 / 52
    return -db(1e-3 + 4.0 ** (1 - bits) / 6 / signal)


@pytest.mark.parametrize(
    ("preset", "sim", "expected_db"),
    [
        ("awgn", {}, 30),
        ("awgn", {"snr_db": -2}, -2),
        ("office", {}, 29.6),
        *(("awgn", {"converter_bits": bits}, with_rounding_db(bits)) for bits in (5, 6, 8, 9, 10)),
        *(("office", {"converter_bits": bits}, with_rounding_db(bits) - 0.3) for bits in (6, 8, 9)),
        ("office", {"level_dbfs": -60}, with_rounding_db(12, -60) - 0.3),
        ("awgn", {"interferer_db": -12}, 30),
        ("awgn", {"interferer_db": -5, "interferer_duty": 0.3}, 30),
        # The linear gain of Rapp's curve with p = 2, for Gaussian input 3 dB below saturation, is -1.4 dB.
        ("awgn", {"amplifier_saturation_db": 3}, 28.6),
        ("awgn", {"taps": [1] + [0] * 24 + [0.5]}, 30),
        ("awgn", {"taps": [1] + [0] * 69 + [0.3]}, 30),
        ("random-taps", {}, 29.8),
    ],
)
def test_the_snr_of_a_sounding_is_the_links(preset, sim, expected_db):
    request = testbed.Sounding(users=2, pilot_symbols=10)
    capture = measure(request, preset, {"radio.tx.channels": range(2), "radio.rx.channels": range(8)}, **sim)
    sounded = receive_sounding(capture.samples, request, 2.0 ** (1 - capture.settings.converter_bits))
    assert db(sounded.signal_power / sounded.noise_power) == pytest.approx(expected_db, abs=0.8)


@pytest.mark.parametrize(
    "settings",
    [
        {"sim.preset": "awgn"},
        {"sim.preset": "office"},
        {"sim.preset": "epa"},
        {"sim.preset": "epa", "sim.snr_db": -3},
        {"sim.preset": "pluto-pair", "sim.phase_noise_hz": 300},
        {"sim.preset": "awgn", "sim.taps": [1] + [0] * 13 + [0.5]},
        {"sim.preset": "epa", "sim.channel": "eva", "frame.fft_size": 128, "frame.prefix": 64},
    ],
)
def test_a_steady_channel_within_the_prefix_has_no_problem(settings):
    results = onebit(settings | {"radio.rx.channels": range(8), "onebit.methods": ["bussgang-ls"]})
    assert results["onebit"]["problems"] == {}
    assert results["nmse_db"]["bussgang-ls"] < -4


@pytest.mark.parametrize(
    "moving",
    [{"sim.preset": "random-taps"}, {"sim.channel": "eva", "sim.doppler_hz": 20, "sim.preset": "awgn"}],
)
def test_a_channel_that_lasts_a_frame_is_scored_like_one_at_rest(moving):
    results = onebit(moving | {"sim.snr_db": 20})
    assert list(results["onebit"]["problems"]) == ["channel moved"]
    assert results["onebit"]["in_one_frame"]
    assert results["onebit"]["snr_db"] == pytest.approx(20, abs=1)
    assert results["nmse_db"]["bussgang-ls"] == pytest.approx(-9, abs=1)
    assert results["nmse_db"]["ep"] < -15


@pytest.mark.long
@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"sim.preset": "epa", "sim.channel": "etu"}, "echoes outlast the prefix"),
        ({"sim.preset": "awgn", "sim.taps": [1] + [0] * 69 + [0.3]}, "echoes outlast the prefix"),
        ({"sim.preset": "awgn", "sim.channel": "eva", "sim.doppler_hz": 500}, "channel moved"),
        ({"sim.preset": "random-taps", "onebit.pilot_symbols": 28}, "channel moved"),
    ],
)
def test_a_channel_that_cannot_be_measured_is_named_and_gets_no_figure(settings, problem):
    results = onebit(settings)
    assert results["nmse_db"] == {"ep": None, "bussgang-ls": None}
    assert results["onebit"]["snr_db"] == pytest.approx(30, abs=1.5)
    assert [row[0] for row in onebit_tables(results)[0].rows] == [problem]
    assert not list(onebit_figures(results["onebit"]))


def test_training_symbols_give_no_uplink(rng):
    twice = np.tile(numerology(testbed.FrameFormat()).long_symbol, 3)[48:]
    received = noise(rng, 4, 2) @ np.kron(np.eye(2), twice) + 0.03 * noise(rng, 4, 2 * twice.size)
    np.savez("raw.npz", rx=received, lts_start=[16, 16 + twice.size])
    results = onebit({}, recording=Path("raw.npz"))
    assert results["nmse_db"]["ep"] < -5
    assert {row["ber_zf"] for row in results["onebit"]["points"] + results["onebit"]["yardsticks"]} == {None}
    assert [table.title for table in onebit_tables(results)] == ["One-bit channel estimation"]
    assert [name for name, *_ in onebit_figures(results["onebit"])] == ["nmse"]


@pytest.mark.parametrize(
    "settings", [{"sim.preset": "epa", "sim.snr_db": 10}, {"sim.dc_db": -10, "radio.retune": False}]
)
def test_a_users_copy_of_our_estimator_scores_like_ours(settings):
    testbed.register_estimator("two", lambda signs, pilots: testbed.estimate_channel(signs + 0, pilots))
    testbed.register_estimator("three", lambda s, p, carrier: testbed.estimate_channel(s, p, carrier=carrier))
    testbed.register_estimator("linear", lambda s, p: np.einsum("mtn,ktn->kmn", np.fft.fft(s), p.conj()))
    errors = onebit(settings | {"onebit.methods": ["two", "three", "linear", "ep", "bussgang-ls"]})["nmse_db"]
    assert (errors["two"], errors["three"]) == pytest.approx((errors["ep"], errors["ep"]), abs=0.02)
    assert errors["linear"] == pytest.approx(errors["bussgang-ls"], abs=0.02)


def test_signs_that_were_turned_back_lose_nothing(rng):
    (channel, _), pilots = epa_channel(rng), orthogonal_pilots(rng)
    carrier = np.exp(2j * np.pi * (0.031 * np.arange(64) + rng.random((20, 1))))
    signs = noisy_signs(rng, samples_through(channel, pilots) * carrier, 10)
    raw, turned = (
        testbed.estimate_channel(signs, pilots, carrier=carrier),
        testbed.estimate_channel(signs / carrier, pilots),
    )
    assert db(nmse(turned, channel)) < db(nmse(raw, channel)) + 0.1 < -19


def test_signs_less_their_mean_are_still_signs(rng):
    (channel, _), pilots = epa_channel(rng), orthogonal_pilots(rng)
    signs = noisy_signs(rng, samples_through(channel, pilots) + 0.2 * noise(rng, 16, 1, 1), 10)
    centred = signs - signs.mean(axis=(1, 2), keepdims=True)
    assert db(nmse(testbed.estimate_channel(centred, pilots), channel)) < -19


@pytest.mark.parametrize(("count", "scatter_db"), [(2, 0.5), (4, 0.5), (4, 3), (16, 3)])
def test_the_interval_holds_the_mean_of_errors_that_scatter_by_factors(count, scatter_db, rng):
    errors = 10 ** (rng.normal(-30, scatter_db, (4000, count)) / 10)
    mean_db = -30 + np.log(10) / 20 * scatter_db**2
    low, high = np.transpose([mean_interval_db(each) for each in errors])
    assert 0.945 < np.mean((low <= mean_db) & (mean_db <= high)) < 0.98
    assert np.mean(high < mean_db) < 0.032


@pytest.mark.long
def test_intervals_through_the_station_cover(monkeypatch):
    monkeypatch.setattr(sys, "path", [str(ROOT / "benchmarks"), *sys.path])
    from calibration_nmse import held_by_method

    small = {"radio.tx.channels": [0, 1], "radio.rx.channels": [0, 1], "onebit.pilot_symbols": 8}
    assert held_by_method("epa", 12, small).mean() >= 20 / 24


@pytest.mark.parametrize("array", [{"sim.preset": "epa"}, {"sim.preset": "pluto-pair", "sim.user_clocks_ppm": [0, 9]}])
def test_more_bits_give_every_estimator_and_the_uplink_more(array):
    testbed.register_estimator("two", lambda signs, pilots: testbed.estimate_channel(signs, pilots))
    testbed.register_estimator("all", testbed.estimate_channel)
    settings = array | {
        "sim.snr_db": 10,
        "onebit.methods": ["ep", "two", "all", "blmmse"],
        "radio.rx.channels": range(4),
    }
    one, three = (onebit(settings | {"onebit.bits": bits}, out=f"bits{bits}")["onebit"]["points"] for bits in (1, 3))
    assert [row["nmse_db"] for row in three[1:3]] == pytest.approx([three[0]["nmse_db"]] * 2, abs=0.02)
    assert three[0]["unscaled_db"] == pytest.approx(three[0]["nmse_db"], abs=0.5)
    for coarse, fine in zip(one, three, strict=True):
        assert fine["nmse_db"] < coarse["nmse_db"] - 3
        assert fine["evm_zf_db"] < coarse["evm_zf_db"] - 1
