import numpy as np
import pytest
import torch
from helpers import db, noise, power
from numpy.lib.stride_tricks import sliding_window_view

import testbed
from testbed.models.channels.adversarial import Critic, windows_of
from testbed.models.channels.polynomial import MemoryPolynomial
from testbed.models.channels.settings import ChannelModelSettings


@pytest.mark.parametrize("lag", [11, -5])
@pytest.mark.long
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


@pytest.mark.long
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


@pytest.mark.parametrize(
    ("name", "twin_db", "polynomial_db"), [("dpa_200mhz", -35.3, -31.4), ("apa_200mhz", -38.9, -35.8)]
)
@pytest.mark.long
def test_the_twin_beats_the_memory_polynomial_on_measured_amplifiers(name, twin_db, polynomial_db, data):
    settings = {"channel_model": {"kinds": ["twin", "polynomial"], "max_samples": 40000}}
    scores = testbed.run("fit", settings, recording=data / f"io_pairs/opendpd_{name}.npz")["channel_models"]
    assert scores["twin"]["mean_error_db"] < twin_db
    assert scores["twin"]["generated_noise_db"] == pytest.approx(scores["twin"]["mean_error_db"], abs=1)
    assert scores["polynomial"]["mean_error_db"] < polynomial_db


def textbook_error_db(sent, received, cut):
    """Least squares on the same terms, written apart from the model, with the best of several ridges in hindsight."""

    def taps(samples, reach):
        return sliding_window_view(np.pad(samples, reach), 2 * reach + 1)

    x, y = sent.astype(complex) / sent.std(), (received - received.mean()) / received.std()
    terms = np.c_[taps(x, 10), taps(x.conj(), 5), np.ones(x.size), *(taps(x * abs(x / 2) ** k, 4) for k in (2, 4, 6))]
    fitted, held_out = slice(10, cut - 10), slice(cut + 24, -24)
    gram, target = terms[fitted].conj().T @ terms[fitted], terms[fitted].conj().T @ y[fitted]
    weights = (np.linalg.solve(gram + ridge * cut * np.eye(len(gram)), target) for ridge in (1e-13, 1e-9, 1e-6))
    return min(db(power(terms[held_out] @ each - y[held_out])) for each in weights)


def polynomial_error_db(sent, received, cut):
    model = testbed.fit_channel_model(sent[:cut], received[:cut], "polynomial")
    model.core.noise_power.zero_()
    return db(power((model.sample(sent[cut:]) - received[cut:])[24:-24]) / received.var())


@pytest.mark.parametrize(
    ("name", "lag", "share"),
    [
        ("opendpd_dpa_200mhz", 0, 0.1),
        ("opendpd_dpa_100mhz", 0, 0.3),
        ("opendpd_apa_200mhz", 0, 0.1),
        ("fullduplex_20msps", 11, 0.6),
        ("weblab_pa", 0, 0.9),
    ],
)
def test_the_polynomial_is_as_good_as_its_textbook_form_on_measured_amplifiers(name, lag, share, data):
    pair = np.load(data / f"io_pairs/{name}.npz")
    sent, received = pair["x"][: -lag or None][:40_000], pair["y"][lag:][:40_000]
    cut = int(share * sent.size)
    assert polynomial_error_db(sent, received, cut) < textbook_error_db(sent, received, cut) + 0.2


def test_a_jump_in_a_narrow_signal_does_not_throw_the_polynomial_off(rng):
    """Three periodic blocks that fill a quarter of the band. The fit ends before the first seam."""
    sent = np.fft.ifft(noise(rng, 3, 2048) * (abs(np.fft.fftfreq(2048)) < 1 / 8)).ravel().astype(np.complex64)
    sent /= sent.std()
    received = sent * (1 - 0.02 * abs(sent) ** 2) + 0.03 * noise(rng, sent.size)
    error_db = polynomial_error_db(sent, received, 2000)
    assert db(0.03**2 / received.var()) - 0.2 < error_db < textbook_error_db(sent, received, 2000) + 0.2 < -29


def test_polynomial_weights_without_a_ridge_still_load(rng):
    weights, sent = torch.zeros(60, 2), torch.from_numpy(noise(rng, 1, 100))
    weights[10, 0] = 0.5
    model = MemoryPolynomial(ChannelModelSettings())
    model.load_state_dict({"weights": weights, "noise_power": torch.tensor(0.0), "peak": torch.tensor(9.0)})
    assert torch.allclose(model(sent), 0.5 * sent)


def through(taps, sent, rng):
    """A compressing amplifier, each frame's own taps, a delay of 3 and noise, written apart from the simulator."""
    bent = sent / (1 + (np.abs(sent) / 2) ** 4) ** 0.25
    received = [np.convolve(frame, np.r_[0, 0, 0, own])[: frame.size] for frame, own in zip(bent, taps, strict=True)]
    return received + 0.03 * noise(rng, *sent.shape)


def taps_of(model, rng, draws=1500):
    sent = 0.5 * noise(rng, 200)
    basis = np.stack([np.r_[np.zeros(delay), sent[: 200 - delay]] for delay in range(3, 8)], axis=1)
    return np.linalg.lstsq(basis, model.sample(np.tile(sent, (draws, 1))).T)[0].T


@pytest.mark.parametrize("steady", [0.0, 2.0])
@pytest.mark.long
def test_the_twin_draws_rayleigh_and_rician_taps_with_their_powers_and_correlation(steady, rng):
    sizes, sent = np.array([1, 0.8, 0.5, 0.3, 0.2]), noise(rng, 500, 256)
    taps = noise(rng, 500, 5)
    taps[:, 1] = 0.8 * taps[:, 0] + 0.6 * taps[:, 1]
    taps = (taps * sizes + [steady, 0, 0, 0, 0]) * np.exp(2j * np.pi * rng.random((500, 1)))
    drawn = taps_of(testbed.fit_channel_model(sent, through(taps, sent, rng), kind="twin"), rng)
    assert db(np.mean(np.abs(drawn) ** 2, axis=0) / np.mean(np.abs(taps) ** 2, axis=0)) == pytest.approx(0, abs=0.6)
    assert np.abs(drawn).std(axis=0) == pytest.approx(np.abs(taps).std(axis=0), rel=0.15)
    assert abs(np.corrcoef(drawn.T)[0, 1]) == pytest.approx(abs(np.corrcoef(taps.T)[0, 1]), abs=0.08)


@pytest.mark.long
def test_the_twin_keeps_two_modes_apart(rng):
    rooms, sent = np.array([[1, 0.7, 0, 0, 0], [1, 0, 0, -0.7j, 0]]), noise(rng, 200, 256)
    taps = rooms[(rng.random(200) < 0.3).astype(int)] + 0.03 * noise(rng, 200, 5)
    drawn = taps_of(testbed.fit_channel_model(sent, through(taps, sent, rng)), rng)
    distances = np.linalg.norm(drawn[:, None] - rooms, axis=-1)
    assert np.quantile(distances.min(axis=1), 0.95) < 0.25
    assert distances.argmin(axis=1).mean() == pytest.approx(0.3, abs=0.08)


@pytest.mark.long
def test_the_twin_finds_lag_dc_compression_and_signal_dependent_noise(rng):
    sent, fresh = noise(rng, 1, 20000), noise(rng, 1, 3000)

    def mean(samples):
        return 40 * np.roll(samples / (1 + np.abs(samples) ** 4 / 16) ** 0.25, 137) + 9j

    model = testbed.fit_channel_model(sent, mean(sent) + (mean(sent) - 9j) * 0.05 * noise(rng, 1, 20000))
    draws = np.stack([model.sample(fresh, seed)[0, 200:] for seed in range(60)])
    clean = mean(fresh)[0, 200:]
    assert db(power(draws.mean(axis=0) - clean) / power(clean)) < -36
    assert np.median(draws.std(axis=0) / np.abs(clean - 9j)) == pytest.approx(0.05, rel=0.15)


@pytest.mark.long
def test_adversarial_refinement_moves_the_twin_and_keeps_it_close():
    settings = {"channel_model": {"kinds": ["twin"], "captures": 1, "held_out_captures": 1}}
    plain, refined = (
        testbed.run("fit", settings | {"channel_model.adversarial_steps": steps})["channel_models"]["twin"]
        for steps in (0, 20)
    )
    assert plain["mean_error_db"] != refined["mean_error_db"] < plain["mean_error_db"] + 0.5
    assert plain["predicted_errors"]["block_error_rate"] == pytest.approx(
        plain["measured_errors"]["block_error_rate"], abs=0.1
    )


@pytest.mark.long
def test_a_fitted_model_serves_as_the_simulators_channel():
    settings = {"sim.preset": "random-taps", "channel_model": {"kinds": ["twin", "polynomial"], "captures": 4}}
    fitted = testbed.run("fit", settings)
    twin, polynomial = fitted["channel_models"].values()
    assert twin["tap_power_error_db"] < 1.5 < polynomial["tap_power_error_db"]
    assert twin["generated_tap_spread_db"] == pytest.approx(twin["measured_tap_spread_db"], abs=1)
    assert twin["sliced_wasserstein"] < polynomial["sliced_wasserstein"]
    home = testbed.run("check", {"sim.model_file": f"{fitted['folder']}/weights/twin-channel.safetensors"})
    assert home["ok"]
    # Five equal taps, half a microsecond apart.
    assert home["delay_spread_s"] == pytest.approx(2**0.5 / 2e6, rel=0.15)


def test_the_critics_slopes_are_those_of_autograd():
    critic = Critic(testbed.load_config().channel_model, memory=3)
    windows = windows_of(torch.randn(5, 22, dtype=torch.complex64), 3)
    received = torch.randn(5, 16, dtype=torch.complex64, requires_grad=True)
    (expected,) = torch.autograd.grad(critic(windows, received).sum(), received, create_graph=True)
    both = critic.slopes(windows, received.detach()), torch.view_as_real(expected)
    torch.testing.assert_close(*both)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), critic.layers[0].weight) for each in both))
