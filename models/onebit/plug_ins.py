"""What a user's estimator is given, and the way back from that to the converters' own samples."""

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from copy import copy

import numpy as np

from testbed.captures.schema import Array
from testbed.models.onebit.sensing import turned_back
from testbed.models.onebit.settings import Context

# While an estimator without `carrier` runs: the values that it was given, and the samples and context behind them.
_GIVEN: ContextVar[tuple[Array, Array, Context] | None] = ContextVar("given", default=None)
# The moduli of turned signs scatter only by the DC that was removed. Those of Gaussian samples scatter by 0.52.
_SIGNS_SCATTER = 0.3


def plug_in(estimate: Callable[..., Array]) -> Callable[[Array, Array, Context], Array]:
    """`estimate` gets those of `carrier`, `thresholds` and `seed` that it names, and copies of the arrays."""
    names = inspect.signature(estimate).parameters.keys() & {"carrier", "thresholds", "seed"}

    def run(signs: Array, pilots: Array, context: Context) -> Array:
        options = {name: copy(getattr(context, name)) for name in names}
        if "carrier" in names:
            return estimate(signs.copy(), pilots.copy(), **options)
        values = turned_back(signs, context.carrier)
        token = _GIVEN.set((values, signs, context))
        try:
            return estimate(values.copy(), pilots.copy(), **options)
        finally:
            _GIVEN.reset(token)

    return run


def origin_of(values: Array) -> tuple[Array, Context] | None:
    """The samples and context, if these are the very values that the running estimator was given."""
    given = _GIVEN.get()
    return given[1:] if given and np.array_equal(values, given[0]) else None


def carrier_in(values: Array) -> Array | None:
    """[symbol, sample]: the phasors by which signs were turned back, or None if the values are no such signs.

    Every sign's fourth power is -1, so the values' fourth power shows the carrier, up to quarter turns. Those only
    exchange I and Q, and leave the likelihood as it is.
    """
    moduli = np.abs(values[values != 0])
    if moduli.std() > _SIGNS_SCATTER * moduli.mean():
        return None
    angles = np.unwrap(np.angle(-(values**4).sum(axis=0)).ravel())
    return np.asarray(np.exp(-0.25j * angles).reshape(values.shape[1:]), np.complex64)
