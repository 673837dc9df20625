"""This project's side of `peers.py`."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from workloads import CODE, GRADIENT_WORDS, TRAINING_SNR_DB, bpsk_llrs, seconds_to_target

import testbed
from testbed.models.autoencoder.networks import Autoencoder
from testbed.models.autoencoder.offline import ThroughChannel
from testbed.models.autoencoder.plan import TrainingPlan
from testbed.models.decoding.belief_propagation import BeliefPropagation
from testbed.models.decoding.idd import decode_blocks
from testbed.radio.waveform.payload import block_layout
from testbed.radio.waveform.receiver import receive as equalised
from testbed.radio.waveform.signals import complex_noise
from testbed.run_files.weights import save_model

CONFIG = testbed.load_config()
LAYOUT = block_layout(CONFIG.code, 4)


def _decoding(words, early_stop):
    bits, llrs = bpsk_llrs(words)
    CODE.decode(llrs[:1])
    return lambda: CODE.decode(llrs, 40, early_stop), bits.size / 1e6


def decode():
    return _decoding(4096, False)


def decode_early():
    return _decoding(4096, True)


def decode_one():
    return _decoding(1, False)


def _trainer(seed):
    model = Autoencoder(CONFIG.autoencoder)
    plan = TrainingPlan(model, LAYOUT, CONFIG.frame, CONFIG.training, CONFIG.channel_model, TRAINING_SNR_DB, seed)
    return model, ThroughChannel(plan, lambda samples: samples)


def _trained():
    model, trainer = _trainer(1)
    for step in range(trainer.steps):
        trainer.update(step, None)
    return model


def train():
    def action(seed=0):
        model, trainer = _trainer(seed)
        return seconds_to_target(lambda step: trainer.update(step, None), model.constellation, trainer.steps)

    return action, 60


def idd():
    transceiver, level = _trained().transceiver("8-bit"), np.float32(10**-0.655)
    bits, labels = LAYOUT.draw(2000, seed=1)
    symbols = transceiver.constellation[labels] + complex_noise(labels.shape, level, np.random.default_rng(0))
    noise = np.full(labels.shape, level)

    def action():
        return decode_blocks(transceiver.demapper, symbols, noise, LAYOUT, CONFIG.autoencoder)[0][:, : CODE.k]

    assert 0.005 < (action() != bits).any(axis=1).mean() < 0.02
    return action, bits.size / 1e6


def _capture(points, count, **sim):
    with testbed.open_station({"sim": sim}) as station:
        return station.measure(testbed.CodedFrames(constellation=points, count=count))


def equalise():
    capture = _capture(testbed.qam(4), 100)
    equalised(capture.samples, capture.request)
    return lambda: equalised(capture.samples, capture.request), capture.samples.size / 1e6


def receive():
    with tempfile.TemporaryDirectory() as folder:
        save_model(path := Path(folder, "model.safetensors"), _trained(), {})
        receiver = testbed.Receiver(path)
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
