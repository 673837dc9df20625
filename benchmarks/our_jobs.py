"""This project's side of `peers.py`."""

import tempfile

import torch
from workloads import CODE, GRADIENT_WORDS, HOPELESS_SNR_DB, TRAINING_SNR_DB, bpsk_llrs, noisy_words, seconds_to_target

import testbed
from testbed.experiments.training.learning import new_plan
from testbed.models.autoencoder.offline import ThroughChannel
from testbed.models.decoding.belief_propagation import BeliefPropagation
from testbed.models.decoding.idd import decode_grid
from testbed.models.decoding.settings import DecoderSettings
from testbed.models.transceiver.receivers import exact_receiver
from testbed.radio.waveform.receiver import receive as equalised


def _decoding(words, early_stop, decoder):
    bits, llrs = bpsk_llrs(words)
    CODE.decode(llrs[:1], decoder=decoder)
    return lambda: CODE.decode(llrs, 40, early_stop, decoder=decoder), bits.size / 1e6


def decode():
    return _decoding(1024, False, "sum-product")


def decode_one():
    return _decoding(1, False, "sum-product")


def decode_8_bit():
    return _decoding(1024, False, "8-bit")


def decode_early():
    return _decoding(1024, True, "8-bit")


def train(device="cpu"):
    def action(seed=0):
        training = {"snr_db": TRAINING_SNR_DB, "device": device, "cuda_graphs": True}
        plan = new_plan(testbed.load_config({"seed": seed, "training": training}), "sim", antennas=1)
        model, trainer = plan.model, ThroughChannel(plan, lambda samples: samples)
        return seconds_to_target(
            lambda step: trainer.update(step, None), lambda: model.mapper.points().numpy(force=True), trainer.steps
        )

    return action, 60


def idd():
    receiver, (bits, grid, places) = exact_receiver(testbed.qam(4)), noisy_words(testbed.qam(4), HOPELESS_SNR_DB, 200)

    def action():
        return decode_grid(receiver, grid, places, DecoderSettings(decoder="sum-product"))

    assert not action()[1].any()
    return action, bits.size / 1e6


def _capture(points, count, **sim):
    with testbed.open_station({"sim": sim}) as station:
        return station.measure(testbed.CodedFrames(constellation=points, count=count))


def equalise():
    capture = _capture(testbed.qam(4), 100)
    equalised(capture.samples, capture.request)
    return lambda: equalised(capture.samples, capture.request).grid.equalised, capture.samples.size / 1e6


def receive():
    with tempfile.TemporaryDirectory() as folder:
        short = {"training.setup": "sim", "sim.preset": "awgn", "training.tuning_captures": 2}
        testbed.run("train", short, out=folder)
        receiver = testbed.Receiver(f"{folder}/weights/sim.safetensors")
    capture = _capture(receiver.constellation, 100, preset="pluto-pair", snr_db=8.0)
    assert receiver.decode(capture).valid.mean() > 0.99
    return lambda: receiver.decode(capture), capture.samples.size / 1e6


def simulate():
    request = testbed.CodedFrames(constellation=testbed.qam(4), count=100)
    with testbed.open_station() as station:
        return lambda: station.measure(request), station.measure(request).samples.size / 1e6


def gradient():
    decoder, llrs = BeliefPropagation(CODE), torch.from_numpy(bpsk_llrs(GRADIENT_WORDS)[1]).requires_grad_()

    def action(iterations=40):
        extrinsic, messages = 0, None
        for _ in range(iterations):
            extrinsic, messages = decoder(llrs + extrinsic, messages)
        torch.nn.functional.softplus(llrs + extrinsic).mean().backward()

    action(1)
    return action, GRADIENT_WORDS
