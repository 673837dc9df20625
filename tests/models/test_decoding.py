import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import awgn_grid, quadrature_bmi
from scipy.special import logsumexp

import testbed
from testbed.models.decoding.belief_propagation import BeliefPropagation
from testbed.models.decoding.counting import decode_words
from testbed.models.decoding.demapping import combine_priors, extrinsic_llrs, relative_likelihoods
from testbed.models.decoding.idd import bitwise_information, decode_grid
from testbed.models.decoding.layered.reference import layered_beliefs
from testbed.models.decoding.placement import placement
from testbed.models.decoding.settings import DecoderSettings
from testbed.models.transceiver.receivers import exact_receiver
from testbed.radio.waveform.constellation import label_bits


def bpsk(code, ebn0_db, count, rng):
    bits, variance = rng.integers(0, 2, (count, code.k)), code.n / code.k / 2 / 10 ** (ebn0_db / 10)
    received = 1 - 2.0 * code.encode(bits) + variance**0.5 * rng.standard_normal((count, code.n), np.float32)
    return bits, (2 * received / variance).astype(np.float32)


def qam_blocks(bits, snr_db, count, rng):
    places = placement(testbed.FrameFormat(), testbed.CodeFormat(), bits)
    information, labels, grid = awgn_grid(testbed.qam(bits), snr_db, -(-count // places.blocks), rng)
    return places, information, labels, (exact_receiver(testbed.qam(bits)), grid)


def decoded_bits(*arguments, **settings):
    return decode_grid(*arguments, DecoderSettings(**settings))[0][..., :648].reshape(-1, 648)


# The references are AFF3CT's and Sionna's, for 40 flooding sum-product iterations.
@pytest.mark.parametrize(
    ("ebn0_db", "count", "reference"), [(1.0, 2000, 0.30), (1.5, 4000, 0.021), (2.0, 30000, 0.00042)]
)
def test_block_error_rates_are_no_worse_than_the_reference(ebn0_db, count, reference, rng):
    code = testbed.LdpcCode(1296, "1/2")
    bits, llrs = bpsk(code, ebn0_db, count, rng)
    assert (code.decode(llrs) != bits).any(axis=1).mean() <= reference


@pytest.mark.parametrize(("snr_db", "count", "reference"), [(6.5, 1500, 0.13), (7.0, 5000, 0.009)])
def test_16_qam_without_idd_is_no_worse_than_the_reference(snr_db, count, reference, rng):
    places, information, _, received = qam_blocks(4, snr_db, count, rng)
    assert reference / 4 < (decoded_bits(*received, places, idd=False) != information).any(axis=1).mean() <= reference


def test_idd_beats_one_demapping_and_the_reference(rng):
    places, information, _, received = qam_blocks(4, 6.82, 4000, rng)
    once, iterated = (
        (decoded_bits(*received, places, idd=idd) != information).any(axis=1).mean() for idd in (False, True)
    )
    assert iterated < 0.8 * once
    assert iterated < 0.01


def test_the_differentiable_decoder_meets_the_reference_and_the_counting_one(rng):
    code = testbed.LdpcCode(1296, "1/2")
    bits, llrs = bpsk(code, 1.0, 500, rng)
    decoder, channel, extrinsic, messages = BeliefPropagation(code), torch.from_numpy(llrs), 0, None
    for _ in range(40):
        extrinsic, messages = decoder(channel + extrinsic, messages)
    failed = ((channel + extrinsic < 0)[:, : code.k].numpy() != bits).any(axis=1)
    assert failed.mean() == pytest.approx(0.30, abs=0.06)
    assert (code.decode(llrs) != bits).any(axis=1)[~failed].mean() < 0.04


def test_the_decoders_gradient_is_right(rng):
    code = testbed.LdpcCode(648, "1/2")
    decoder, llrs = (
        BeliefPropagation(code),
        torch.from_numpy(bpsk(code, 1.0, 1, rng)[1]).double().requires_grad_(),
    )

    def two_iterations(channel):
        extrinsic, messages = decoder(channel)
        return decoder(channel + extrinsic, messages)[0]

    assert torch.autograd.gradcheck(two_iterations, llrs, fast_mode=True)


@pytest.mark.long
@pytest.mark.parametrize("n", [648, 1296, 1944])
@pytest.mark.parametrize(("rate", "ebn0_db"), [("1/2", 3.0), ("2/3", 3.6), ("3/4", 4.2), ("5/6", 5.0)])
@pytest.mark.parametrize("early_stop", [True, False])
def test_all_twelve_codes_correct_errors(n, rate, ebn0_db, early_stop, rng):
    code = testbed.LdpcCode(n, rate)
    bits, llrs = bpsk(code, ebn0_db, 21, rng)
    assert ((llrs[:, : code.k] < 0) != bits).any()
    assert np.array_equal(code.decode(llrs.reshape(3, 7, n), early_stop=early_stop), bits.reshape(3, 7, -1))


@pytest.mark.parametrize(("rate", "ebn0_db"), [("1/2", 1.4), ("5/6", 3.4)])
@pytest.mark.long
def test_8_bits_lose_under_a_twentieth_of_a_decibel(rate, ebn0_db):
    code = testbed.LdpcCode(1296, rate)

    def errors(ebn0_db, decoder):
        bits, llrs = bpsk(code, ebn0_db, 6000, np.random.default_rng(2))
        return (code.decode(llrs, decoder=decoder) != bits).any(axis=1).sum()

    assert errors(ebn0_db + 0.05, "8-bit") < errors(ebn0_db, "sum-product") < errors(ebn0_db - 0.05, "8-bit")


@pytest.mark.parametrize("rate", ["1/2", "5/6"])
@pytest.mark.parametrize("scale", [1e-6, 0.02, 0.8, 3, 100, 1e6])
@pytest.mark.parametrize("early_stop", [True, False])
def test_llrs_of_any_scale_decode(rate, scale, early_stop, rng):
    code = testbed.LdpcCode(1296, rate)
    for ebn0_db in (3.0 if rate == "1/2" else 5.0, 8, 30):
        bits, llrs = bpsk(code, ebn0_db, 200, rng)
        assert np.array_equal(code.decode(scale * llrs, early_stop=early_stop), bits)


def test_a_few_bits_that_are_sure_and_wrong_are_overruled(rng):
    code = testbed.LdpcCode()
    bits, llrs = bpsk(code, 30, 500, rng)
    llrs *= np.where(rng.random(llrs.shape) < 0.025, -1, 1)
    assert np.array_equal(code.decode(llrs), bits)


def test_faint_bits_beside_sure_ones_are_not_scaled_away(rng):
    code = testbed.LdpcCode()
    bits, llrs = bpsk(code, -3.0, 1000, rng)
    llrs = np.where(rng.random(llrs.shape) < 0.5, 1e3 - 2e3 * code.encode(bits), llrs)
    assert np.array_equal(code.decode(llrs), bits)


@pytest.mark.long
def test_a_processor_without_vector_extensions_decodes_the_same(rng, tmp_path):
    code = testbed.LdpcCode(648, "2/3")
    np.save("llrs.npy", llrs := bpsk(code, 2.0, 100, rng)[1])
    script = "import numpy, testbed; numpy.save('bits', testbed.LdpcCode(648, '2/3').decode(numpy.load('llrs.npy')))"
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=os.environ | generic, check=True)
    assert np.array_equal(np.load("bits.npy"), code.decode(llrs))


@pytest.mark.parametrize(("n", "rate", "ebn0_db"), [(648, "2/3", 1.0), (1296, "1/2", 0.5), (1296, "5/6", 2.0)])
@pytest.mark.parametrize(("decoder", "tolerance"), [("8-bit", 1e-5), ("sum-product", 0.4)])
def test_the_kernel_computes_what_its_plain_reference_does(n, rate, ebn0_db, decoder, tolerance, rng):
    code = testbed.LdpcCode(n, rate)
    llrs = (np.rint(5 * bpsk(code, ebn0_db, 3, rng)[1]) / 5).clip(-7.6, 7.6)
    words = decode_words(code, llrs, 2, decoder)
    assert not words.valid.any()
    expected = [layered_beliefs(code, word, 2, decoder == "8-bit") for word in llrs]
    # In floating point, each log(1 + exp(-x)) is good to 0.015, and a belief rests on over a hundred of them.
    errors = np.abs(llrs + words.extrinsic - expected)
    assert errors.max() < tolerance
    assert errors.mean() < tolerance / 8


def test_a_words_result_does_not_depend_on_its_neighbours(rng):
    code = testbed.LdpcCode()
    _, llrs = bpsk(code, 1.0, 40, rng)
    assert np.array_equal(code.decode(llrs), [code.decode(word) for word in llrs])


def test_erasures_certainty_and_nonsense(rng):
    code, bits = testbed.LdpcCode(), rng.integers(0, 2, 648)
    llrs = np.where(code.encode(bits), -np.inf, np.inf)
    llrs[rng.permutation(1296)[:400]] = 0
    assert np.array_equal(code.decode(llrs), bits)
    assert not decode_words(code, np.zeros((1, 1296)), 5).valid.any()
    assert np.array_equal(code.decode(1e-9 * (0.5 - code.encode(bits)), iterations=0), bits)
    assert code.decode(np.zeros((0, 1296))).shape == (0, 648)
    with pytest.raises(testbed.DataError, match="NaN"):
        code.decode(np.full(1296, np.nan))


def for_counting(scores, priors):
    return extrinsic_llrs(relative_likelihoods(scores.copy()), priors)


def for_gradients(scores, priors):
    return combine_priors(torch.from_numpy(scores), torch.from_numpy(priors)).numpy()


@pytest.mark.parametrize("combine", [for_counting, for_gradients])
def test_priors_combine_by_bayes_rule(combine, rng):
    scores, priors, bits = (
        3 * rng.standard_normal((1, 8, 5), "f4"),
        4 * rng.standard_normal((1, 3, 5), "f4"),
        label_bits(3),
    )
    llrs = combine(scores, priors)
    for bit in range(3):
        others = scores[0] - np.delete(bits, bit, axis=1) @ np.delete(priors[0], bit, axis=0)
        expected = logsumexp(others[bits[:, bit] == 0], axis=0) - logsumexp(others[bits[:, bit] == 1], axis=0)
        assert llrs[0, bit] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("bits", range(2, 9))
def test_every_size_decodes_and_has_its_theoretical_bmi(bits, rng):
    snr_db = 2.5 * bits
    places, information, labels, received = qam_blocks(bits, snr_db, 200, rng)
    assert np.array_equal(decoded_bits(*received, places), information)
    assert bitwise_information(*received, labels, places) == pytest.approx(
        quadrature_bmi(testbed.qam(bits), snr_db), abs=0.03
    )
