"""The yardstick that is told the channel, the twin that moves, and `deep-rx`."""

import numpy as np
import pytest
import torch
from helpers import TINY, db, frames, measure, noise, power
from modules import TwoLayers, plan_for
from scipy import special

import testbed
from testbed.experiments.truth import teller
from testbed.models.threshold import qam_bmi
from testbed.models.transceiver.receivers import exact_receiver
from testbed.radio.waveform.delay_profiles import delay_profile
from testbed.radio.waveform.payload import payload_of
from testbed.radio.waveform.receiver import receive

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.mark.parametrize("link", [{"sim.preset": "mobile"}, {"sim.preset": "awgn", "sim.phase_noise_hz": 20.0}])
def test_told_the_channel_the_receiver_is_left_with_the_noise_alone(link):
    config, request = testbed.load_config(link | {"sim.snr_db": 12.0}), frames(count=50)
    with testbed.open_station(config) as station:
        capture = station.measure(request)
    estimated = receive(capture.samples, request)
    told, sent = teller(config)(estimated, capture), payload_of(request).symbols[estimated.indices]
    gains = np.abs(told.grid.channel[:, 0, 0][:, told.grid.is_data])
    told_error, own_error = (power((each.symbols - sent) * gains) for each in (told, estimated))
    assert db(told_error / told.grid.noise.mean()) == pytest.approx(0, abs=0.2)
    assert told_error < own_error


def test_true_channel_is_refused_where_no_truth_is_known():
    remote = {"link.connect": "127.0.0.1:9", "compare.setups": ["true-channel"]}
    with pytest.raises(testbed.ConfigError, match="needs the simulator on this computer"):
        testbed.run("compare", remote)


@pytest.mark.long
def test_on_mobile_both_receivers_lose_the_blocks_that_outage_theory_loses(rng):
    settings = {"sim.preset": "mobile", "compare.snr_db": [11.0], "compare.blocks": 1600}
    setups = testbed.run("compare", settings | {"compare.setups": ["qam-csi", "true-channel"]})["setups"]
    (own,), (told,) = (each["curve"] for each in setups.values())
    delays_s, powers = delay_profile("eva")
    responses = noise(rng, 5000, 9) * powers**0.5 @ np.exp(-2j * np.pi * delays_s[:, None] * np.arange(52) * 31250)
    levels = np.arange(-20.0, 35.0)
    information = np.interp(db(np.abs(responses) ** 2) + told["snr_db"], levels, [qam_bmi(4, each) for each in levels])
    # The code loses half its blocks at 6.1 dB on AWGN.
    outage = np.mean(information.mean(axis=1) < qam_bmi(4, 6.1))
    assert told["block_error_rate_low"] < outage < told["block_error_rate_high"]
    assert own["block_error_rate"] < 1.2 * told["block_error_rate"]


def clarke_pairs(rng, doppler, line_of_sight=0.0, count=96, length=1000):
    """Two paths, each a sum of rays."""
    sent, times = noise(rng, count, length), np.arange(count * length)[:, None]
    gains = [np.exp(2j * np.pi * (doppler * np.cos(2 * np.pi * rng.random(24)) * times + rng.random(24))) for _ in "ab"]
    first, second = (each.sum(axis=1).reshape(sent.shape) / 24**0.5 for each in gains)
    return sent, (line_of_sight + first) * sent + 0.5 * second * np.roll(sent, 2, axis=1) + 0.03 * noise(
        rng, *sent.shape
    )


@pytest.mark.long
@pytest.mark.parametrize(("doppler", "line_of_sight"), [(1.5e-4, 0.0), (4e-4, 3.0)])
def test_the_twin_learns_doppler_and_moves_as_clarke_says(doppler, line_of_sight, rng, monkeypatch):
    monkeypatch.setattr("testbed.models.channels.distortion._MAX_SAMPLES", 2**12)
    monkeypatch.setattr("testbed.models.channels.distortion._ROUGH_SAMPLES", 2**12)
    twin = testbed.fit_channel_model(*clarke_pairs(rng, doppler, line_of_sight))
    assert twin.doppler == pytest.approx(doppler, rel=0.25)
    if not line_of_sight:
        sent = noise(rng, 40, 1000)
        gains = np.stack([(twin.sample(sent, seed) * sent.conj()).mean(axis=1) for seed in range(8)])
        correlation = np.mean(gains[:, 2:] * gains[:, :-2].conj()).real / power(gains)
        assert correlation == pytest.approx(special.j0(2 * np.pi * twin.doppler * 2000), abs=0.15)


@pytest.mark.long
def test_a_receiver_trains_on_far_more_frames_than_were_sent():
    testbed.register_setup("mine", receiver=TwoLayers(), trained_by="twin")
    settings = {"sim.preset": "mobile", "training.setup": "mine", "channel_model.captures": 1}
    results = testbed.run("train", settings | {"training.generated_steps": 300, "training.tuning_captures": 0})
    assert results["setups"]["mine"]["channel_model"]["doppler"] * 2e6 == pytest.approx(200, rel=0.4)
    # An untrained receiver has none, and Gray QAM on Rayleigh fading at this SNR has at most 1.95.
    assert 1.1 < results["bmi"] < 1.95
    assert results["tx_updates"] == 0


@pytest.mark.parametrize("antennas", [1, 2])
def test_deep_rx_starts_as_the_classical_receiver(antennas):
    request = frames(count=3)
    capture = measure(request, "cheap-radio", {"radio.rx.channels": list(range(antennas))}, snr_db=12)
    grid = receive(capture.samples, request).grid
    with torch.no_grad():
        llrs = plan_for({}, "deep-rx").model.receiver(grid.to("cpu")).numpy()
    assert llrs == pytest.approx(exact_receiver(testbed.qam(4))(grid), abs=2e-3)


@pytest.mark.long
def test_deep_rx_learns_to_undo_an_image_that_it_is_not_told_of():
    link = {"sim.preset": "awgn", "sim.iq_image_db": -14.0, "training.setup": "deep-rx"}
    results = testbed.run("train", link | {"training.tuning_captures": 3, "training.receiver_steps": 120})
    history = results["setups"]["deep-rx"]["history"]
    assert history["tuning/bmi"][-1][1] > history["tuning/baseline_bmi"][-1][1] + 0.05


@pytest.mark.long
@pytest.mark.parametrize(
    "settings",
    [
        {"frame.pilots": "none"},
        {"autoencoder.deep_rx": "large", "autoencoder.bfloat16": True, "training.batch_blocks": 8},
    ],
    ids=["no pilots", "large"],
)
def test_the_other_forms_of_deep_rx_train_and_open_again(settings, monkeypatch):
    monkeypatch.setattr("testbed.experiments.training.train.SCORING_CAPTURES", 1)
    monkeypatch.setattr("testbed.models.autoencoder.on_captures._POOL_FRAMES", 50)
    settings = TINY | settings | {"sim.preset": "awgn", "training.setup": "deep-rx", "training.generated_steps": 2}
    results = testbed.run("train", settings)
    points = np.array(results["constellation"]) @ [1, 1j]
    assert np.allclose(points, testbed.qam(4), atol=1e-5) == ("frame.pilots" not in settings)
    assert testbed.load_setup(
        f"{results['folder']}/weights/deep-rx.safetensors"
    ).request().constellation == pytest.approx(points)
