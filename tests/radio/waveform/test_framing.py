import hashlib

import numpy as np
import pytest
import torch
from helpers import db, frames, noise, power, quadrature_bmi

import testbed
from testbed.radio.waveform import ofdm, streams
from testbed.radio.waveform.framing import headers, sounding_symbols, waveform_of
from testbed.radio.waveform.numerology import numerology
from testbed.radio.waveform.payload import payload_of
from testbed.radio.waveform.resampling import resample


def test_streams_are_pinned_because_stored_captures_depend_on_them():
    request = frames(count=2, seed=7, exploration_std=0.1)
    parts = [
        payload_of(request).labels,
        headers(request).view(np.float32) > 0,
        np.ascontiguousarray(sounding_symbols(testbed.Sounding(seed=7))).view(np.float32) > 0.5,
        np.rint(100 * waveform_of(request)[0, :600].view(np.float32)).astype("<i2"),
    ]
    assert hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()[:16] == "c4b9745aba0971d4"
    assert streams.gaussian((2,), 7, "exploration") == pytest.approx(
        [(-0.285814 - 0.378054j), (-0.604819 - 0.261834j)], abs=1e-5
    )


def test_the_preamble_is_that_of_the_standard():
    # IEEE 802.11a, tables G.4 and G.6, which scale the transform by 1/64.
    preamble = numerology(testbed.FrameFormat()).preamble / 8
    expected = {
        1: -0.132 + 0.002j,
        2: -0.013 - 0.079j,
        3: 0.143 - 0.013j,
        161: 0.012 - 0.098j,
        192: 0.156,
        193: -0.005 - 0.120j,
    }
    assert preamble[list(expected)] == pytest.approx(list(expected.values()), abs=1e-3)


@pytest.mark.parametrize("bits", range(2, 9))
@pytest.mark.parametrize("exploration_std", [0.0, 0.3])
def test_every_constellation_is_sent_at_the_same_power(bits, exploration_std):
    samples = waveform_of(frames(bits, count=40, exploration_std=exploration_std)).reshape(40, -1)
    assert db(power(samples[:, :-160])) == pytest.approx(-12, abs=0.05)
    assert not samples[:, -160:].any()


@pytest.mark.parametrize("bits", range(1, 9))
def test_qam_neighbours_differ_in_one_bit(bits):
    points = testbed.qam(bits)
    distances = np.abs(points[:, None] - points) + 9 * np.eye(points.size)
    first, second = np.nonzero(distances < 1.01 * distances.min())
    assert (np.bitwise_count(first ^ second) == 1).all()


@pytest.mark.parametrize(("bits", "snr_db", "bmi"), [(4, 6.4, 2.278), (6, 10.6, 3.350)])
def test_qam_has_its_known_bmi(bits, snr_db, bmi):
    assert quadrature_bmi(testbed.qam(bits), snr_db) == pytest.approx(bmi, abs=0.002)


def test_sounding_pilots_are_orthogonal_on_every_subcarrier():
    pilots = sounding_symbols(testbed.Sounding(users=3, pilot_symbols=6, all_subcarriers=True))[:, :6]
    assert np.allclose(np.einsum("ktn,ltn->nkl", pilots, pilots.conj()), 6 * np.eye(3), atol=1e-4)


@pytest.mark.parametrize("as_array", [np.asarray, torch.from_numpy])
def test_ofdm_turns_echoes_into_one_factor_a_subcarrier(as_array, rng):
    grid, taps = noise(rng, 3, 64), noise(rng, 9)
    samples = np.convolve(np.asarray(ofdm.modulate(as_array(grid), 16)), taps)[:240]
    assert np.allclose(
        np.asarray(ofdm.demodulate(as_array(samples), 64, 16, advance=8)),
        grid * np.fft.fft(taps, 64),
        atol=1e-4,
    )


@pytest.mark.parametrize("frequency", [0.0, 0.2, -0.42])
def test_resampling_follows_a_tone(frequency, rng):
    times = rng.uniform(50, 950, 1000)
    values = resample(np.exp(2j * np.pi * frequency * np.arange(1000)), times)
    assert db(power(values - np.exp(2j * np.pi * frequency * times))) < -60
