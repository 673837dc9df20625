"""Printed figures against the simulator's truth, on each preset and with unusual settings."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, TINY, db, frames, measure, quadrature_bmi

import testbed
from testbed.experiments.bench import with_noise
from testbed.experiments.checking import check
from testbed.experiments.runner import execute, prepare
from testbed.models.threshold import qam_bmi, threshold_snr_db
from testbed.models.transceiver.modulator import Modulator
from testbed.monitor import live
from testbed.radio.waveform.levels import levels_of, levels_without_frames
from testbed.radio.waveform.receiver import receive
from testbed.report.tables import run_tables

AWGN = {"sim.preset": "awgn"}
QUICK = {"compare.setups": ["qam-csi"], "autoencoder.idd": False, "autoencoder.refine": False}
# Es over the mean power of a frame: 52 of 64 subcarriers are used.
CROWDING_DB = db(64 / 52)


def run(experiment, settings):
    """Without the report, which takes longer than these runs."""
    return execute(experiment, prepare(experiment, testbed.load_config(settings), {}), {}, None)


def rapp_gain_db(saturation_db):
    """Bussgang's: the power gain of the part of a Gaussian signal that a Rapp amplifier with p = 2 passes linearly."""
    powers, weights = np.polynomial.laguerre.laggauss(60)
    return 2 * db(weights @ (powers / (1 + (powers / 10 ** (saturation_db / 10)) ** 2) ** 0.25))


def rounded_snr_db(level_dbfs, bits, snr_db=30):
    return -db(10 ** (-snr_db / 10) + 4.0 ** (1 - bits) / 6 / 10 ** ((level_dbfs + CROWDING_DB) / 10))


LINKS = [
    (AWGN, 30, []),
    ({"sim.preset": "pluto-pair"}, 30 + rapp_gain_db(8), []),
    ({"sim.preset": "office"}, 30 + rapp_gain_db(8), []),
    (AWGN | {"sim.snr_db": 0}, 0, ["poor signal"]),
    (AWGN | {"sim.snr_db": 100}, rounded_snr_db(-22, 16, 100), []),
    (AWGN | {"sim.converter_bits": 6}, rounded_snr_db(-22, 6), ["level too low"]),
    (AWGN | {"sim.converter_bits": 8}, rounded_snr_db(-22, 8), []),
    (AWGN | {"sim.converter_bits": 12, "sim.level_dbfs": -60}, rounded_snr_db(-60, 12), ["level too low"]),
    (AWGN | {"sim.level_dbfs": -60, "sim.snr_db": 12}, 12, []),
    (
        AWGN | {"sim.amplifier_saturation_db": 3, "frame.backoff_db": 9},
        33 + rapp_gain_db(0),
        ["transmitter compressing"],
    ),
    (AWGN | {"sim.interferer_db": -12}, 30, ["interferer"]),
    (AWGN | {"sim.interferer_db": 0, "sim.interferer_duty": 0.1}, 30, ["interferer"]),
    (AWGN | {"sim.phase_noise_hz": 500, "sim.clock_offset_ppm": -80}, 30, []),
    (AWGN | {"frame.fft_size": 256, "frame.prefix": 32, "frame.backoff_db": 20}, 22, []),
    (AWGN | {"radio.rx.channels": [0, 1], "radio.rx.gain_db": [0, -10]}, 30, []),
    (AWGN | {"radio.rx.channels": [0, 1], "radio.rx.gain_db": [0, -90]}, 27, ["dead receive channel"]),
]


@pytest.mark.parametrize(("settings", "snr_db", "problems"), LINKS, ids=[str(link[0]) for link in LINKS])
def test_check_and_the_monitor_give_the_true_snr(settings, snr_db, problems):
    results, config = run("check", settings), testbed.load_config(settings)
    assert results["snr_db"] == pytest.approx(snr_db, abs=0.35)
    assert list(results["problems"]) == problems
    assert results["cfo_ppm"] == pytest.approx(config.sim.clock_offset_ppm, abs=0.5)
    with testbed.open_station(config) as station:
        capture, idle = station.measure(frames(count=11, frame=config.frame)), station.measure(check.silence(2**15))
        assert live._describe(capture, idle.samples[0], config, station.info)["snr_db"] == pytest.approx(
            snr_db, abs=0.6
        )


@pytest.mark.parametrize(
    ("settings", "snr_db", "tolerance_db", "unit", "problems"),
    [
        ({"sim.preset": "office"}, 30 + rapp_gain_db(8), 0.15, "block", []),
        ({"sim.preset": "random-taps"}, 30 + rapp_gain_db(8), 0.4, "frame", []),
        ({"sim.preset": "epa"}, 30, 1.2, "capture", []),
        (AWGN | {"sim.converter_bits": 6}, rounded_snr_db(-22, 6), 0.2, "block", ["level too low"]),
        (AWGN | {"sim.amplifier_saturation_db": 0}, 30 + rapp_gain_db(0), 0.15, "block", ["transmitter compressing"]),
    ],
    ids=["office", "random-taps", "epa", "6 bits", "compressed"],
)
def test_compare_finds_the_links_snr_its_unit_of_chance_and_its_problems(
    settings, snr_db, tolerance_db, unit, problems
):
    results = run("compare", QUICK | settings | {"compare.snr_db": [12], "compare.blocks": 160})
    compared, (row,) = results["compare"], results["setups"]["qam-csi"]["curve"]
    assert (compared["link_snr_db"], compared["unit_of_chance"]) == (pytest.approx(snr_db, abs=tolerance_db), unit)
    assert row["snr_db"] == pytest.approx(12, abs=2 * tolerance_db)
    assert (list(results["problems"]), row["captures"]) == (problems, 10 if unit == "capture" else 4)
    assert ("What to change" in [table.title for table in run_tables(results)]) == bool(problems)


@pytest.mark.parametrize("experiment", ["train", "onebit"])
def test_train_and_onebit_name_what_check_would(experiment):
    small = {"training.setup": "qam-csi", "onebit.methods": ["bussgang-ls"], "radio.rx.channels": [0, 1]}
    results = run(experiment, TINY | small | {"radio.tx.channels": [0], "sim.interferer_db": -12})
    assert "interferer" in results["problems"]


def test_a_shaper_that_weakens_its_headers_gains_no_snr():
    def shaper(samples):
        return samples * np.where(np.arange(samples.shape[-1]) < 480, 0.5, 1).astype(np.float32)

    request = Modulator(None, shaper, testbed.FrameFormat(), 4).request(count=20)
    capture = measure(request, snr_db=20)
    assert levels_of(capture, receive(capture.samples, request)).snr_db == pytest.approx(20, abs=0.3)


def test_an_interferer_never_lowers_the_required_snr(capsys):
    settings = QUICK | AWGN | {"compare.blocks": 600}
    clean, disturbed = (run("compare", settings | {"sim.interferer_db": level}) for level in ("off", -12))
    assert disturbed["setups"]["qam-csi"]["required_snr_db"] > clean["setups"]["qam-csi"]["required_snr_db"] > 6.7
    assert list(disturbed["problems"]) == ["interferer"]
    assert "Problem: interferer" in capsys.readouterr().err


def test_the_waterfall_of_256_points_at_a_high_rate_is_found():
    settings = {"code.rate": "5/6", "autoencoder.bits_per_symbol": 8, "compare.blocks": 800}
    setup = run("compare", QUICK | AWGN | settings)["setups"]["qam-csi"]
    assert setup["required_snr_db"] == pytest.approx(23.2, abs=0.25)


@pytest.mark.long
def test_a_gain_sweep_through_a_saturated_amplifier_gives_the_points_asked_for():
    settings = {"sweep": "gain", "snr_db": [6, 14, 19, 24], "blocks": 400}
    results = run("compare", QUICK | AWGN | {"sim.amplifier_saturation_db": -3, "compare": settings})
    setup = results["setups"]["qam-csi"]
    for row in setup["curve"]:
        true_db = 30 + row["tx_gain_db"] + rapp_gain_db(-3 - row["tx_gain_db"])
        assert [row["snr_db"], true_db] == pytest.approx([row["asked_snr_db"]] * 2, abs=0.25)
    assert setup["required_snr_interval_db"][0] < 7 < setup["required_snr_interval_db"][1] < 14.3


def test_lost_frames_and_lost_captures_do_not_bias_the_snr():
    capture = measure(frames(count=200), "awgn", channel="fading", tap_powers_db=[0.0], redraw="frame")
    whole = levels_of(capture, receive(capture.samples, capture.request))
    few = receive(with_noise(capture.samples, whole.noise_to_reach(-2), 0), capture.request)
    assert few.indices.size < 120
    assert levels_of(capture, few).snr_db == pytest.approx(whole.snr_db, abs=0.1)
    assert levels_without_frames(capture, whole).snr_db == pytest.approx(whole.snr_db, abs=0.1)


@pytest.mark.parametrize("kind", ["frames", "sounding"])
def test_a_stored_capture_is_diagnosed_without_a_station(kind):
    request = frames(count=20) if kind == "frames" else testbed.Sounding(users=1)
    for sim, problems in [
        ({}, []),
        ({"interferer_db": -12}, ["interferer"]),
        ({"converter_bits": 6}, ["level too low"]),
    ]:
        assert list(check._problems_in(measure(request, "office", **sim), testbed.load_config())) == problems


@pytest.mark.parametrize("bits", [2, 3, 6])
def test_the_bmi_of_qam_is_that_of_a_quadrature_over_the_plane(bits):
    assert qam_bmi(bits, 2.0 * bits) == pytest.approx(quadrature_bmi(testbed.qam(bits), 2.0 * bits), abs=2e-3)


@pytest.mark.parametrize(("bits", "rate"), [(2, "1/2"), (3, "1/2"), (7, "1/2"), (4, "5/6"), (8, "5/6")])
def test_the_default_training_snr_lies_on_the_waterfall(bits, rate):
    settings = {"code.rate": rate, "autoencoder.bits_per_symbol": bits, "autoencoder.idd": False}
    snr_db = testbed.load_config(settings).training_snr_db
    assert 0.03 < run("check", AWGN | settings | {"sim.snr_db": snr_db})["block_error_rate"] < 0.8


def test_the_thresholds_that_the_manual_quotes():
    assert [threshold_snr_db(bits, testbed.CodeFormat()) for bits in (4, 6)] == [6.4, 10.6]


@pytest.mark.long
def test_a_small_calibration_on_the_simulator():
    calibration = runpy.run_path(str(Path(ROOT, "benchmarks/calibration.py")))
    runs = {grid: [calibration["compared"]("awgn", grid, seed) for seed in range(3)] for grid in calibration["GRIDS"]}
    held = [calibration["held_by"](intervals, truth) for _, _, truth, intervals in calibration["coverages"](runs)]
    assert sum(held) >= 16
