from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import ROOT, TINY, awgn_grid, db, drifted, noise, power, quadrature_bmi, self_training_errors
from modules import plan_for

import testbed
from testbed.models.autoencoder.differentiable import grid_through
from testbed.models.autoencoder.offline import ThroughChannel, WarmUp
from testbed.models.decoding.demapping import gaussian_log_likelihoods
from testbed.models.torch_tools import seeded
from testbed.run_files.weights import load_autoencoder

QAM_BMI = 2.278


def train(trainer):
    for step in range(trainer.steps):
        trainer.update(step, None)


def losses_on_awgn(plan, iterations, snr_db, frames, rng):
    _, labels, grid = awgn_grid(testbed.qam(4), snr_db, frames, rng)
    return plan.objective(iterations)(plan.model.receiver, grid.to("cpu"), torch.tensor(labels).long())


@pytest.mark.long
def test_reinforcement_finds_points_better_than_qam_through_the_whole_chain():
    results = testbed.run("train", {"sim.preset": "awgn", "autoencoder.hidden_units": 16, "training.setup": "rl"})
    assert results["tx_updates"] == 100
    assert quadrature_bmi(results["constellation"], 6.4) > 2.315
    assert results["bmi"] == pytest.approx(quadrature_bmi(results["constellation"], 6.4), abs=0.03)


def test_gradients_through_ofdm_find_points_better_than_qam():
    plan = plan_for({"autoencoder.hidden_units": 16, "training.offline_steps": 300})
    train(ThroughChannel(plan, lambda sent: 0.3j * sent))
    assert quadrature_bmi(plan.model.modulator().constellation, 6.4) > 2.31


@pytest.mark.long
def test_the_prior_fed_network_learns_to_demap_and_to_use_priors(rng):
    plan = plan_for(
        {"autoencoder.demapper": "prior-fed", "autoencoder.hidden_units": 48, "training.warmup_steps": 1500}
        | {"training.snr_range_db": [6, 10]}
    )
    train(WarmUp(plan))
    assert plan.objective().bmi(losses_on_awgn(plan, 0, 6.4, 75, rng)) == pytest.approx(QAM_BMI, abs=0.025)
    # Between the levels 1 and 3, the outer one speaks for a larger sign LLR than the inner one.
    grid = SimpleNamespace(equalised=torch.full((2,), 0.6 + 0j), equalised_noise=torch.full((2,), 0.23))
    llrs = plan.model.receiver(grid, torch.tensor([[0, 9.0, 0, 0], [0, -9.0, 0, 0]]))
    # By Bayes' rule they are -9.9 and -3.3.
    assert llrs[0, 0] < llrs[1, 0] - 1


@pytest.mark.parametrize("demapper", ["likelihood", "prior-fed"])
def test_words_that_decode_still_give_a_gradient_through_the_decoder(demapper, rng):
    plan = plan_for({"autoencoder.demapper": demapper})
    objective, labels = (
        plan.objective(40),
        torch.tensor(plan.model.design.placement.layout.draw(4, 5)[1]).long().view(1, -1),
    )
    with seeded(0):
        grid = grid_through(plan.model, torch.clone, labels, 9.0, antennas=1)
    objective(plan.model.receiver, grid, labels).transmitter.mean().backward()
    for gradient in (plan.model.mapper.table.grad, plan.model.receiver.network[-1].weight.grad):
        assert gradient.isfinite().all()
        assert gradient.abs().max() > 1e-4


@pytest.mark.parametrize("bits", range(2, 9))
@pytest.mark.parametrize(("setup", "demapper", "iterations"), [("rl", "likelihood", 0), ("sim", "prior-fed", 2)])
@pytest.mark.long
def test_every_size_trains_and_keeps_mean_0_and_power_1(bits, setup, demapper, iterations):
    settings = {
        "autoencoder.bits_per_symbol": bits,
        "autoencoder.demapper": demapper,
        "training.decoder_iterations": iterations,
    }
    points = np.array(testbed.run("train", TINY | settings | {"training.setup": setup})["constellation"]) @ [
        1,
        1j,
    ]
    assert (points.size, abs(points.mean()), np.mean(abs(points) ** 2)) == pytest.approx((2**bits, 0, 1), abs=1e-5)
    assert not np.allclose(points, testbed.qam(bits), atol=1e-3)


def test_diverged_weights_are_never_sent():
    model = plan_for({}).model
    model.receiver.network[0].weight.data[0, 0] = np.nan
    with pytest.raises(testbed.TrainingError, match="diverged"):
        model.modulator()


@pytest.mark.long
def test_the_twin_finds_points_better_than_qam_with_one_update():
    settings = {
        "training.setup": "twin",
        "autoencoder.hidden_units": 16,
        "training.offline_steps": 300,
        "channel_model.captures": 1,
    }
    results = testbed.run("train", settings | {"sim.preset": "pluto-pair", "training.tuning_captures": 1})
    assert results["tx_updates"] == 1
    assert quadrature_bmi(results["constellation"], 6.4) > 2.31


@pytest.mark.parametrize("setup", ["wgan", "twin"])
@pytest.mark.long
def test_each_round_measures_with_the_newest_points(setup):
    results = testbed.run("train", TINY | {"training.setup": setup, "training.rounds": 2})
    first, second = (
        testbed.read_capture(f"{results['folder']}/captures/{setup}/{stage}-00000").request.constellation
        for stage in ("channel", "channel-2")
    )
    assert results["tx_updates"] == 2
    assert np.allclose(first, testbed.qam(4), atol=1e-6)
    assert not np.allclose(first, second, atol=1e-2)


@pytest.mark.long
def test_self_training_follows_a_drifting_transmitter_and_does_a_steady_one_no_harm():
    settings = {"sim.preset": "awgn", "training.setup": "nn-rx", "training.tuning_captures": 0}
    weights = f"{testbed.run('train', settings)['folder']}/weights/nn-rx.safetensors"
    frozen, adapting = self_training_errors(
        weights, [drifted(testbed.qam(4), amount) for amount in np.linspace(0, 1, 24)], 8.0
    )[:, -4:].sum(axis=1)
    assert adapting < frozen / 3
    frozen, adapting = self_training_errors(weights, [testbed.qam(4)] * 10, 6.5).sum(axis=1)
    assert 50 < adapting < 1.02 * frozen


def test_the_table_follows_the_network_at_every_noise_level(rng):
    model = load_autoencoder(ROOT / "tests/stored/v1/weights/twin.safetensors")[0]
    with torch.no_grad():
        model.receiver.network[-1].weight.normal_(0, 0.3, generator=torch.Generator().manual_seed(0))
    points, levels = model.modulator().constellation, (10 ** rng.uniform(-4, 4, (4, 1, 31, 52))).astype(np.float32)
    symbols = points[rng.integers(0, 16, levels.shape)] + np.sqrt(levels) * noise(rng, *levels.shape)
    grid = awgn_grid(points, 0, 4, rng)[2].replace(equalised=symbols, equalised_noise=levels)
    tabled, exact = (model.transceiver(each).receiver.label_log_likelihoods(grid) for each in ("8-bit", "sum-product"))
    assert db(power(tabled - exact) / power(exact - gaussian_log_likelihoods(symbols, levels, points))) < -30
