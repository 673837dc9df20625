import numpy as np
import pytest
import torch
from helpers import db, noise, power

import testbed


@pytest.mark.parametrize("lag", [11, -5])
def test_the_wgan_learns_taps_lag_scale_and_dc(lag, rng):
    def channel(sent):
        return 300 * np.roll(sent + 0.4j * np.roll(sent, 1, axis=1), lag, axis=1) + 50

    sent, fresh = 0.1 * noise(rng, 20, 500), 0.1 * noise(rng, 4, 500)
    model = testbed.fit_channel_model(sent, channel(sent) + 3 * noise(rng, 20, 500), kind="wgan", steps=700)
    draws = np.stack([model.sample(fresh, seed=seed) for seed in range(8)])[..., 20:-20]
    assert db(power(draws.mean(axis=0) - channel(fresh)[:, 20:-20]) / 30**2) < -17
    assert draws.std(axis=0).mean() > 0.3
    assert np.array_equal(model.sample(fresh, seed=0)[:, 20:-20], draws[0])

    tracked = torch.from_numpy(fresh).requires_grad_()
    model(tracked).abs().sum().backward()
    assert tracked.grad.abs().min() > 0


def test_the_wgan_fits_a_measured_amplifier_better_than_one_gain(data):
    results = testbed.run(
        "fit",
        {"channel_model.kinds": ["wgan"], "channel_model.steps": 1500},
        recording=data / "io_pairs/opendpd_dpa_200mhz.npz",
    )
    # A complex gain alone leaves -19.7 dB.
    assert results["channel_models"]["wgan"]["mean_error_db"] < -22
    assert results["channel_models"]["wgan"]["response_error_db"] < -25
    stored = testbed.load_channel_model(f"{results['folder']}/weights/wgan-channel.safetensors")
    recording = np.load(data / "io_pairs/opendpd_dpa_200mhz.npz")
    assert db(power(stored.sample(recording["x"]) - recording["y"]) / power(recording["y"])) < -20


@pytest.mark.parametrize(
    ("received", "message"),
    [
        (np.ones((2, 999)), "same shape"),
        (np.zeros((1, 999)), "silent"),
        (np.full((1, 999), np.nan), "finite"),
    ],
)
def test_unusable_pairs_are_refused(received, message, rng):
    with pytest.raises(testbed.DataError, match=message):
        testbed.fit_channel_model(noise(rng, 1, 999), received)
