"""One layered iteration of a quasi-cyclic code, written out for that code as straight vector instructions.

The `z` checks of a layer are the lanes of one vector, so a word's state fits in the first-level cache, and each
word can stop by itself.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

from numba import types
from numba.core.cgutils import unpack_tuple
from numba.extending import intrinsic

from testbed.models.decoding.layered.check_rules import EightBit, SumProduct
from testbed.models.decoding.layered.lanes import Lanes
from testbed.radio.waveform.ldpc import ParityChecks, parity_checks


def lane_count(code: ParityChecks) -> int:
    return -(-code.z // 32) * 32


def message_count(code: ParityChecks) -> int:
    return sum(row.shape[1] for row in code.rows) * lane_count(code)


class _Schedule:
    """Each block column of beliefs stays in the rotation of the layer that used it last."""

    def __init__(self, code: ParityChecks, builder: Any, beliefs: list[Any], eight_bit: bool) -> None:
        self._z, self._count, self._builder, self._beliefs = code.z, lane_count(code), builder, beliefs
        self._rule = EightBit if eight_bit else SumProduct
        # [layer][edge]: a block column and its shift.
        self._layers = [[divmod(int(bit), code.z) for bit in row[0]] for row in code.rows]
        self._columns: dict[int, tuple[int, Lanes]] = {}

    def iterate(self, messages: list[Any]) -> None:
        edges = 0
        for layer in self._layers:
            places, edges = [(edges + edge) * self._count for edge in range(len(layer))], edges + len(layer)
            variable_to_check = [
                self._rule.subtract(self._column(*edge), Lanes.load(self._builder, messages, place, self._count))
                for edge, place in zip(layer, places, strict=True)
            ]
            for (index, shift), place, (belief, message) in zip(
                layer, places, self._rule.update(variable_to_check), strict=True
            ):
                message.store(messages, place)
                self._columns[index] = shift, belief
        # In rising order, each column overwrites the spare lanes of the one before.
        for index in range(len(self._columns)):
            self._column(index, 0).store(self._beliefs, index * self._z)

    def passes(self) -> Any:
        """Whether all checks hold. A bit that is still undecided fails them."""
        sums = [reduce(self._rule.parity, [self._column(*edge) for edge in layer]) for layer in self._layers]
        faults = [each.compare("<", 0) for each in sums] + [
            values.compare("==", 0) for _, values in self._columns.values()
        ]
        return reduce(lambda a, b: a.do("or_", b), faults).none_of_first(self._z)

    def _column(self, index: int, shift: int) -> Lanes:
        if index not in self._columns:
            self._columns[index] = 0, Lanes.load(self._builder, self._beliefs, index * self._z, self._count)
        held, values = self._columns[index]
        return values.rotated(shift - held, self._z)


def _emitter(n: Any, rate: Any, action: Callable[..., Any]) -> Callable[..., Any]:
    code = parity_checks(n.literal_value, rate.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = signature.args[2].dtype
        beliefs, *others = (
            [context.make_array(array)(context, builder, each).data for each in unpack_tuple(builder, group)]
            for group in args[2:]
        )
        return action(_Schedule(code, builder, beliefs, array.dtype == types.int8), *others)

    return emit


def _iterate(_: Any, n: Any, rate: Any, beliefs: Any, messages: Any) -> Any:
    return types.none(n, rate, beliefs, messages), _emitter(n, rate, _Schedule.iterate)


def _passes(_: Any, n: Any, rate: Any, beliefs: Any) -> Any:
    return types.boolean(n, rate, beliefs), _emitter(n, rate, _Schedule.passes)


# `n` and `rate` must be constants. The others are tuples with an array for each word that goes side by side:
# beliefs [n + lane_count], and messages [message_count].
iterate, passes = (intrinsic(prefer_literal=True)(each) for each in (_iterate, _passes))
