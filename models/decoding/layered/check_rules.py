"""The check-node update, in 8-bit or in floating-point arithmetic."""

from functools import reduce
from itertools import accumulate

from llvmlite import ir

from testbed.models.decoding.layered.lanes import Lanes


class EightBit:
    """Approximate min* (Jones and others, 2003).

    The least reliable bit gets the box-plus of the others. All the rest get that of the whole check. LLRs are
    rounded to multiples of 0.2.
    """

    STEPS_PER_LLR = 5
    # One check can overrule any channel value, or a demapper that is sure and wrong would leave an error floor.
    MAX_MESSAGE, MAX_CHANNEL = 48, 38
    # Taking a message out of a belief must never overflow, or the channel's part of it would wear away.
    MAX_BELIEF = 127 - MAX_MESSAGE
    LOG_2 = 4

    @staticmethod
    def subtract(a: Lanes, b: Lanes) -> Lanes:
        return a.do("sub", b)

    @staticmethod
    def parity(a: Lanes, b: Lanes) -> Lanes:
        return a.do("xor", b)

    @classmethod
    def update(cls, variable_to_check: list[Lanes]) -> list[tuple[Lanes, Lanes]]:
        """Each bit's new belief, and the message in it: no more than the belief had room for."""
        sizes = [_signed_like(each, each) for each in variable_to_check]
        least, rest = cls._least_and_rest(sizes)
        assert rest is not None
        whole = cls._box_plus(least, rest).call("umax", _mean(least, least.constant(0)))
        parity = reduce(cls.parity, variable_to_check)
        # Positive where the check holds, and so confirms each of its bits.
        whole, rest = (_signed_like(each.call("umin", cls.MAX_MESSAGE), parity) for each in (whole, rest))
        beliefs = [
            _signed_like(
                size.call("sadd.sat", size.compare("==", least).choose(rest, whole)).call("smin", cls.MAX_BELIEF), own
            )
            for own, size in zip(variable_to_check, sizes, strict=True)
        ]
        return [(belief, belief.do("sub", own)) for own, belief in zip(variable_to_check, beliefs, strict=True)]

    @classmethod
    def _least_and_rest(cls, sizes: list[Lanes]) -> tuple[Lanes, Lanes | None]:
        """As a tree, which keeps the chain of dependent instructions short."""
        if len(sizes) == 1:
            return sizes[0], None
        (a, rest_a), (b, rest_b) = map(cls._least_and_rest, (sizes[: len(sizes) // 2], sizes[len(sizes) // 2 :]))
        rests = [rest for rest in (rest_a, rest_b, a.call("umax", b)) if rest is not None]
        return a.call("umin", b), reduce(cls._box_plus, rests)

    @classmethod
    def _box_plus(cls, a: Lanes, b: Lanes) -> Lanes:
        """min(a, b, (a + b) / 2 - log 2): the two asymptotes of the exact rule, and its tangent where a = b."""
        return a.call("umin", b).call("umin", _mean(a, b).call("usub.sat", cls.LOG_2))


def _signed_like(values: Lanes, signs: Lanes) -> Lanes:
    return signs.compare("<", 0).choose(values.constant(0).do("sub", values), values)


def _mean(a: Lanes, b: Lanes) -> Lanes:
    wide_a, wide_b = (each.cast("zext", ir.IntType(16)) for each in (a, b))
    return wide_a.do("add", wide_b).do("add", 1).do("lshr", 1).cast("trunc", ir.IntType(8))


class SumProduct:
    STEPS_PER_LLR = 1
    # Certainty enough for any use, and far from where single precision loses a check's message in a sum.
    MAX_CHANNEL, MAX_BELIEF = 1e4, 1e30

    @staticmethod
    def subtract(a: Lanes, b: Lanes) -> Lanes:
        return a.do("fsub", b)

    @staticmethod
    def parity(a: Lanes, b: Lanes) -> Lanes:
        """`a`, negated where `b` is negative."""
        bits_a, bits_b = (each.cast("bitcast", ir.IntType(32)) for each in (a, b))
        return bits_a.do("xor", bits_b.do("and_", -(2**31))).cast("bitcast", ir.FloatType())

    @classmethod
    def update(cls, variable_to_check: list[Lanes]) -> list[tuple[Lanes, Lanes]]:
        before, after = (
            list(accumulate(variable_to_check[:-1], cls._box_plus)),
            list(accumulate(variable_to_check[:0:-1], cls._box_plus))[::-1],
        )
        replies = [after[0], *map(cls._box_plus, before, after[1:]), before[-1]]
        return [(own.do("fadd", reply), reply) for own, reply in zip(variable_to_check, replies, strict=True)]

    @classmethod
    def _box_plus(cls, a: Lanes, b: Lanes) -> Lanes:
        """The LLR of the sum of two bits."""
        x, y = a.call("fabs"), b.call("fabs")
        correction = cls._log_1_plus_exp(x.do("fadd", y)).do("fsub", cls._log_1_plus_exp(x.do("fsub", y).call("fabs")))
        return cls.parity(x.compare("<", y).choose(x, y).do("fadd", correction), cls.parity(a, b))

    @staticmethod
    def _log_1_plus_exp(x: Lanes) -> Lanes:
        """log(1 + exp(-x)) for x >= 0, to within 0.015, as 0.693 (1 - x / 5.7)^4."""
        rest = x.do("fmul", -0.16).do("fadd", 0.9124)
        rest = rest.compare(">", 0.0).choose(rest, rest.constant(0.0))
        squared = rest.do("fmul", rest)
        return squared.do("fmul", squared)
