"""The table of one-bit channel estimators, and the rule that scores them all. Only networks load torch."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from testbed.captures.errors import DataError
from testbed.captures.schema import Array
from testbed.models.names import check_new_name, look_up
from testbed.models.onebit.linear import bussgang_least_squares, bussgang_lmmse
from testbed.models.onebit.settings import Context
from testbed.radio.waveform.signals import mean_power, power


@dataclass(frozen=True)
class Estimator:
    estimate: Callable[[Array, Array, Context], Array]
    told_the_prior: bool = False
    """Experiments give it the delay profile and the noise level, measured at full resolution."""


def _stage_one(signs: Array, pilots: Array, context: Context) -> Array:
    from testbed.models.onebit.two_stage import stage_one

    return stage_one(signs, pilots, context)


def _two_stage(signs: Array, pilots: Array, context: Context) -> Array:
    from testbed.models.onebit.two_stage import stage_two

    return stage_two(_stage_one(signs, pilots, context), context)


ESTIMATORS = {
    "bussgang-ls": Estimator(bussgang_least_squares),
    "blmmse": Estimator(bussgang_lmmse, told_the_prior=True),
    "stage-one": Estimator(_stage_one),
    "two-stage": Estimator(_two_stage),
}
_BUILT_IN = tuple(ESTIMATORS)


def register_estimator(name: str, estimate: Callable[[Array, Array], Array]) -> None:
    """Add a method that `onebit.methods` can name. It takes and returns what `estimate_channel` does."""
    check_new_name(name, _BUILT_IN)
    ESTIMATORS[name] = Estimator(lambda signs, pilots, _: estimate(signs, pilots))


def estimate_channel(signs: ArrayLike, pilots: ArrayLike, method: str = "two-stage", *, seed: int = 0) -> Array:
    """Estimate [user, antenna, subcarrier], up to one real scale, from signs and pilots alone.

    `signs` is [antenna, symbol, sample] with the prefix removed. `pilots` is [user, symbol, subcarrier],
    in NumPy's FFT order and 0 where unused.
    """
    signs, pilots = np.asarray(signs), np.asarray(pilots)
    if signs.ndim != 3 or signs.shape[1:] != pilots.shape[1:] or not signs.size or not pilots.size:
        raise DataError(
            "signs must be [antenna, symbol, sample] and pilots [user, symbol, subcarrier], with the same last two "
            f"sizes (remove the prefix); got {signs.shape} and {pilots.shape}."
        )
    if not all(array.dtype.kind in "iufc" and np.isfinite(array).all() and array.any() for array in (signs, pilots)):
        raise DataError("signs and pilots must be finite numbers, and not all zero.")
    return run_estimator(
        method,
        (signs / np.sqrt(mean_power(signs))).astype(np.complex64),
        pilots.astype(np.complex64),
        Context(seed=seed),
    )


def run_estimator(method: str, signs: Array, pilots: Array, context: Context) -> Array:
    estimate = np.asarray(look_up(ESTIMATORS, method, "The method").estimate(signs, pilots, context), np.complex64)
    if estimate.shape != (expected := (len(pilots), len(signs), pilots.shape[2])) or not np.isfinite(estimate).all():
        raise DataError(f"{method} must return finite [user, antenna, subcarrier] {expected}; got {estimate.shape}.")
    return estimate


def nmse(estimate: Array, reference: Array) -> float:
    """After one real scale for the whole estimate, since signs carry no level. Zeros of `reference` are unused."""
    used = reference.any(axis=1, keepdims=True)
    estimate, reference = (estimate * used).astype(complex), reference.astype(complex)
    scale = max(np.vdot(estimate, reference).real, 0) / (power(estimate).sum() + 1e-300)
    return float(power(scale * estimate - reference).sum() / power(reference).sum())
