"""Oversampled frames and the measurement of what they emit, against theory and against SciPy's Welch spectrum."""

import numpy as np
import pytest
from helpers import db, frames, power
from scipy import signal

import testbed
from testbed.radio.simulator.impairments import amplifier_curve
from testbed.radio.waveform.demodulation import frames_in
from testbed.radio.waveform.emissions import emissions_of, papr_db
from testbed.radio.waveform.framing import waveform_of
from testbed.radio.waveform.levels import levels_of
from testbed.radio.waveform.payload import payload_of
from testbed.radio.waveform.receiver import receive

WIDE = testbed.FrameFormat(oversampling=4)
CLEAN = {"sim.preset": "awgn", "radio.sample_rate_hz": 8e6, "sim.snr_db": 90}


def welch_aclr_db(samples, size=64):
    frequencies, density = signal.welch(samples, fs=4 * size, nperseg=32 * size, return_onesided=False, detrend=False)
    own, *others = (density[np.abs(frequencies - at) < 26 * size / 64 + 0.5].sum() for at in (0, -size, size))
    return db(own / max(others))


def measured(settings, request):
    with testbed.open_station(settings) as station:
        return station.measure(request)


@pytest.mark.parametrize("shape", [{}, {"prefix": 8}, {"fft_size": 256, "prefix": 32, "payload_symbols": 8}])
def test_filtered_frames_keep_their_power_and_leave_the_neighbours_alone(shape):
    frame = testbed.FrameFormat(oversampling=4, **shape)
    sent, plain = (waveform_of(frames(count=8, frame=each))[0] for each in (frame, testbed.FrameFormat(**shape)))
    assert sent.size == 4 * plain.size
    assert db(power(sent) / power(plain)) == pytest.approx(0, abs=0.05)
    assert welch_aclr_db(sent, frame.fft_size) > 70


def test_the_papr_of_ofdm_is_that_of_gaussian_noise():
    # P(|x|^2 > t) = exp(-t)
    assert papr_db(waveform_of(frames(frame=WIDE)), WIDE) == pytest.approx(db(np.log(1000)), abs=0.2)


@pytest.mark.parametrize("oversampling", [2, 4])
def test_the_snr_and_the_errors_are_the_same_at_any_oversampling(oversampling):
    request = frames(count=20, frame=testbed.FrameFormat(oversampling=oversampling))
    capture = measured({"sim.preset": "awgn", "sim.snr_db": 20, "sim.clock_offset_ppm": 20}, request)
    reception = receive(capture.samples, request)
    assert reception.indices.tolist() == list(range(20))
    assert levels_of(capture, reception).snr_db == pytest.approx(20, abs=0.4)
    assert db(power(reception.symbols - payload_of(request).symbols)) == pytest.approx(-20, abs=0.3)


def test_frames_are_found_at_their_place_in_the_radios_samples():
    samples = np.pad(waveform_of(frames(count=3, frame=WIDE))[0], 1000)
    samples = samples * np.exp(2j * np.pi * 30e3 / 8e6 * np.arange(samples.size)) + 1e-4
    found = testbed.find_frames(samples, 8e6, WIDE)
    assert [each.start for each in found] == pytest.approx(1000 + WIDE.radio_length * np.arange(3), abs=4)
    assert [each.cfo_hz for each in found] == pytest.approx([30e3] * 3, abs=500)


def test_the_phase_curve_follows_its_formula():
    inputs = np.array([0.01, 0.5, 1.0], np.complex64)
    level = np.abs(inputs) ** 2 / 0.25
    expected = inputs / (1 + level**2) ** 0.25 * np.exp(0.25j * level / (1 + level))
    assert amplifier_curve(inputs, 0.25, 2, 0.25) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("snr_db", [90, 33])
def test_the_aclr_is_the_amplifiers_own_even_below_the_noise_floor(snr_db):
    request = frames(count=30, frame=WIDE)
    amplifier = {"sim.amplifier_saturation_db": 8, "sim.amplifier_phase_rad": 0.25, "sim.carrier_offset_hz": 50e3}
    capture = measured(CLEAN | amplifier | {"sim.snr_db": snr_db, "radio.retune": False}, request)
    emissions = emissions_of(frames_in(capture.samples, request))
    truth = welch_aclr_db(amplifier_curve(waveform_of(request)[0], 10**-0.4, 2, 0.25))
    assert 36 < truth < 40
    assert emissions.aclr_db == pytest.approx(truth, abs=0.15 if snr_db == 90 else 0.7)
    assert not emissions.is_limited_by_noise


@pytest.mark.parametrize(
    ("settings", "doubt"),
    [({"sim.snr_db": 25}, "noise"), ({"sim.taps": [1, 0, 0, 0.5], "sim.amplifier_saturation_db": 6}, "multipath")],
)
def test_check_says_what_limits_its_aclr(settings, doubt):
    results = testbed.run("check", CLEAN | {"frame.oversampling": 4} | settings)
    assert results["aclr_limited_by"] == doubt
    assert results["goodput_bps"] == pytest.approx(4 * 648 / (35 * 80 / 2e6))


def test_without_the_neighbours_in_sight_there_is_no_aclr():
    request = frames(count=4, frame=testbed.FrameFormat(oversampling=2))
    assert emissions_of(frames_in(measured(CLEAN, request).samples, request)) is None


def test_a_drive_that_would_clip_is_refused():
    assert db(power(waveform_of(frames(drive_db=2.0))) / power(waveform_of(frames()))) == pytest.approx(2, abs=0.02)
    with pytest.raises(testbed.DataError, match="would clip"):
        measured(CLEAN, frames(count=4, drive_db=9.0))
