"""Training steps as a GPU needs them, tested without one: no trip to the host, and the same result when replayed."""

import contextlib

import pytest
import torch
from helpers import frames, measure
from modules import Cubic, TwoLayers, plan_for
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import testbed
from testbed.models.amplifier.drive_search import EmissionLimit
from testbed.models.amplifier.twin import AmplifierTwin
from testbed.models.autoencoder.amplified import Amplifier, ThroughAmplifier
from testbed.models.autoencoder.differentiable import random_taps
from testbed.models.autoencoder.networks import Constellation
from testbed.models.autoencoder.offline import ThroughChannel, WarmUp
from testbed.models.autoencoder.on_captures import ReceiverTraining
from testbed.models.autoencoder.reinforcement import PolicyGradient
from testbed.models.channels.fitting import ChannelFitting, new_channel_model, pairs_of
from testbed.radio.waveform.demodulation import frames_in

STEPS = 7
SMALL = {"training.batch_blocks": 4, "autoencoder.hidden_units": 8, "training.tuning_captures": 1}
SMALL |= {f"training.{each}": STEPS for each in ("offline_steps", "warmup_steps", "receiver_steps", "tx_updates")}


class Tape(TorchDispatchMode):
    """As a CUDA graph does, it repeats each operation with the same arguments, on the same memory."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, arguments=(), named=None):
        result = operation(*arguments, **(named or {}))
        if not operation.is_view and torch.Tag.inplace_view not in operation.tags and operation.namespace == "aten":
            self.calls.append((operation, arguments, named or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for operation, arguments, named, result in self.calls:
            again = operation(*arguments, **named)
            for old, new in zip(tree_leaves(result), tree_leaves(again), strict=True):
                if isinstance(old, torch.Tensor) and old is not new and not old._is_zerotensor():
                    old.data.copy_(new.reshape(old.shape))


class TapeGraphs:
    """Recording does the work, so the first replay does nothing."""

    eagerly = contextlib.nullcontext
    replays = 0

    def capture(self, work):
        with Tape() as tape:
            result = work()
        replays = iter([lambda: None])

        def replay():
            TapeGraphs.replays += 1
            next(replays, tape.replay)()

        return replay, result


class HostTrips(TorchDispatchMode):
    """On the meta device, reading a value fails by itself. This also notes every upload."""

    def __init__(self):
        super().__init__()
        self.uploads = []

    def __torch_dispatch__(self, operation, types, arguments=(), named=None):
        result = operation(*arguments, **(named or {}))
        tensors = [each for each in tree_leaves((arguments, named)) if isinstance(each, torch.Tensor)]
        is_new = "lift_fresh" in str(operation)
        if is_new or any(each.is_cpu and (each.ndim or "copy" in str(operation)) for each in tensors):
            self.uploads.append(str(operation))
        return result


class Watching(TapeGraphs):
    def capture(self, work):
        with HostTrips() as trips:
            work()
        raise StopIteration(trips.uploads)


def found_frames(plan, count=3):
    design = plan.model.design
    request = frames(count=count, frame=design.frame, exploration_std=0.1)
    return frames_in(measure(request).samples, request)


def through(kind):
    def build(plan):
        channel = new_channel_model(kind.removeprefix("moving "), plan.channel_model, 0, plan.model.device)
        if kind.endswith("twin"):
            channel.core.motion.moves = kind == "moving twin"
            for each in (channel.core.taps.mean.data, channel.core.motion.scattered):
                each.fill_(0.1)
        return ThroughChannel(plan, channel)

    return build


def amplified(plan):
    object.__setattr__(plan, "limit", EmissionLimit(30, plan.model.design.frame))
    trainer = ThroughAmplifier(plan, Amplifier(plan, AmplifierTwin.generic()), "offline", STEPS, 0.0)
    # These come once with each new twin, before the steps.
    trainer._linearise = trainer._drive_to_limit = lambda *_: None
    return trainer


def wgan_fit(plan):
    settings = plan.channel_model.model_copy(update={"steps": STEPS})
    return ChannelFitting(new_channel_model("wgan", settings, 0, plan.model.device), 0, pairs_of(found_frames(plan)))


PAPER = {"autoencoder.demapper": "prior-fed", "training.decoder_iterations": 2}
TRAINERS = {
    "warm-up": ("sim", PAPER, WarmUp),
    "sim": ("sim", {}, lambda plan: ThroughChannel(plan, random_taps)),
    "through the decoder": ("sim", PAPER, through("wgan")),
    "own": ("own", {"training.decoder_iterations": 2}, through("twin")),
    "moving twin": ("twin", {}, through("moving twin")),
    "rl": ("rl", PAPER, PolicyGradient),
    "waveform": ("waveform", {"frame.oversampling": 4}, amplified),
    "deep-rx": ("deep-rx", {}, ReceiverTraining),
    "large deep-rx": ("deep-rx", {"autoencoder.deep_rx": "large"}, ReceiverTraining),
    "wgan's fit": ("wgan", {}, wgan_fit),
}


def trained(name, graphs, device, monkeypatch):
    setup, settings, build = TRAINERS[name]
    testbed.register_setup("own", mapper=Constellation(4), shaper=Cubic(), receiver=TwoLayers(), trained_by="twin")
    monkeypatch.setattr("testbed.models.steps.graphs_for", lambda *_: graphs)
    plan = plan_for(SMALL | settings, setup, device)
    trainer = build(plan)
    for step in range(trainer.steps):
        trainer.update(step, found_frames(plan) if trainer.propose(step) else None)
    return trainer.state()[0].state_dict()


@pytest.mark.parametrize("name", TRAINERS)
def test_a_replayed_step_trains_as_an_eager_one(name, monkeypatch):
    # The secant method stops early on a CPU, where a GPU always takes all its steps.
    monkeypatch.setattr("testbed.models.amplifier.predistortion._SETTLED_DB", 1e-9)
    monkeypatch.setattr("testbed.models.amplifier.predistortion._LEVEL_STEPS", 1)
    monkeypatch.setattr(TapeGraphs, "replays", 0)
    torch.manual_seed(0)
    eager = trained(name, None, "cpu", monkeypatch)
    torch.manual_seed(0)
    replayed = trained(name, TapeGraphs(), "cpu", monkeypatch)
    assert TapeGraphs.replays >= 3
    torch.testing.assert_close(replayed, eager, rtol=1e-3, atol=2e-4)


@pytest.mark.parametrize("name", TRAINERS)
def test_a_step_makes_no_trip_to_the_host(name, monkeypatch):
    """The steps that a trainer hands to `Step` on a CPU are taken again on the meta device."""
    setup, settings, build = TRAINERS[name]
    testbed.register_setup("own", mapper=Constellation(4), shaper=Cubic(), receiver=TwoLayers(), trained_by="twin")
    calls, call = [], testbed.models.steps.Step.__call__
    with monkeypatch.context() as patch:
        patch.setattr("testbed.models.steps.Step.__call__", lambda *given: calls.append(given[1:]) or call(*given))
        on_cpu = build(plan := plan_for(SMALL | settings, setup))
        for step in range(2):
            on_cpu.update(step, found_frames(plan) if on_cpu.propose(step) else None)

    monkeypatch.setattr("testbed.models.steps.graphs_for", lambda *_: Watching())
    # Torch's fused Adam, which takes a tensor for its rate, has no form for this device.
    monkeypatch.setattr(torch.optim.Adam, "step", lambda _: None)
    trainer = build(plan_for(SMALL | settings, setup, "meta"))
    trainer._standardised = [each.to("meta") for each in getattr(on_cpu, "_standardised", [])]
    (step,) = (each for each in vars(trainer).values() if isinstance(each, testbed.models.steps.Step))
    arguments = [each.to("meta") if hasattr(each, "to") else each for each in calls[0]]
    with pytest.raises(StopIteration) as stopped:
        for _ in range(STEPS):
            step(*arguments)
    assert stopped.value.value == []


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("name", TRAINERS)
def test_a_cuda_graph_trains_as_eager_steps_do(name, monkeypatch):
    results = []
    for graphs in (None, testbed.models.steps.CudaGraphs(torch.device("cuda"))):
        torch.manual_seed(0)
        results.append(trained(name, graphs, "cuda", monkeypatch))
    torch.testing.assert_close(*results, rtol=0.02, atol=0.02)
