"""What the compiled kernel computes, in plain NumPy. A test holds the kernel to it."""

import numpy as np

from testbed.captures.schema import Array
from testbed.models.decoding.layered.check_rules import EightBit
from testbed.radio.waveform.ldpc import ParityChecks


def sum_product(variable_to_check: Array) -> Array:
    """[check, edge]: the new beliefs, each an input plus 2 atanh of the product of the others' tanh(x / 2)."""
    soft = np.tanh(variable_to_check / 2)
    others = np.stack([np.delete(soft, edge, axis=1).prod(axis=1) for edge in range(soft.shape[1])], axis=1)
    return np.asarray(variable_to_check + 2 * np.arctanh(others.clip(-1 + 1e-15, 1 - 1e-15)))


def _box_plus(a: Array, b: Array) -> Array:
    return np.asarray(np.minimum(np.minimum(a, b), np.maximum((a + b + 1) // 2 - EightBit.LOG_2, 0)))


def _least_and_rest(sizes: Array) -> tuple[Array, Array | None]:
    """The rule is not associative in integers, so this takes the edges in the kernel's order."""
    if sizes.shape[1] == 1:
        return sizes, None
    (a, rest_a), (b, rest_b) = map(_least_and_rest, np.split(sizes, [sizes.shape[1] // 2], axis=1))
    first, *others = (each for each in (rest_a, rest_b, np.maximum(a, b)) if each is not None)
    for each in others:
        first = _box_plus(first, each)
    return np.minimum(a, b), first


def approximate_min_star(variable_to_check: Array) -> Array:
    """The same for integers, in units of 0.2."""
    sizes, signs = np.abs(variable_to_check), np.where(variable_to_check < 0, -1, 1)
    least, rest = _least_and_rest(sizes)
    assert rest is not None
    whole = np.maximum(_box_plus(least, rest), (least + 1) // 2)
    confirmation = signs.prod(axis=1, keepdims=True) * np.minimum(
        np.where(sizes == least, rest, whole), EightBit.MAX_MESSAGE
    )
    return np.asarray(signs * np.minimum(sizes + confirmation, EightBit.MAX_BELIEF))


def layered_beliefs(code: ParityChecks, llrs: Array, iterations: int, eight_bit: bool) -> Array:
    """One word's LLRs [n] after so many passes through the layers, each of which sees the work of those before it."""
    steps = EightBit.STEPS_PER_LLR if eight_bit else 1
    beliefs = (
        np.rint(steps * llrs).clip(-EightBit.MAX_CHANNEL, EightBit.MAX_CHANNEL) if eight_bit else llrs.astype(float)
    )
    check_to_variable = [np.zeros(layer.shape) for layer in code.rows]
    for _ in range(iterations):
        for layer, messages in zip(code.rows, check_to_variable, strict=True):
            variable_to_check = beliefs[layer] - messages
            beliefs[layer] = (approximate_min_star if eight_bit else sum_product)(variable_to_check)
            messages[:] = beliefs[layer] - variable_to_check
    return np.asarray(beliefs / steps)
