"""What both sides of `peers.py` work on: the code with n = 1296 and rate 1/2, and 16 points."""

import sys
import time
from pathlib import Path

import numpy as np

import testbed
from testbed.models.decoding.placement import placement

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
from helpers import awgn_grid, quadrature_bmi

CODE = testbed.LdpcCode(1296, "1/2")
GRADIENT_WORDS, TRAINING_SYMBOLS, TRAINING_SNR_DB, TARGET_BMI = 32, 16 * 324, 6.4, 2.315
# No word decodes here, so neither side can stop before its last iteration.
HOPELESS_SNR_DB = 3.0


def bpsk_llrs(words, ebn0_db=2.0, code=CODE, seed=0):
    rng, variance = np.random.default_rng(seed), code.n / code.k / 2 / 10 ** (ebn0_db / 10)
    bits = rng.integers(0, 2, (words, code.k), np.uint8)
    llrs = rng.standard_normal((words, code.n), np.float32)
    llrs *= variance**0.5
    llrs += 1 - 2 * code.encode(bits).view(np.int8)
    llrs *= 2 / variance
    return bits, llrs


def noisy_words(points, snr_db, words, seed=0):
    """Information bits [word, k], the grid of frames that carry them through white noise, and their placement."""
    places = placement(testbed.FrameFormat(), testbed.CodeFormat(), points.size.bit_length() - 1)
    bits, _, grid = awgn_grid(points, snr_db, -(-words // places.blocks), np.random.default_rng(seed))
    return bits, grid, places


def seconds_to_target(train_step, points, steps):
    """Training time until the points' BMI, by quadrature, reaches the target. The quadrature is not timed."""
    seconds = 0.0
    for first in range(0, steps, 10):
        started = time.perf_counter()
        for step in range(first, first + 10):
            train_step(step)
        # Reading the points waits for a GPU.
        reached = points()
        seconds += time.perf_counter() - started
        if quadrature_bmi(reached, TRAINING_SNR_DB) >= TARGET_BMI:
            return seconds
    return np.inf
