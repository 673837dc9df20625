"""Training on other devices. Torch's "meta" device holds no values, so any transfer to the host fails on it."""

import numpy as np
import pytest
import torch
from helpers import TINY
from modules import Cubic, Table, TwoLayers, plan_for

import testbed
from testbed.models.autoencoder.differentiable import random_taps
from testbed.models.autoencoder.offline import ThroughChannel, WarmUp
from testbed.models.channels.fitting import CHANNEL_MODELS, ChannelModel
from testbed.models.onebit import two_stage
from testbed.models.onebit.settings import Context, NetworkSettings

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("parts", ["likelihood", "prior-fed", "own"])
@pytest.mark.parametrize("iterations", [0, 2])
def test_autoencoder_steps_stay_on_the_device(parts, iterations, monkeypatch):
    monkeypatch.setattr("testbed.models.autoencoder.offline.progress_figures", lambda *_: {})
    testbed.register_setup("own", mapper=Table(), shaper=Cubic(), receiver=TwoLayers(), trained_by="twin")
    settings = {"training.decoder_iterations": iterations} | ({} if parts == "own" else {"autoencoder.demapper": parts})
    plan = plan_for(settings, "own" if parts == "own" else "sim", "meta")
    channels = [random_taps, *(ChannelModel(kind, plan.channel_model).to("meta") for kind in CHANNEL_MODELS)]
    for trainer in [
        *(ThroughChannel(plan, channel) for channel in channels),
        *[WarmUp(plan)] * (parts != "likelihood"),
    ]:
        assert trainer.update(1, None) == trainer.update(trainer.steps - 1, None) == {}
        assert trainer.receiver.state_dict()["0.exp_avg"].is_meta


def test_wgan_steps_stay_on_the_device():
    core = ChannelModel("wgan", testbed.load_config().channel_model).to("meta").core
    samples = torch.empty(4, 100, dtype=torch.complex64, device="meta")
    assert core.fit_step(samples, samples, core.optimisers(), 0.5).is_meta


def test_one_bit_networks_stay_on_the_device_until_their_result(monkeypatch):
    results = []
    monkeypatch.setattr(two_stage, "choose_device", torch.device)
    monkeypatch.setattr(
        two_stage, "_unstacked", lambda values: results.append(values) or np.ones(values.chunk(2, -1)[0].shape)
    )
    context = Context(networks=NetworkSettings(stage_one_steps=2, stage_two_steps=2), device="meta")
    two_stage.stage_two(two_stage.stage_one(np.ones((2, 4, 64)), np.ones((1, 4, 64)), context)[None], [context])
    assert [values.is_meta for values in results] == [True, True]


@pytest.mark.gpu
@needs_gpu
@pytest.mark.parametrize(("trained_on", "used_on"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_weights_move_between_devices(trained_on, used_on):
    settings = TINY | {
        "compare.setups": ["sim", "rl", "wgan"],
        "compare.snr_db": [7.5],
        "training.tx_learning_rate": 0.01,
    }
    first = testbed.run("compare", settings | {"training.device": trained_on})
    again = testbed.run("compare", settings | {"training.device": used_on}, weights=first["folder"])
    for name, setup in first["setups"].items():
        assert again["setups"][name]["curve"][0]["block_errors"] == pytest.approx(
            setup["curve"][0]["block_errors"], abs=2
        )


@pytest.mark.gpu
@needs_gpu
def test_the_one_bit_networks_reach_their_figure_on_a_gpu():
    results = testbed.run(
        "onebit", {"sim.preset": "epa", "sim.snr_db": 0, "training.device": "cuda", "onebit.snr_db": []}
    )
    assert results["nmse_db"]["two-stage"] < results["nmse_db"]["bussgang-ls"] - 4
