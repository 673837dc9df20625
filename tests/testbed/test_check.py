"""Each diagnosis, against a fault planted in the simulator."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import cli, frames
from rigs import radio_config, receiver, transmitter

import testbed
from testbed.radio.waveform.receiver import receive


@pytest.mark.parametrize(
    "settings",
    [
        *({"sim.preset": preset} for preset in ("awgn", "pluto-pair", "office", "random-taps", "epa")),
        {"sim.snr_db": 10},
        {"sim.taps": [1, *[0] * 11, 0.5]},
        {"sim.level_dbfs": -70, "radio.rx.gain_db": "auto"},
        {"sim.level_dbfs": 20, "radio.rx.gain_db": "auto"},
    ],
    ids=str,
)
def test_a_good_link_has_no_problems(settings):
    results = testbed.run("check", settings)
    assert (results["problems"], results["frames_found"]) == ({}, results["frames_sent"])
    # One draw of a fading channel may lie far from its mean.
    assert results["snr_db"] == pytest.approx(
        settings.get("sim.snr_db", 30), abs=10 if "epa" in settings.values() else 1
    )


@pytest.mark.parametrize(
    ("settings", "problem", "detail"),
    [
        ({"sim.snr_db": -40}, "no signal", "antennas"),
        ({"sim.snr_db": 4}, "poor signal", "Raise radio.tx.gain_db"),
        ({"sim.snr_db": -3}, "poor signal", "Raise radio.tx.gain_db"),
        ({"sim.snr_db": -4, "radio.rx.channels": [0, 1]}, "poor signal", "Raise radio.tx.gain_db"),
        ({"sim.phase_noise_hz": 3e3}, "poor signal", "phase noise"),
        ({"sim.level_dbfs": -72}, "level too low", "Raise radio.rx.gain_db"),
        ({"radio.rx.gain_db": 20}, "receiver overdriven", "Lower radio.rx.gain_db"),
        ({"sim.amplifier_saturation_db": 3}, "transmitter compressing", "Lower radio.tx.gain_db"),
        ({"sim.amplifier_saturation_db": 3, "sim.snr_db": 8}, "transmitter compressing", "-20 dB"),
        ({"sim.carrier_offset_hz": 300e3}, "offset out of range", "+420 kHz"),
        ({"sim.carrier_offset_hz": -800e3}, "offset out of range", "-680 kHz"),
        ({"sim.swap_iq": True}, "IQ swapped", "mirrored"),
        ({"sim.interferer_db": -5, "sim.interferer_offset_hz": -255e3}, "interferer", "-25"),
        ({"sim.interferer_db": 15, "sim.level_dbfs": -35}, "interferer", "+29"),
        ({"sim.interferer_db": 0, "sim.interferer_duty": 0.1}, "interferer", "Bursts"),
        ({"sim.taps": [1, *[0] * 29, 0.5]}, "echoes longer than the prefix", "span 3"),
        (
            {"sim.channel": "etu", "radio.sample_rate_hz": 20e6},
            "echoes longer than the prefix",
            "frame.prefix",
        ),
        ({"radio.rx.channels": [0, 1], "radio.rx.gain_db": [0, -80]}, "dead receive channel", "[1]"),
    ],
)
def test_a_planted_fault_is_named_and_nothing_else(settings, problem, detail):
    problems = testbed.run("check", settings)["problems"]
    assert list(problems) == [problem]
    assert detail in problems[problem]


def test_transmitters_without_a_common_clock_are_checked_in_turn(new_pluto, world):
    first, dead, last, rx = (new_pluto() for _ in range(4))
    world.transmitters.remove(dead)
    results = testbed.run("check", radio_config([transmitter(each) for each in (first, dead, last)], receiver(rx)))
    assert list(results["problems"]) == ["dead transmit channel"]
    assert "channels [1]" in results["problems"]["dead transmit channel"]
    assert results["snr_db_by_user"][::2] == pytest.approx([results["snr_db"]] * 2, abs=2)


def test_the_figures_are_those_of_theory():
    results = testbed.run(
        "check", {"sim": {"preset": "awgn", "snr_db": 20, "clock_offset_ppm": -30, "taps": [1, *[0] * 5, 1]}}
    )
    assert (results["cfo_hz"], results["cfo_ppm"]) == pytest.approx((-72e3, -30), rel=1e-3)
    assert (results["level_dbfs"][0], results["evm_db"]) == pytest.approx((-22, -20), abs=0.5)
    assert results["delay_spread_s"] == pytest.approx(3 / 2e6, rel=0.05)


def test_retuning_takes_the_offset_out_of_the_samples_at_any_frequency():
    with testbed.open_station() as station:
        for frequency_hz in (None, 5e9):
            capture = station.measure(frames(count=20, center_frequency_hz=frequency_hz))
            seen_hz = receive(capture.samples, capture.request).timing.offset * 2e6
            assert abs(seen_hz) < 1e3
            assert seen_hz + capture.settings.retune_hz == pytest.approx(50e-6 * (frequency_hz or 2.4e9), abs=200)


@pytest.mark.long
def test_the_command_fails_on_a_bad_link_and_still_reports():
    assert cli("check").returncode == 0
    done = cli("check", "--set", "sim.snr_db=-40", "--out", "run")
    assert done.returncode == 1
    assert "no signal" in done.stdout
    assert json.loads(Path("run/results.json").read_text())["snr_db"] is None
    assert Path("run/figures/link.png").exists()


@pytest.mark.long
def test_checking_never_loads_torch():
    assert (
        subprocess.run(
            [
                sys.executable,
                "-c",
                "import sys, testbed; testbed.run('check'); sys.exit('torch' in sys.modules)",
            ]
        ).returncode
        == 0
    )
