"""Training steps on a GPU beside one core of the same host: `python benchmarks/gpu.py [DEVICE]`.

Start-up, the first steps and the capture are not timed. With the device "cpu", this only shows that the script works.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import importlib.util
import statistics
import sys
import time

import our_jobs
import torch

import testbed
from testbed.experiments.training.learning import new_plan
from testbed.models.amplifier.drive_search import EmissionLimit
from testbed.models.amplifier.twin import AmplifierTwin
from testbed.models.autoencoder.amplified import Amplifier, ThroughAmplifier
from testbed.models.autoencoder.differentiable import random_taps
from testbed.models.autoencoder.offline import ThroughChannel
from testbed.models.autoencoder.on_captures import ReceiverTraining
from testbed.models.autoencoder.reinforcement import PolicyGradient
from testbed.models.channels.fitting import ChannelFitting, new_channel_model
from testbed.radio.waveform.demodulation import frames_in

SECONDS = 4.0


def fitting(plan):
    model = new_channel_model("wgan", plan.channel_model, 0, plan.model.device)
    return ChannelFitting(model, 0, plan.model.modulator, cuda_graphs=plan.training.cuda_graphs)


def offline(plan):
    return ThroughChannel(plan, random_taps)


def amplified(plan):
    return ThroughAmplifier(plan, Amplifier(plan, AmplifierTwin.generic()), "offline", 900, 0.0)


PAPER = {"autoencoder.demapper": "prior-fed", "training.decoder_iterations": 40}
LARGE = {"autoencoder.deep_rx": "large", "training.tuning_captures": 14, "training.receiver_steps": 30_000}
# The setup, its settings, its trainer, and the ratio to reach.
WORK = {
    "The WGAN's fit": ("wgan", {}, fitting, 10),
    "Through 40 iterations": ("sim", PAPER, offline, 10),
    "`waveform`": ("waveform", {"sim.preset": "amplifier", "compare.aclr_db": 45}, amplified, 20),
    "The large `deep-rx`": ("deep-rx", LARGE, ReceiverTraining, 20),
    "The same in bfloat16": ("deep-rx", LARGE | {"autoencoder.bfloat16": True}, ReceiverTraining, 20),
    "`sim`": ("sim", {}, offline, 1),
    "`rl`, without the measuring": ("rl", {}, PolicyGradient, 1),
    "`deep-rx`": ("deep-rx", {"training.tuning_captures": 14}, ReceiverTraining, 1),
}


def seconds_a_step(setup, settings, build, device, cuda_graphs=False):
    config = testbed.load_config(settings | {"training.device": device, "training.cuda_graphs": cuda_graphs})
    limit = config.compare.aclr_db and EmissionLimit(config.compare.aclr_db, config.frame)
    trainer = build(new_plan(config, setup, 1, limit))
    first, spent_s = trainer.gathers + (1 if device == "cpu" else 8), 0.0
    with testbed.open_station(config) as station:
        for step in range(trainer.steps):
            found = None
            if proposal := trainer.propose(step):
                options = {"count": proposal.frames, "exploration_std": proposal.exploration_std}
                request = proposal.modulator.request(seed=step, frame=config.frame, **options)
                found = frames_in(station.measure(request).samples, request)
            started = time.perf_counter()
            trainer.update(step, found)
            if device != "cpu":
                torch.cuda.synchronize(device)
            spent_s += (time.perf_counter() - started) * (step >= first)
            if spent_s > SECONDS:
                break
    return spent_s / (step + 1 - first)


def seconds_to_bmi(job, *arguments):
    action, _ = job(*arguments)
    action()
    return statistics.median(action(seed) for seed in range(1, 4))


if __name__ == "__main__":
    device = sys.argv[1] if sys.argv[1:] else "cuda:0"
    if device != "cpu" and not torch.cuda.is_available():
        sys.exit("There is no CUDA GPU here, or this build of torch cannot use it.")
    print(f"{device if device == 'cpu' else torch.cuda.get_device_name(device)}, torch {torch.__version__}")
    print("| A step of | One core, ms | Times as fast: eager | As a CUDA graph | Target |\n" + "|---" * 5 + "|")
    for name, (*work, target) in WORK.items():
        core, eager, graph = (seconds_a_step(*work, *how) for how in (["cpu"], [device], [device, True]))
        print(f"| {name} | {1e3 * core:.1f} | {core / eager:.1f} | {core / graph:.1f} | {target} |", flush=True)
    if importlib.util.find_spec("sionna") is None:
        sys.exit(print("Sionna is not installed, so it is left out. `pip install --group bench` adds it."))
    import sionna_jobs

    ours = seconds_to_bmi(our_jobs.train, device)
    for compiled in (False, True):
        theirs = seconds_to_bmi(sionna_jobs.train, device, compiled)
        print(f"To the same BMI: {ours:.2f} s. Sionna, {compiled = }: {theirs:.2f} s, {theirs / ours:.1f} times that")
