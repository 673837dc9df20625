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

MODELS = ["B210", "N210", "X310"]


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
    unit = new_usrp(options=",shares_lo=1")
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
    ("fault", "cause"),
    [("late", "late start"), ("timeout", "timeout"), ("late burst", "late start"), ("stale", "stale buffer")],
)
def test_late_and_missing_streams_are_tried_again(new_usrp, fault, cause):
    unit = new_usrp()
    unit.faults.append(fault)
    with looped(unit) as station:
        assert station.measure(frames(count=3)).settings.discarded == {cause: 1}


def test_a_rounded_rate_is_used_throughout_or_refused(new_usrp, new_pluto):
    unit, rate = new_usrp(model="N210"), {"radio.sample_rate_hz": 3e6}
    results = testbed.run("check", radio_config(transmitter(unit), receiver(unit), **rate))
    assert results["cfo_hz"] == pytest.approx(120e3, abs=300)
    assert testbed.read_capture(f"{results['folder']}/captures/frames").settings.sample_rate_hz == pytest.approx(
        100e6 / 33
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
        ("", {"radio.sample_rate_hz": 70e6}, "refuses radio.sample_rate_hz"),
        ("", {"radio.rx.channels": [0, 1], "radio.tx.subdevice": "A:A"}, "Remove radio.tx.subdevice"),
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
    rx = [receiver(new_usrp(options=options), clock_source="external") for options in ("", ",no_pps=1")]
    with pytest.raises(testbed.RadioError, match="No PPS"):
        testbed.run("check", radio_config(transmitter(new_usrp()), rx))


@pytest.mark.parametrize(
    ("model", "clock_source", "time_source"),
    [("N210", "internal", "none"), ("B200mini", "external", "internal"), ("X310", "external", "internal")],
)
def test_the_time_source_is_left_alone_unless_an_array_needs_it(new_usrp, model, clock_source, time_source):
    tx, rx = (new_usrp(model=model, options=",no_pps=1") for _ in range(2))
    config = radio_config(transmitter(tx, clock_source=clock_source), receiver(rx, clock_source=clock_source))
    with testbed.open_station(config | {"radio.retune": False}) as station:
        read = station.measure(frames(count=1)).settings.receiver
    assert (read["clock_source"], read["time_source"]) == (clock_source, time_source)


@pytest.mark.parametrize(
    ("model", "options", "sources", "error", "message"),
    [
        ("B200mini", "", {"time_source": "external"}, testbed.ConfigError, "refuses time_source = 'external'"),
        ("X310", ",no_reference=1", {}, testbed.RadioError, "does not lock to its 10 MHz"),
    ],
)
def test_a_refusal_is_not_taken_for_a_lost_device(new_usrp, model, options, sources, error, message):
    sources = sources | {"clock_source": "external"}
    with (
        pytest.raises(error, match=message),
        looped(new_usrp(model=model, options=options), radio={"tx": sources, "rx": sources}),
    ):
        pass


@pytest.mark.parametrize("model", MODELS)
def test_a_burst_has_left_the_queue_before_the_next_begins_and_nothing_is_tuned_meanwhile(new_usrp, model):
    unit = new_usrp(model=model)
    with looped(unit) as station:
        for frequency_hz in (2.4e9, 2.4e9, 2.41e9):
            assert station.measure(frames(count=1, center_frequency_hz=frequency_hz)).settings.discarded == {}
            assert eventually(lambda: not unit.is_radiating) and unit.is_silent
    assert unit.leftovers == 0


def test_a_lost_acknowledgement_only_delays(new_usrp):
    unit = new_usrp()
    unit.loses_acks = True
    with looped(unit) as station:
        assert [station.measure(frames(count=1)).settings.discarded for _ in range(2)] == [{}, {}]


def test_free_running_transmitters_are_all_tuned_before_one_streams(new_usrp):
    config = radio_config([transmitter(new_usrp()) for _ in range(2)], receiver(new_usrp()), **{"radio.retune": False})
    with testbed.open_station(config) as station:
        assert station.measure(testbed.RawWaveform(samples=np.full((2, 100), 0.1))).settings.discarded == {}


@pytest.mark.parametrize(("tx", "rx"), [([0], [0, 1]), ([1], [0, 1]), ([0, 1], [1])])
def test_a_b210_idles_its_spare_channel_to_stream_one_way_and_two_the_other(new_usrp, world, tx, rx):
    unit, request, seen, hear = new_usrp(), frames(count=2), [], world.hear
    world.hear = lambda *arguments: seen.append((unit.emitted(5000), dict(unit.values))) or hear(*arguments)
    with looped(unit, **{"radio.tx.channels": tx, "radio.rx.channels": rx}) as station:
        capture = station.measure(request)
    assert (len(capture.samples), receive(capture.samples, request).indices.size) == (len(rx), 2)
    emitted, values = seen[0]
    assert emitted.any(axis=1).tolist() == [True, False]
    assert [channel for channel in (0, 1) if values[f"tx {channel} gain"]] == tx


@pytest.mark.long
def test_receivers_whose_first_stamps_differ_are_aligned_or_tried_again(new_usrp, world):
    array, request = UsrpArray(world), frames(count=2)
    units = [new_usrp(array=array, model=model) for model in MODELS]
    rx = [receiver(unit, clock_source="external") for unit in units]
    with testbed.open_station(radio_config(transmitter(new_usrp()), rx, **{"radio.retune": False})) as station:
        first = station.measure(request)
        units[1].faults.append("far stamp")
        second = station.measure(request)
    assert (first.settings.discarded, second.settings.discarded) == ({}, {"late start": 1})
    for capture in (first, second):
        starts = [receive(antenna[None], request).timing.starts[0] for antenna in capture.samples]
        assert np.ptp(starts) < 0.5


def run_example(experiment, name, units, settings):
    """With emulated units in place of the example's devices, which are told apart by their addresses."""
    config, stand_ins = testbed.load_config(ROOT / f"examples/usrp-{name}.toml").radio.model_dump(exclude_none=True), {}
    for key, stand_in in (("tx", transmitter), ("rx", lambda unit: receiver(unit, gain_db="auto"))):
        for side in config[key] if isinstance(config[key], list) else [config[key]]:
            stand_ins[side["address"]] = stand_ins.get(side["address"]) or units(key)
            side |= stand_in(stand_ins[side["address"]])
    results = testbed.run(experiment, {"radio": config} | settings)
    assert eventually(lambda: all(unit.is_silent for unit in stand_ins.values()))
    return results


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "model"),
    [("loopback", model) for model in MODELS] + [("two-channels", "B210"), ("two-channels", "X310")],
)
def test_the_examples_pass_the_check_on_each_model_with_the_channels(new_usrp, name, model):
    results = run_example("check", name, lambda _: new_usrp(model=model), {})
    assert (results["problems"], results["discarded_captures"]) == ({}, {})


@pytest.mark.parametrize("world", [{"preset": "epa", "redraw": "never", "snr_db": 10.0}], indirect=True)
@pytest.mark.parametrize(("users", "antennas"), [("B210", "B210"), ("N210", "X310")])
@pytest.mark.long
def test_the_array_example_starts_16_antennas_and_4_users_on_one_sample(new_usrp, world, users, antennas):
    array = UsrpArray(world)
    results = run_example(
        "onebit",
        "array",
        lambda side: new_usrp(model=users) if side == "tx" else new_usrp(model=antennas, array=array),
        {"onebit": {"methods": ["blmmse"], "draws": 2, "snr_db": [], "pilot_counts": []}},
    )
    assert (results["onebit"]["users"], results["onebit"]["antennas"]) == (4, 16)
    # One user or antenna out of step would be interference in the reference, whose noise alone gives -36 dB.
    assert results["onebit"]["reference_error_db"] < -34
    assert results["nmse_db"]["blmmse"] < -12


@pytest.mark.parametrize("world", [{"preset": "epa", "redraw": "never", "snr_db": 10.0}], indirect=True)
@pytest.mark.long
def test_the_array_example_carries_an_uplink_through_one_bit(new_usrp, world):
    array = UsrpArray(world)
    results = run_example(
        "uplink",
        "array",
        lambda side: new_usrp(model="B210") if side == "tx" else new_usrp(model="B210", array=array),
        {"compare": {"snr_db": [-4, 8], "blocks": 64}, "uplink": {"receivers": ["joint"]}},
    )
    low, high = results["receivers"]["joint"]["curve"]
    assert (high["blocks"], high["block_errors"], low["lost_frames"]) == (64, 0, 0)
    assert low["block_error_rate"] > 0.5
