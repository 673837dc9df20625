"""The IEEE 802.11n LDPC codes: the one description that the encoder and both decoders share."""

import json
from functools import cache
from importlib.resources import files

import numpy as np
from numpy.typing import ArrayLike

from testbed.captures.errors import ConfigError, DataError
from testbed.captures.schema import Array


@cache
def _base_matrices() -> dict[str, list[list[int]]]:
    tables: dict[str, list[list[int]]] = json.loads((files(__package__) / "ieee80211n_ldpc.json").read_bytes())
    return tables


class ParityChecks:
    """A quasi-cyclic code. Its parity-check matrix is a grid of shifted `z` by `z` identity matrices."""

    def __init__(self, n: int = 1296, rate: str = "1/2") -> None:
        if f"{n} {rate}" not in _base_matrices():
            raise ConfigError(
                f"IEEE 802.11n has no code with n = {n!r} and rate {rate!r}. "
                'Choose n from 648, 1296, 1944 and the rate from "1/2", "2/3", "3/4", "5/6".'
            )
        base = np.array(_base_matrices()[f"{n} {rate}"])
        self.n, self.rate = int(n), rate
        self.z: int = self.n // base.shape[1]
        self.k: int = self.n - self.z * len(base)
        lane = np.arange(self.z)[:, None]
        # For each row of the grid, [check, edge]: its z checks all have the same number of edges.
        self.rows: list[Array] = [np.flatnonzero(row >= 0) * self.z + (lane + row[row >= 0]) % self.z for row in base]

    def encode(self, bits: ArrayLike) -> Array:
        """[..., k] information bits to [..., n] systematic codewords."""
        bits = np.asarray(bits)
        if bits.shape[-1:] != (self.k,) or not ((bits == 0) | (bits == 1)).all():
            raise DataError(f"encode needs zeros and ones of shape [..., {self.k}]; got shape {bits.shape}.")
        codewords = np.zeros((self.n, bits.size // self.k), np.uint8)
        codewords[: self.k] = bits.reshape(-1, self.k).T
        # The parity columns are a staircase beside one column of weight three. Summing all rows
        # cancels the staircase and leaves that column's bits; the rest follows row by row.
        codewords[self.k : self.k + self.z] = np.bitwise_xor.reduce(self._syndromes(codewords))
        staircase = np.bitwise_xor.accumulate(self._syndromes(codewords)[:-1])
        codewords[self.k + self.z :] = staircase.reshape(self.n - self.k - self.z, codewords.shape[1])
        return codewords.T.reshape(*bits.shape[:-1], self.n)

    def _syndromes(self, codewords: Array) -> Array:
        """[n, word] to [row, z, word]."""
        return np.stack([np.bitwise_xor.reduce(codewords[row.T]) for row in self.rows])


parity_checks = cache(ParityChecks)
