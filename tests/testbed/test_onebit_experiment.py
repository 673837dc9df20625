from pathlib import Path

import numpy as np
import pytest
from helpers import db, measure
from rigs import radio_config, receiver, transmitter

import testbed
from testbed.models.onebit.estimators import ESTIMATORS
from testbed.radio.waveform.one_bit import Draw
from testbed.radio.waveform.quantiser import signs_of
from testbed.radio.waveform.sounding import receive_sounding

QUICK = {"onebit.methods": ["ep"], "onebit.draws": 2, "onebit.snr_db": [], "onebit.pilot_counts": [], "sim.snr_db": 10}
FADING = {"sim.channel": "epa", "sim.redraw": "capture", "onebit.all_subcarriers": False}


def page(results):
    return Path(results["folder"], "report.html").read_text()


def test_a_one_bit_receiver_uses_nothing_but_the_raw_signs():
    request = testbed.Sounding()
    samples = measure(request, "pluto-pair", {"radio.tx.channels": range(4), "radio.rx.channels": range(4)}).samples
    draw = Draw([receive_sounding(samples, request)])
    full, one_bit = (draw.observe([each], from_signs=True) for each in (samples, signs_of(samples)))
    assert np.array_equal(signs_of(full.windows), one_bit.windows)
    for part in ("pilots", "carrier", "data_spectra"):
        assert np.array_equal(getattr(full, part), getattr(one_bit, part))


@pytest.mark.long
def test_all_methods_and_yardsticks_are_drawn_in_the_order_that_theory_gives():
    settings = {
        "onebit.methods": list(ESTIMATORS)[:6],
        "sim.preset": "epa",
        "onebit.snr_db": [-5],
        "onebit.pilot_counts": [4],
    }
    results = testbed.run("onebit", QUICK | settings)
    run = results["onebit"]
    own = {
        row["method"]: row
        for row in run["points"] + run["yardsticks"]
        if (row["snr_db"], row["pilot_symbols"]) == (run["snr_db"], 20)
    }
    errors = [own[name]["nmse_db"] for name in ("unquantised", "ep", "near-ml", "blmmse", "bussgang-ls")]
    assert errors == sorted(errors)
    assert own["gamp"]["nmse_db"] < -12
    assert own["bound"]["unscaled_db"] < own["ep"]["unscaled_db"] < -19
    assert own["reference"]["evm_zf_db"] < own["ep"]["evm_zf_db"] < own["bussgang-ls"]["evm_zf_db"]
    assert own["ep"]["ber_zf_high"] < own["ep"]["ber_mrc_low"]
    assert (run["synchronisation"], run["told_the_prior"]) == ("signs", ["full-ep", "near-ml", "gamp", "blmmse"])
    assert all(Path(results["folder"], "figures", f"{name}.pdf").exists() for name in ("nmse", "uplink"))


@pytest.mark.long
def test_plutos_faults_cost_under_2_db_with_synchronisation_from_signs():
    clean, impaired = (
        testbed.run("onebit", QUICK | FADING | {"sim.preset": preset, "onebit.draws": 3})["nmse_db"]["ep"]
        for preset in ("awgn", "pluto-pair")
    )
    assert impaired < clean + 2 < -19


@pytest.mark.long
def test_ep_holds_up_where_distortion_outweighs_the_noise():
    errors = testbed.run("onebit", QUICK | {"sim.snr_db": 40, "onebit.methods": ["ep", "blmmse"]})["nmse_db"]
    assert errors["ep"] < errors["blmmse"]


@pytest.mark.long
def test_a_sounding_that_the_signs_do_not_show_counts_as_lost_and_the_other_way_is_labelled():
    small = QUICK | {"radio.tx.channels": [0], "radio.rx.channels": [0], "onebit.snr_db": [-15], "sim.preset": "awgn"}
    lost = testbed.run("onebit", small)["onebit"]["points"][0]
    assert (lost["lost_draws"], lost["nmse_db"]) == (2, 0)
    helped = testbed.run("onebit", small | {"onebit.synchronisation": "full-resolution"})
    assert helped["onebit"]["points"][0]["nmse_db"] < -3
    assert "Synchronisation: full resolution" in page(helped)


@pytest.mark.long
def test_users_with_their_own_clocks_send_in_turn_also_from_stored_captures():
    settings = (
        QUICK | FADING | {"sim.preset": "pluto-pair", "sim.user_clocks_ppm": [0, -12, 7], "radio.rx.channels": range(8)}
    )
    results = testbed.run("onebit", settings, out="run")
    assert (results["onebit"]["users"], results["onebit"]["pilot_symbols"]) == (3, 21)
    assert results["nmse_db"]["ep"] < -16
    assert "3 users in turn" in page(results)
    assert "summed at full resolution" in page(results)
    assert testbed.run("onebit", settings, captures="run")["nmse_db"] == results["nmse_db"]
    for path in Path("run").rglob("00001-user01.*"):
        path.unlink()
    with pytest.raises(testbed.DataError, match="turn is missing"):
        testbed.run("onebit", settings, captures="run")


@pytest.mark.long
def test_two_free_running_plutos_sound_in_turn(new_pluto):
    first, second, rx = new_pluto(), new_pluto(), new_pluto()
    config = radio_config([transmitter(first), transmitter(second)], receiver(rx))
    results = testbed.run("onebit", config | {key: value for key, value in QUICK.items() if key != "sim.snr_db"})
    assert results["onebit"]["in_turn"]
    assert results["nmse_db"]["ep"] < -15
    assert first.is_silent
    assert second.is_silent


def record_positions(channel):
    """Each position has the fixed antenna and one other, with a phase, delay, noise and pilots of its own."""
    for position in range(1, channel.shape[1]):
        np.savez("pair.npz", H=channel[:, [0, position]], subcarrier_spacing_hz=2e6 / 64)
        settings = {"seed": position, "capture": {"kind": "sounding", "count": 1}}
        sim = {"preset": "pluto-pair", "response_file": "pair.npz", "snr_db": 10}
        radio = {"tx.channels": [0, 1], "rx.channels": [0, 1]}
        testbed.run("capture", settings | {"sim": sim, "radio": radio}, out=f"array/{position}")


@pytest.mark.long
def test_positions_beside_a_fixed_antenna_stack_into_the_true_array(rng, monkeypatch):
    taps = np.exp(2j * np.pi * rng.random((2, 5, 2))) * [1, 0.4]
    channel = np.fft.fft(taps, 64)
    record_positions(np.fft.fftshift(channel, axes=-1))
    estimates = []
    ep = ESTIMATORS["ep"]
    spy = type(ep)(lambda *given: estimates.append(ep.estimate(*given)) or estimates[-1])
    monkeypatch.setitem(ESTIMATORS, "ep", spy)
    results = testbed.run("onebit", QUICK | {"onebit.reference_antenna": 0}, captures="array")
    assert "a synthetic array of 5 antennas" in page(results)
    assert results["onebit"]["synchronisation"] == "full resolution"
    # Relative to the fixed antenna, the common phase and delay drop out.
    found, true = (each[:, 1:, 1:27] * each[:, :1, 1:27].conj() for each in (estimates[-1], channel))
    assert db(1 - np.vdot(found, true).real ** 2 / np.vdot(found, found).real / np.vdot(true, true).real) < -15
    with pytest.raises(testbed.DataError, match=r"Check onebit\.reference_antenna"):
        testbed.run("onebit", QUICK | {"onebit.reference_antenna": 1}, captures="array")
    with pytest.raises(testbed.DataError, match="a folder for each position"):
        testbed.run("onebit", QUICK | {"onebit.reference_antenna": 0}, captures="array/1")
