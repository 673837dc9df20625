"""What every front end must do. `pytest tests/radio/test_contract.py --radio-config FILE` runs it on real radios."""

import numpy as np
import pytest
from helpers import db, frames, power
from rigs import radio_config, receiver, transmitter

import testbed
from testbed.radio.station import capture_length
from testbed.radio.waveform.receiver import receive

# USRPs by model and Plutos by firmware. One alone is looped to itself.
RIGS = ["sim", "v0.32", "v0.29 to v0.29", "B210", "N210 to N210", "X310", "v0.32 to B210", "B210 to v0.32"]


def pytest_generate_tests(metafunc):
    metafunc.parametrize("config", ["own"] if metafunc.config.getoption("radio_config") else RIGS, indirect=True)


@pytest.fixture
def config(request, new_unit):
    if request.param in ("own", "sim"):
        return testbed.load_config(request.config.getoption("radio_config"))
    units = [new_unit(kind) for kind in request.param.split(" to ")]
    return testbed.load_config(radio_config(transmitter(units[0]), receiver(units[-1], gain_db="auto")))


@pytest.fixture
def station(config):
    with testbed.open_station(config) as station:
        yield station


def test_each_capture_is_fresh_whole_and_of_the_size_asked(station):
    earlier = None
    for seed, count in enumerate([20, 3, 41]):
        request = frames(2, count=count, seed=seed)
        capture = station.measure(request)
        assert capture.samples.shape[1] == capture_length(request)
        assert capture.samples.dtype == np.complex64
        assert sorted(receive(capture.samples, request).indices) == list(range(count))
        assert earlier is None or receive(capture.samples, earlier) is None
        earlier = request


def test_settings_are_read_back_and_stored(station, config):
    capture = testbed.read_capture(testbed.write_capture(station.measure(frames(count=2)), "take"))
    settings = capture.settings
    assert settings.center_frequency_hz - settings.retune_hz == pytest.approx(config.radio.center_frequency_hz, abs=100)
    assert settings.sample_rate_hz == pytest.approx(config.radio.sample_rate_hz, rel=0.1)
    assert len(settings.receiver["gain_db"]) == len(capture.samples)
    assert settings.transmitters[0]["gain_db"][0] <= np.max(config.radio.transmitters[0].gain_db or 0)


def test_backing_off_lowers_the_level_and_the_receive_gain_holds(station):
    requests = [frames(2, count=20, gain_backoff_db=backoff) for backoff in (3.0, 9.0)]
    captures = [station.measure(request) for request in requests]
    first, second = (receive(capture.samples, capture.request).levels.signal for capture in captures)
    assert db(first / second) == pytest.approx(6, abs=1)
    assert captures[0].settings.receiver["gain_db"] == captures[1].settings.receiver["gain_db"]


def test_a_tone_above_the_centre_arrives_above_it(station):
    samples = station.measure(
        testbed.RawWaveform(samples=0.2 * np.exp(2j * np.pi * 125 * np.arange(1001) / 1001))
    ).samples[0]
    assert np.fft.fftfreq(samples.size)[np.abs(np.fft.fft(samples - samples.mean())).argmax()] == pytest.approx(
        0.125, abs=0.005
    )


def test_the_transmitter_is_off_between_measurements(station):
    request = frames(2, count=5)
    sending, idle = (
        station.measure(request).samples,
        station.measure(testbed.RawWaveform(samples=np.zeros(20000))).samples,
    )
    assert receive(idle, request) is None
    assert power(idle - idle.mean()) < power(sending) / 2


def test_a_request_for_too_much_is_refused_and_the_station_goes_on(station):
    with pytest.raises(testbed.ConfigError, match="transmit channels"):
        station.measure(testbed.Sounding(users=64, pilot_symbols=64))
    request = frames(2, count=2)
    assert receive(station.measure(request).samples, request)
