"""Sionna's side of `peers.py`, in eager mode. Its LLRs have the opposite sign to ours."""

import numpy as np
import torch
from sionna.phy import config, ofdm
from sionna.phy.channel import AWGN
from sionna.phy.fec.ldpc import LDPCBPDecoder
from sionna.phy.mapping import BinarySource, Constellation, Demapper, Mapper
from sionna.phy.mimo import StreamManagement
from workloads import (
    CODE,
    GRADIENT_WORDS,
    HOPELESS_SNR_DB,
    TRAINING_SNR_DB,
    TRAINING_SYMBOLS,
    bpsk_llrs,
    seconds_to_target,
)

import testbed

WORDS = 16


def _decoder(**options):
    checks = np.concatenate([np.eye(CODE.n, dtype=np.int8)[row].sum(axis=1) for row in CODE.rows])
    return LDPCBPDecoder(checks, cn_update="boxplus", **{"num_iter": 40} | options)


def decode(words=WORDS):
    decoder, (bits, llrs) = _decoder(), bpsk_llrs(words)
    return torch.inference_mode()(lambda: decoder(torch.from_numpy(-llrs))), bits.size / 1e6


def decode_one():
    return decode(1)


def idd():
    decoder, demapper, level = (
        _decoder(num_iter=1, hard_out=False, return_state=True),
        Demapper("app", "qam", 4),
        torch.tensor(10 ** (-HOPELESS_SNR_DB / 10)),
    )
    symbols = AWGN()(Mapper("qam", 4)(torch.from_numpy(CODE.encode(bpsk_llrs(WORDS)[0])).float()), level)

    @torch.inference_mode()
    def action():
        priors, messages = torch.zeros(WORDS, CODE.n), None
        for _ in range(40):
            llrs = demapper(symbols, level, priors.view(WORDS, -1, 4)) - priors
            beliefs, messages = decoder(llrs, msg_v2c=messages)
            priors = beliefs - llrs

    return action, WORDS * CODE.k / 1e6


def equalise():
    grid = ofdm.ResourceGrid(
        29,
        64,
        31250,
        cyclic_prefix_length=16,
        num_guard_carriers=(6, 5),
        dc_null=True,
        pilot_pattern="kronecker",
        pilot_ofdm_symbol_indices=[0, 1],
    )
    demodulator, estimator = ofdm.OFDMDemodulator(64, 0, 16), ofdm.LSChannelEstimator(grid, "nn")
    equaliser, level = ofdm.LMMSEEqualizer(grid, StreamManagement(np.ones((1, 1), int), 1)), torch.tensor(0.01)
    samples = torch.randn(32, 1, 1, 29 * 80, dtype=torch.complex64)

    @torch.inference_mode()
    def action():
        spectra = demodulator(samples)
        return equaliser(spectra, *estimator(spectra, level), level)

    return action, samples.numel() / 1e6


def train(device="cpu", compiled=False):
    """With our batch size, step sizes, cosine decay and annealing of the SNR."""
    config.device, start = device, torch.tensor(testbed.qam(4).view(np.float32).reshape(16, 2), device=device)
    table, level = start.clone().requires_grad_(), torch.ones((), device=device)
    constellation = Constellation("custom", 4, points=torch.complex(*table.T), normalize=True, center=True)
    source, mapper, channel = BinarySource(), Mapper(constellation=constellation), AWGN()
    demapper = Demapper("app", constellation=constellation)

    def loss():
        constellation.points = torch.complex(*table.T)
        bits = source([TRAINING_SYMBOLS, 4])
        return torch.nn.functional.binary_cross_entropy_with_logits(demapper(channel(mapper(bits), level), level), bits)

    loss = torch.compile(loss) if compiled else loss

    def action(seed=0, steps=600):
        config.seed = seed
        table.data.copy_(start)
        optimiser = torch.optim.Adam([table], lr=0.1)
        decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)

        def train_step(step):
            level.fill_(10 ** (-(TRAINING_SNR_DB - 2 * np.clip((0.7 - step / steps) / 0.25, 0, 1)) / 10))
            optimiser.zero_grad()
            loss().backward()
            optimiser.step()
            decay.step()

        return seconds_to_target(train_step, lambda: constellation().numpy(force=True), steps)

    return action, 60


def gradient():
    decoder, llrs = _decoder(hard_out=False), torch.from_numpy(-bpsk_llrs(GRADIENT_WORDS)[1]).requires_grad_()
    decoder(llrs, num_iter=1).sum().backward()
    return lambda: torch.nn.functional.softplus(decoder(llrs)).mean().backward(), GRADIENT_WORDS
