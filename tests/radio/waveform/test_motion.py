import numpy as np
import pytest
from helpers import db, frames, measure

import testbed
from testbed.models.transceiver.chain import exact_transceiver
from testbed.radio.diagnosis import error_vector_power
from testbed.radio.waveform import estimation
from testbed.radio.waveform.payload import payload_of
from testbed.radio.waveform.receiver import receive


def received(preset, seed=0, count=6, settings=None, **sim):
    request = frames(count=count, seed=seed)
    return receive(measure(request, preset, settings, **sim).samples, request), request


@pytest.mark.parametrize("antennas", [1, 2])
def test_every_block_decodes_on_a_strong_link_that_moves(antennas):
    for seed in range(3):
        reception, request = received("mobile", seed, settings={"radio.rx.channels": list(range(antennas))})
        decoded = exact_transceiver(testbed.qam(4)).decode(reception, request, testbed.load_config().autoencoder)
        assert np.array_equal(decoded.bits, payload_of(request).information)


@pytest.mark.parametrize("doppler_hz", [80, 200])
def test_check_names_the_doppler_shift(doppler_hz):
    results = testbed.run("check", {"sim.preset": "mobile", "sim.doppler_hz": doppler_hz})
    assert results["doppler_hz"] == pytest.approx(doppler_hz, rel=0.35)
    assert results["block_error_rate"] < 0.02


def test_the_noise_levels_include_the_error_of_the_estimate():
    reception, request = received("mobile", count=40, snr_db=20)
    errors = np.abs(reception.symbols - payload_of(request).symbols[reception.indices]) ** 2
    # Relative to its true power, a complex Gaussian error has the median ln 2.
    assert db(np.median(errors / reception.noise) / np.log(2)) == pytest.approx(0, abs=0.7)


@pytest.mark.parametrize("preset", ["awgn", "pluto-pair", "office", "random-taps", "epa"])
def test_a_channel_that_stands_still_within_frames_is_not_taken_to_move(preset):
    assert not any(received(preset, seed, snr_db=snr_db)[0].estimate.motion for seed, snr_db in enumerate([12, 30]))


@pytest.mark.parametrize("preset", ["office", "cheap-radio", "random-taps"])
def test_a_false_alarm_costs_little(preset, monkeypatch):
    errors_db = []
    for verdict in (False, True):
        monkeypatch.setattr(estimation, "moves", lambda *_, verdict=verdict: verdict)
        errors_db.append(db(error_vector_power(*received(preset))))
    assert errors_db[1] < errors_db[0] + 0.5
