import json

import numpy as np
import pytest

import testbed

CODES = [(n, rate) for n in (648, 1296, 1944) for rate in ("1/2", "2/3", "3/4", "5/6")]


@pytest.mark.parametrize(("n", "rate"), CODES)
def test_codewords_satisfy_the_standards_matrix(n, rate, data, rng):
    table = json.loads((data / "ldpc/ieee80211n_base_matrices.json").read_text())[f"{n}_{rate}"]
    identity = np.eye(table["z"], dtype=int)
    matrix = np.block([[np.roll(identity, shift, axis=1) * (shift >= 0) for shift in row] for row in table["base"]])
    bits = rng.integers(0, 2, (2, 3, table["k"]))
    codewords = testbed.LdpcCode(n, rate).encode(bits)
    assert np.array_equal(codewords[..., : table["k"]], bits)
    assert not (codewords @ matrix.T % 2).any()


@pytest.mark.parametrize(("n", "rate"), [(648, "1/2"), (1296, "2/3"), (1944, "3/4")])
def test_independent_codewords_are_reproduced(n, rate, data):
    reference = np.load(data / f"ldpc/codewords_n{n}_r{rate.replace('/', '')}.npz")
    assert np.array_equal(testbed.LdpcCode(n, rate).encode(reference["info"]), reference["codeword"])


def test_the_standards_example_is_reproduced(data):
    example = json.loads((data / "ldpc/ieee80211n_annex_example1.json").read_text())
    bits = [int(bit) for bit in example["scrambled_bits"]] + [0] * example["n_shortened"]
    codeword = "".join(map(str, testbed.LdpcCode(1944, "3/4").encode(bits)))
    assert codeword == example["codeword_bits"]
    assert codeword[:816] + codeword[1458 : -example["n_punctured"]] == example["transmitted_bits"]


def test_wrong_input_is_refused():
    with pytest.raises(testbed.ConfigError, match="648, 1296, 1944"):
        testbed.LdpcCode(1000, "1/2")
    with pytest.raises(testbed.DataError, match="648"):
        testbed.LdpcCode().encode(np.zeros(100))
    with pytest.raises(testbed.DataError, match="zeros and ones"):
        testbed.LdpcCode().encode(np.full(648, 2))
