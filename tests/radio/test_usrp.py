"""The USRP's own traps, through real UHD."""

import numpy as np
import pytest
from emulators.usrp import UsrpArray
from emulators.world import eventually
from helpers import ROOT, db, frames, power
from rigs import radio_config, receiver, transmitter

import testbed
from testbed.radio.waveform.payload import payload_of
from testbed.radio.waveform.receiver import receive


def looped(unit, **settings):
    return testbed.open_station(
        testbed.load_config(radio_config(transmitter(unit), receiver(unit)), {"radio.retune": False} | settings)
    )


def test_any_array_is_streamed_without_a_seam_through_short_sends(new_usrp, world, rng):
    unit, streamed, hear = new_usrp(), [], world.hear
    world.hear = lambda *arguments: streamed.append(unit.emitted(200_000)) or hear(*arguments)
    waveform = (0.1 * np.exp(2j * np.pi * rng.random((1234, 2)))).T
    with looped(unit, **{"radio.tx.channels": [0, 1]}) as station:
        station.measure(testbed.RawWaveform(samples=waveform))
    assert np.allclose(streamed[0], waveform[:, np.arange(200_000) % 1234], atol=1e-6)


def test_every_channel_gets_its_settings_once_and_one_streamer_serves_for_life(new_usrp):
    unit = new_usrp()
    rx = {
        "channels": [0, 1],
        "gain_db": [20, 26],
        "antenna": "tx/rx",
        "bandwidth_hz": 8e6,
        "subdevice": "A:A A:B",
    }
    rx |= {"lo_source": ["internal", "companion"], "lo_export": [0]}
    with looped(unit, radio={"rx": rx, "tx": {"lo_offset_hz": 3e6}}) as station:
        first = station.measure(frames(count=3))
        tunes = unit.counts["rx 1 lo"]
        assert receive(station.measure(frames(count=3)).samples[1:], first.request).indices.size == 3
    assert (unit.counts["rx 1 lo"], unit.counts["rx streamer"], unit.counts["tx streamer"]) == (tunes, 1, 1)
    assert db(power(first.samples[1]) / power(first.samples[0])) == pytest.approx(6, abs=0.3)
    expected = {
        "rx 1 antenna": "TX/RX",
        "rx 1 bandwidth": 8e6,
        "rx 1 lo_source": "companion",
        "rx 0 lo_export": 1,
        "tx 0 lo": 2.403e9,
    }
    assert unit.values.items() >= expected.items()
    assert first.settings.receiver["lo_source"] == ["internal", "companion"]


def test_by_default_the_receivers_lo_is_outside_the_band_and_the_start_is_discarded(new_usrp):
    unit, request = new_usrp(unsettled=200_000), frames(count=5)
    with looped(unit, **{"radio.rx.settle_samples": None}) as station:
        reception = receive(station.measure(request).samples, request)
    assert abs(unit.values["rx 0 lo"] - 2.4e9) > 1e6
    assert db(power(reception.symbols - payload_of(request).symbols[reception.indices])) < -20


@pytest.mark.parametrize(
    ("fault", "cause"), [("late", "late start"), ("timeout", "timeout"), ("late burst", "late start")]
)
def test_late_and_missing_streams_are_tried_again(new_usrp, fault, cause):
    unit = new_usrp()
    unit.faults.append(fault)
    with looped(unit) as station:
        assert station.measure(frames(count=3)).settings.discarded == {cause: 1}


def test_a_rounded_rate_is_used_throughout_or_refused(new_usrp, new_pluto):
    unit, rate = new_usrp(), {"radio.sample_rate_hz": 3e6}
    results = testbed.run("check", radio_config(transmitter(unit), receiver(unit), **rate))
    assert results["cfo_hz"] == pytest.approx(120e3, abs=300)
    assert testbed.read_capture(f"{results['folder']}/captures/frames").settings.sample_rate_hz == pytest.approx(
        32e6 / 11
    )
    with pytest.raises(testbed.ConfigError, match="differently"):
        testbed.run("check", radio_config(transmitter(new_pluto()), receiver(unit), **rate))


@pytest.mark.parametrize(
    ("options", "settings", "message"),
    [
        (",no_lo_lock=1", {}, "LO of .* does not lock"),
        (
            ",no_reference=1",
            {"radio.tx.clock_source": "external", "radio.rx.clock_source": "external"},
            "10 MHz reference",
        ),
        ("", {"radio.rx.channels": [0, 1], "radio.sample_rate_hz": 32e6}, r"two channels .* 3.072e\+07"),
        ("", {"radio.rx.channels": [2]}, "radio.rx.channels = 2 is outside"),
        ("", {"radio.rx.subdevice": "B:0"}, "radio.rx.subdevice"),
        ("", {"radio.tx.clock_source": "gpsdo", "radio.rx.clock_source": "gpsdo"}, "internal, external"),
    ],
)
def test_what_the_device_cannot_do_is_named(new_usrp, options, settings, message):
    unit = new_usrp(options=options)
    with pytest.raises(testbed.TestbedError, match=message), looped(unit, **settings) as station:
        station.measure(frames(count=1))
    assert eventually(lambda: unit.is_silent)


def test_an_old_uhd_is_refused(new_usrp, monkeypatch):
    monkeypatch.setattr("uhd.get_version_string", lambda: "4.3.0.0")
    with pytest.raises(testbed.RadioError, match="conda-forge"), looped(new_usrp()):
        pass


def test_a_missing_pps_is_named(new_usrp):
    tx, rx, shared = new_usrp(), new_usrp(options=",no_pps=1"), {"clock_source": "external"}
    with pytest.raises(testbed.RadioError, match="No PPS"):
        testbed.run("check", radio_config(transmitter(tx, **shared), receiver(rx, **shared)))


@pytest.mark.parametrize("world", [{"preset": "epa", "redraw": "never", "snr_db": 10.0}], indirect=True)
def test_the_array_example_starts_16_antennas_and_4_users_on_one_sample(new_usrp, world):
    example, array = testbed.load_config(ROOT / "examples/usrp-array.toml").given, UsrpArray(world)
    users, antennas = (
        [new_usrp() for _ in example["radio.tx"]],
        [new_usrp(array=array) for _ in example["radio.rx"]],
    )
    example["radio.tx"] = [side | transmitter(unit) for side, unit in zip(example["radio.tx"], users, strict=True)]
    example["radio.rx"] = [
        side | receiver(unit, gain_db="auto") for side, unit in zip(example["radio.rx"], antennas, strict=True)
    ]
    results = testbed.run(
        "onebit", example | {"onebit": {"methods": ["blmmse"], "draws": 2, "snr_db": [], "pilot_counts": []}}
    )
    assert (results["onebit"]["users"], results["onebit"]["antennas"]) == (4, 16)
    # One user or antenna out of step would be interference in the reference, whose noise alone gives -36 dB.
    assert results["onebit"]["reference_error_db"] < -34
    assert results["nmse_db"]["blmmse"] < -12
    assert eventually(lambda: all(unit.is_silent for unit in users))
