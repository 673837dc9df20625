"""The Pluto's own traps, through real pyadi-iio and libiio."""

import gc
import xml.etree.ElementTree as ET

import numpy as np
import pytest
from emulators import pluto, pluto_context
from helpers import frames
from rigs import radio_config, receiver, transmitter

import testbed
from testbed.radio.waveform.receiver import receive


@pytest.fixture
def unit(new_pluto):
    return new_pluto()


def looped(unit, **settings):
    return testbed.open_station(
        testbed.load_config(radio_config(transmitter(unit), receiver(unit)), {"radio.retune": False} | settings)
    )


def test_the_emulators_table_is_a_real_units(data):
    context, real = ET.parse(data / "pluto/context.xml").getroot(), {}
    for device in context.iter("device"):
        id_ = device.get("id")
        real |= {(id_, each.get("name")): each.get("value") for each in device.findall("attribute")}
        real |= {(id_, "DEBUG", each.get("name")): each.get("value") for each in device.findall("debug-attribute")}
        for channel in device.iter("channel"):
            place = (id_, channel.get("type").upper(), channel.get("id"))
            real |= {(*place, each.get("name")): each.get("value") for each in channel.iter("attribute")}
    assert pluto_context.boot_values(1, "v0.32").items() <= real.items()
    for id_, name in pluto_context.DEVICE_NAMES.items():
        device = context.find(f"device[@id='{id_}']")
        assert device.get("name") == name
        assert {each.get("format") for each in device.iter("scan-element")} <= {pluto_context.SAMPLE_FORMATS.get(id_)}
    about = {each.get("name"): each.get("value") for each in context.iter("context-attribute")}
    assert (about["hw_model"], about["fw_version"]) == (pluto_context.MODEL, "v0.32")
    assert {real[pluto.PHY, "DEBUG", f"adi,{side}-rf-port-input-select-lock-enable"] for side in ("rx", "tx")} == {"1"}


def test_the_emulator_calibrates_on_the_air_under_a_plain_pyadi_program(unit):
    import adi

    radio = adi.Pluto(unit.address)
    radio.sample_rate = 2_000_000
    assert set(unit.calibrations) == {2.45e9}
    radio.tx_lo = 915_000_000
    assert unit.calibrations[-1] == 915e6
    del radio
    gc.collect()


@pytest.mark.parametrize("firmware", pluto_context.FIRMWARES)
def test_only_a_sender_calibrates_once_on_the_frequency_asked_for_and_after_a_far_retune(new_pluto, firmware):
    tx, rx = new_pluto(firmware=firmware), new_pluto(firmware=firmware)
    config = radio_config(transmitter(tx), receiver(rx), **{"radio.center_frequency_hz": 915e6, "radio.retune": False})
    with testbed.open_station(config) as station:
        station.measure(testbed.RawWaveform(samples=np.zeros(2000)))
        assert tx.calibrations == []
        for frequency_hz in (915e6, 915e6, 1015e6, 1016e6, 2.4e9, 2.4e9):
            station.measure(frames(count=1, center_frequency_hz=frequency_hz))
    assert (tx.calibrations, rx.calibrations) == ([915e6, 1016e6, 2.4e9], [])
    with testbed.open_station(config) as station:
        station.measure(frames(count=1))
    assert (tx.calibrations[3:], rx.calibrations) == ([915e6], [])


def test_firmware_that_cannot_be_kept_from_calibrating_is_refused(unit):
    unit.values[pluto.PHY, "calib_mode_available"] = "auto manual tx_quad rf_dc_offs"
    with pytest.raises(testbed.RadioError, match=r"Upgrade it to v0\.29"), looped(unit):
        pass
    assert unit.is_silent
    assert unit.calibrations == []


def test_old_firmwares_gain_range_is_understood(new_pluto):
    unit = new_pluto(firmware="v0.29")
    with looped(unit, **{"radio.tx.gain_db": -20.1}) as station:
        assert station.measure(frames(count=1)).settings.transmitters[0]["gain_db"] == [-20.25]
    with pytest.raises(testbed.ConfigError, match=r"-89\.75 to 0\."), looped(unit, **{"radio.tx.gain_db": 10}):
        pass


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"radio.rx.antenna": "b_balanced"}, "refuses radio.rx.antenna = B_BALANCED.*stays at A_BALANCED"),
        ({"radio.tx.antenna": "B"}, "refuses radio.tx.antenna = B"),
        ({"radio.sample_rate_hz": 40e6}, r"radio.sample_rate_hz = 4e\+07 is outside .* to 3.072e\+07"),
    ],
)
def test_a_refusal_names_the_setting_and_is_not_taken_for_a_lost_device(new_pluto, settings, message):
    with pytest.raises(testbed.ConfigError, match=message), looped(new_pluto(channels=2), **settings):
        pass


def test_a_refusal_within_the_listed_range_is_not_taken_for_a_lost_device_either(unit, monkeypatch):
    with looped(unit) as station, pytest.raises(testbed.RadioError, match=r"refused a command.*still connected"):
        monkeypatch.setattr(unit, "_refuses", lambda key, text: text == "tx_quad" or key == pluto.RATE)
        station.measure(frames(count=1))
    with pytest.raises(testbed.ConfigError, match=r"refuses radio\.sample_rate_hz"), looped(unit):
        pass
    assert unit.is_silent


def test_samples_are_scaled_to_the_dac_and_full_scale_does_not_wrap(unit, world):
    sent, hear = [], world.hear
    world.hear = lambda *arguments: sent.append(unit.waveform) or hear(*arguments)
    with looped(unit, **{"radio.rx.gain_db": 10}) as station:
        capture = station.measure(testbed.RawWaveform(samples=[0.9, 1.0, -1.0 + 0.25j]))
    assert sent[0][0, :6] == pytest.approx([0.9, 1.0, -1.0 + 0.25j] * 2, abs=1e-4)
    assert sent[0].size % 3 == 0
    assert capture.settings.converter_bits == 12


def test_the_gain_rises_last_and_stopping_follows_the_safe_order(unit):
    with looped(unit) as station:
        unit.values[pluto.DAC, "OUTPUT", "altvoltage0", "scale"] = "0.25"
        unit.log.clear()
        station.measure(frames(count=1))
        log = list(unit.log)
    steps = [
        (pluto.TX_LO, "2400000000"),
        ("open", pluto.DAC),
        (pluto.TX_GAIN, "-20.000000 dB"),
        ("open", pluto.ADC),
        (pluto.TX_GAIN, "-89.750000 dB"),
        ("close", pluto.DAC),
        ((pluto.DAC, "OUTPUT", "altvoltage0", "scale"), "0"),
        (pluto.POWERDOWN, "1"),
    ]
    assert [entry for entry in log if entry in steps] == steps
    assert unit.is_silent
    assert not unit.buffers


def test_what_an_earlier_program_left_is_undone(unit):
    unit.values |= {pluto.LOOPBACK: "2", pluto.STATE: "sleep"}
    with looped(unit) as station:
        settings = station.measure(frames(count=1)).settings
    assert (unit.values[pluto.LOOPBACK], unit.values[pluto.RX_MODE], unit.number(pluto.RX_GAIN)) == (
        "0",
        "manual",
        30,
    )
    assert unit.values[pluto.STATE] == "fdd"
    assert settings.sample_rate_hz == settings.receiver["bandwidth_hz"] == 1999999
    assert settings.receiver["firmware"] == "v0.32"


@pytest.mark.parametrize(
    "key", [pluto.RX_GAIN, pluto.RX_MODE, pluto.TX_LO, pluto.TX_GAIN], ids=lambda key: "-".join(key[1:])
)
def test_a_setting_that_did_not_take_is_noticed(unit, key):
    with looped(unit) as station, pytest.raises(testbed.RadioError, match=r"reports|kept"):
        unit.ignored.add(key)
        station.measure(frames(count=1))
    assert unit.is_silent


def test_the_receive_gains_range_follows_the_band(unit):
    with looped(unit, **{"radio.rx.gain_db": -3}) as station:
        station.measure(frames(count=1))
        with pytest.raises(testbed.ConfigError, match="-1 to 73"):
            station.measure(frames(count=1, center_frequency_hz=915e6 + 0.4))


@pytest.mark.parametrize(("fault", "cause"), [("stale", "stale buffer"), ("burst", "clipping")])
def test_stale_and_clipped_captures_are_made_again(unit, fault, cause):
    with looped(unit) as station:
        station.measure(frames(count=10, seed=1))
        unit.faults.append(fault)
        capture = station.measure(frames(count=10, seed=2))
    assert capture.settings.discarded == {cause: 1}
    assert receive(capture.samples, capture.request).indices.size == 10


@pytest.mark.parametrize("raw", [False, True])
def test_the_overflow_flag_counts_only_when_the_capture_is_broken(unit, raw, rng):
    request = (
        testbed.RawWaveform(samples=0.2 * np.exp(2j * np.pi * rng.random(7500).repeat(4))) if raw else frames(count=10)
    )
    with looped(unit) as station:
        unit.faults.extend(["overflow", "late overflow"])
        assert station.measure(request).settings.discarded == {"overflow": 1}


def test_a_capture_is_one_buffer_with_a_timeout_to_match(unit):
    with looped(unit, **{"radio.sample_rate_hz": 6e5}) as station:
        station.measure(frames(count=300))
        assert unit.captures == 1
        assert unit.timeout_ms > (5000 + 1400) / 2
        with pytest.raises(testbed.ConfigError, match="4194304 contiguous samples"):
            station.measure(frames(count=1500))
    assert unit.is_silent


def test_after_a_stall_a_new_connection_silences_the_transmitter(unit):
    unit.faults.append("stall")
    with pytest.raises(testbed.RadioError, match="unplugged, stalled or in use"), looped(unit) as station:
        station.measure(frames(count=1))
    assert unit.is_silent


def test_two_units_that_round_the_rate_differently_are_refused(new_pluto):
    tx, rx = new_pluto(), new_pluto()
    rx.round_rate = lambda rate: rate + 1000
    with pytest.raises(testbed.ConfigError, match=r"1999999\.0 and 2001000\.0"):
        testbed.run("check", radio_config(transmitter(tx), receiver(rx)))


def test_libiio_1_is_refused(unit, monkeypatch):
    monkeypatch.setattr("iio.version", (1, 0, "snapshot"))
    with pytest.raises(testbed.RadioError, match="cannot be stopped"), looped(unit):
        pass


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_two_channels_keep_their_order_and_their_own_gains(new_pluto, order):
    tx, rx = new_pluto(channels=2), new_pluto(channels=2)
    results = testbed.run(
        "check",
        radio_config(
            transmitter(tx, channels=order, gain_db=[-22, -30]),
            receiver(rx, channels=order, gain_db=[24, 30]),
        ),
    )
    assert np.diff(results["snr_db_by_user"]) == pytest.approx(-8, abs=0.5)
    assert np.diff(results["level_dbfs"]) == pytest.approx(6, abs=0.3)
    assert tx.is_silent


def test_a_second_channel_needs_a_unit_that_has_one(unit):
    with pytest.raises(testbed.ConfigError, match="rev C"), looped(unit, **{"radio.rx.channels": [0, 1]}):
        pass


def test_free_running_transmitters_send_waveforms_but_no_joint_pilots(new_pluto):
    first, second, rx = new_pluto(), new_pluto(), new_pluto()
    tones = 0.1 * np.exp(2j * np.pi * np.outer([0.125, -0.25], np.arange(4096)))
    with testbed.open_station(radio_config([transmitter(first), transmitter(second)], receiver(rx))) as station:
        spectrum = np.abs(np.fft.fft(station.measure(testbed.RawWaveform(samples=tones)).samples[0, :64]))
        assert set(np.argsort(spectrum)[-2:]) == {8, 48}
        with pytest.raises(testbed.ConfigError, match="need one clock"):
            station.measure(testbed.Sounding(users=2))
    assert first.is_silent
    assert second.is_silent
