"""Vector arithmetic that writes itself out as LLVM instructions. They are generic, so any processor takes them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba.core import cgutils


@dataclass(frozen=True)
class Lanes:
    """A vector for each of several independent jobs. Their instructions alternate, so each fills the others' waits."""

    builder: Any
    vectors: list[Any]

    @classmethod
    def load(cls, builder: Any, pointers: Sequence[Any], offset: int, count: int) -> "Lanes":
        kind = ir.VectorType(pointers[0].type.pointee, count)
        return cls(
            builder, [builder.load(_address(builder, each, offset, kind), align=1, typ=kind) for each in pointers]
        )

    def store(self, pointers: Sequence[Any], offset: int) -> None:
        for vector, pointer in zip(self.vectors, pointers, strict=True):
            self.builder.store(vector, _address(self.builder, pointer, offset, self._kind), align=1)

    def constant(self, number: float) -> "Lanes":
        return self._each(lambda _: ir.Constant(self._kind, [number] * self._kind.count))

    def do(self, instruction: str, other: "Lanes | float") -> "Lanes":
        """An instruction such as "xor" or "fadd"."""
        return self._each(getattr(self.builder, instruction), other)

    def call(self, name: str, *others: "Lanes | float") -> "Lanes":
        """An intrinsic such as "umin" or "sadd.sat"."""
        kind = self._kind
        signature = ir.FunctionType(kind, [kind] * (1 + len(others)))
        full_name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
        function = cgutils.get_or_insert_function(self.builder.module, signature, full_name)
        return self._each(lambda *operands: self.builder.call(function, operands), *others)

    def compare(self, operator: str, other: "Lanes | float") -> "Lanes":
        compare = self.builder.icmp_signed if isinstance(self._kind.element, ir.IntType) else self.builder.fcmp_ordered
        return self._each(lambda a, b: compare(operator, a, b), other)

    def choose(self, if_true: "Lanes", if_false: "Lanes") -> "Lanes":
        return self._each(self.builder.select, if_true, if_false)

    def cast(self, instruction: str, element: Any) -> "Lanes":
        return self._each(
            lambda each: getattr(self.builder, instruction)(each, ir.VectorType(element, self._kind.count))
        )

    def rotated(self, places: int, period: int) -> "Lanes":
        """Lane i takes lane (i + places) mod period. Lanes from `period` on are spare."""
        if not places % period:
            return self
        count = self._kind.count
        order = ir.Constant(ir.VectorType(cgutils.int32_t, count), [(lane + places) % period for lane in range(count)])
        return self._each(lambda each: self.builder.shuffle_vector(each, each, order))

    def none_of_first(self, count: int) -> Any:
        """Of the first job's comparison."""
        word = self.builder.bitcast(self.vectors[0], ir.IntType(self._kind.count))
        return self.builder.icmp_unsigned("==", self.builder.trunc(word, ir.IntType(count)), ir.IntType(count)(0))

    @property
    def _kind(self) -> Any:
        return self.vectors[0].type

    def _each(self, emit: Callable[..., Any], *others: "Lanes | float") -> "Lanes":
        operands = ((other if isinstance(other, Lanes) else self.constant(other)).vectors for other in others)
        return Lanes(self.builder, list(map(emit, self.vectors, *operands)))


def _address(builder: Any, pointer: Any, offset: int, kind: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [cgutils.int32_t(offset)]), kind.as_pointer())
