import dataclasses
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, TINY, frames, measure

import testbed
from testbed.experiments.counting.error_counting import Outcome, Tally
from testbed.models.autoencoder.setups import SETUPS
from testbed.models.transceiver.chain import exact_transceiver
from testbed.radio.station import LocalStation
from testbed.radio.waveform import payload
from testbed.radio.waveform.receiver import receive


@pytest.fixture
def requests(monkeypatch):
    """Every request that reaches the station."""
    seen, original = [], LocalStation.measure
    monkeypatch.setattr(LocalStation, "measure", lambda self, request: seen.append(request) or original(self, request))
    return seen


@pytest.mark.long
@pytest.mark.parametrize("sweep", ["noise", "gain"])
def test_qam_on_awgn_needs_the_snr_of_the_reference(sweep):
    settings = {
        "sim.preset": "awgn",
        "compare": {"setups": ["qam-csi"], "sweep": sweep, "snr_db": [6.5, 6.75, 7.0], "blocks": 3000},
    }
    results = testbed.run("compare", settings)
    setup = results["setups"]["qam-csi"]
    # Perfect synchronisation and a flooding decoder need 6.82 dB.
    assert setup["required_snr_db"] == pytest.approx(6.82, abs=0.1)
    assert setup["required_snr_interval_db"][0] < setup["required_snr_db"] < setup["required_snr_interval_db"][1]
    assert [row["snr_db"] for row in setup["curve"]] == pytest.approx([6.5, 6.75, 7.0], abs=0.1)
    assert ("adding noise" in Path(results["folder"], "report.html").read_text()) == (sweep == "noise")


@pytest.mark.long
def test_knowing_each_subcarriers_noise_gains_a_decibel_in_the_office():
    settings = {"compare": {"setups": ["qam", "qam-csi"], "blocks": 800, "enough_errors": 50, "step_db": 0.4}}
    gain = testbed.run("compare", settings)["setups"]["qam-csi"]["gain_over"]["qam"]
    assert 0.9 < gain["db"] < 1.6


def test_a_wrong_payload_changes_no_decoded_bit(monkeypatch):
    request, config = frames(count=8), testbed.load_config()
    samples, transceiver = measure(request, "office", snr_db=7.2).samples, exact_transceiver(testbed.qam(4))

    def decode_and_count():
        reception, tally = receive(samples, request), Tally()
        decoded = transceiver.decode(reception, request, config.autoencoder)
        tally.count(Outcome.of(payload.payload_of(request).information, decoded.indices, decoded.bits))
        return decoded.bits, tally.blocks.errors

    decoded, errors = decode_and_count()
    draw = payload.BlockLayout.draw
    monkeypatch.setattr(payload.BlockLayout, "draw", lambda self, blocks, seed, data: draw(self, blocks, seed + 1))
    decoded_again, errors_now = decode_and_count()
    assert np.array_equal(decoded, decoded_again)
    assert 0 < errors < errors_now == 32


def test_a_lost_frame_counts_as_errors():
    request, tally = frames(count=3), Tally()
    sent, found = payload.payload_of(request).information, np.array([2, 0])
    tally.count(Outcome.of(sent, found, sent[found]))
    assert (tally.blocks.errors, tally.bits.errors, tally.lost_frames) == (4, 1296, 1)


@pytest.mark.long
def test_setups_take_turns_on_seeds_that_training_never_saw(requests):
    testbed.run("compare", TINY | {"compare.setups": ["qam", "rl"], "compare.snr_db": [9.0]})
    training, evaluation = requests[:-8], requests[-8:]
    assert not {each.seed for each in training} & {each.seed for each in evaluation}
    assert [np.array_equal(each.constellation, testbed.qam(4)) for each in evaluation] == [
        True,
        False,
        False,
        True,
    ] * 2
    assert [each.seed for each in evaluation[::2]] == [each.seed for each in evaluation[1::2]]


@pytest.mark.long
def test_stored_weights_give_the_result_of_the_run_that_made_them():
    settings = TINY | {
        "compare.setups": ["qam-csi", "rl"],
        "compare.snr_db": [7.5],
        "autoencoder.bits_per_symbol": 3,
    }
    first = testbed.run("compare", settings, out="first")
    again = testbed.run("compare", {"compare.snr_db": [7.5], "compare.blocks": 64}, weights="first")
    assert list(again["setups"]) == ["qam", "qam-csi", "rl"]
    assert again["setups"]["rl"] == first["setups"]["rl"]
    with pytest.raises(testbed.DataError, match=r"no wgan\.safetensors"):
        testbed.run("compare", {"compare.setups": ["rl", "wgan"]}, weights="first")


@pytest.mark.long
def test_a_link_too_poor_to_cross_gives_null():
    setup = testbed.run("compare", TINY | {"compare.setups": ["qam"], "sim.snr_db": 4})["setups"]["qam"]
    assert setup["required_snr_db"] is None
    assert setup["curve"][0]["snr_db"] == pytest.approx(3.7, abs=0.5)


def test_points_above_the_link_are_refused_before_training(requests):
    with pytest.raises(testbed.ConfigError, match="the link has"):
        testbed.run("compare", {"compare.snr_db": [20], "sim.snr_db": 10})
    assert not any(getattr(each, "exploration_std", 0) for each in requests)


@pytest.mark.parametrize("experiment", ["capture", "train", "compare", "fit", "onebit"])
def test_a_dead_link_gives_an_error_and_no_numbers(experiment):
    with pytest.raises(testbed.RadioError, match="found"):
        testbed.run(experiment, TINY | {"sim.snr_db": -40}, out="run")
    assert not Path("run/results.json").exists()


def test_captures_of_an_earlier_request_never_enter_training(monkeypatch):
    original = LocalStation.measure

    def stale(self, request):
        return dataclasses.replace(original(self, request.model_copy(update={"seed": 1})), request=request)

    monkeypatch.setattr(LocalStation, "measure", stale)
    with pytest.raises(testbed.RadioError, match="No frames"):
        testbed.run("train", TINY)


@pytest.mark.long
def test_refining_from_decoded_data_saves_blocks_between_free_running_radios():
    settings = {"sim.preset": "pluto-pair", "compare": {"setups": ["qam-csi"], "snr_db": [6.8, 7.3], "blocks": 2000}}
    plain, refined = (
        testbed.run("compare", settings | {"autoencoder.refine": refine})["setups"]["qam-csi"]["curve"]
        for refine in (False, True)
    )
    assert refined[0]["block_errors"] < 0.85 * plain[0]["block_errors"]
    assert refined[1]["block_error_rate"] < 0.01


@pytest.mark.long
def test_a_runs_evaluation_captures_are_not_trained_on():
    testbed.run("compare", TINY | {"compare.setups": ["qam"], "compare.snr_db": [8.0, 9.0]}, out="run")
    with pytest.raises(testbed.DataError, match="holds 0 captures"):
        testbed.run("train", {"training.setup": "nn-rx"}, captures="run/captures/evaluation")


@pytest.mark.long
def test_a_constellation_in_a_file_is_one_more_setup():
    Path("8 PSK.csv").write_text(
        "re,im\n"
        + "".join(f"{3 * np.cos(turn)},{3 * np.sin(turn)}\n" for turn in np.pi / 4 * np.array([0, 1, 3, 2, 7, 6, 4, 5]))
    )
    settings = {"setups": ["qam-csi"], "constellation_files": ["8 PSK.csv"], "blocks": 400, "snr_db": [4.2]}
    try:
        setups = testbed.run("compare", {"sim.preset": "awgn", "compare": settings})["setups"]
    finally:
        del SETUPS["own-8-psk"]
    assert np.hypot(*np.transpose(setups["own-8-psk"]["constellation"])) == pytest.approx(1)
    assert 0.01 < setups["own-8-psk"]["curve"][0]["block_error_rate"] < 0.95


@pytest.mark.long
def test_counting_stops_once_the_interval_is_tight_and_names_its_decoder():
    settings = {"setups": ["qam-csi"], "snr_db": [6.5], "blocks": 10**9, "precision": 0.25}
    results = testbed.run("compare", {"sim.preset": "awgn", "compare": settings, "autoencoder.decoder": "sum-product"})
    (row,) = results["setups"]["qam-csi"]["curve"]
    assert 0.3 < (row["block_error_rate_high"] - row["block_error_rate_low"]) / row["block_error_rate"] <= 0.5
    assert results["compare"]["decoder"].startswith("layered sum-product")


@pytest.mark.long
def test_a_constellation_in_a_file_joins_stored_weights():
    np.save("qam.npy", testbed.qam(4))
    settings = {"constellation_files": ["qam.npy"], "blocks": 16, "snr_db": [9]}
    try:
        setups = testbed.run("compare", {"compare": settings}, weights=ROOT / "tests/stored/v1")["setups"]
    finally:
        del SETUPS["own-qam"]
    assert list(setups) == ["qam", "qam-csi", "twin", "own-qam"]
