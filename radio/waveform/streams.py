"""Random numbers that every release reproduces.

Stored captures depend on these, and NumPy promises stable output only for a bit generator's raw words,
not for `Generator` methods. A change here needs a new capture format version.
"""

import hashlib
import math

import numpy as np

from testbed.captures.schema import Array

_VERSION = 1

Key = int | str | bytes


def derive_seed(*keys: Key) -> int:
    """A 63-bit seed that differs for each sequence of keys."""
    text = "/".join(key.hex() if isinstance(key, bytes) else str(key) for key in (_VERSION, *keys))
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little") >> 1


def words(count: int, *keys: Key) -> Array:
    return np.asarray(np.random.PCG64(derive_seed(*keys)).random_raw(count), "<u8")


def bits(shape: tuple[int, ...], *keys: Key) -> Array:
    count = math.prod(shape)
    return np.unpackbits(words(-(-count // 64), *keys).view(np.uint8), count=count).reshape(shape)


def qpsk(shape: tuple[int, ...], *keys: Key) -> Array:
    parts: Array = (1 - 2 * bits((*shape, 2), *keys).astype(np.float32)) * np.float32(math.sqrt(0.5))
    return parts.view(np.complex64)[..., 0]


def gaussian(shape: tuple[int, ...], *keys: Key) -> Array:
    """Circular complex noise of power 1, by the Box-Muller transform."""
    uniform = (words(math.prod(shape), *keys).view("<u4").reshape(*shape, 2) + 0.5) / 2**32
    noise: Array = np.sqrt(-np.log(uniform[..., 0])) * np.exp(2j * np.pi * uniform[..., 1])
    return noise.astype(np.complex64)


def permutation(count: int, *keys: Key) -> Array:
    return np.argsort(words(count, *keys), kind="stable")
