"""The table of one-bit channel estimators. Only networks load torch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from testbed.captures.errors import ConfigError, DataError
from testbed.captures.schema import Array
from testbed.models.names import check_new_name, look_up
from testbed.models.onebit.ep import expectation_propagation
from testbed.models.onebit.gamp import em_gamp
from testbed.models.onebit.inputs import check_arrays, converter_output, require_pilots_in
from testbed.models.onebit.linear import bussgang_least_squares, bussgang_lmmse
from testbed.models.onebit.near_ml import near_ml
from testbed.models.onebit.plug_ins import plug_in
from testbed.models.onebit.prior import blind_prior
from testbed.models.onebit.sensing import turned_back
from testbed.models.onebit.settings import Context, Prior
from testbed.models.onebit.told import full_ep
from testbed.models.threads import limited_threads
from testbed.radio.waveform.signals import mean_power


@dataclass(frozen=True)
class Estimator:
    estimate: Callable[[Array, Array, Context], Array]
    """From the raw signs, the pilots and the context."""
    told_the_prior: bool = False
    """Experiments give it the delay profile and the noise level, measured at full resolution."""
    knows_scale: bool = False
    """It models the converter. Its estimate is in the unit of few-bit samples, or of the noise in front of signs."""
    refine: Callable[[Array, Sequence[Context]], Array] | None = None
    """A second stage, which takes the estimates of many soundings at once, stacked."""


def _plain(estimate: Callable[[Array, Array, Context], Array]) -> Estimator:
    """A method with no model of the receiver gets the signs less their mean, and turned back by the carrier."""
    return Estimator(lambda signs, pilots, context: estimate(turned_back(signs, context.carrier), pilots, context))


def _told(estimate: Callable[[Array, Array, Prior, Context], Array]) -> Estimator:
    """These methods work in units of the noise, to which few-bit samples are brought and back."""

    def with_prior(signs: Array, pilots: Array, context: Context) -> Array:
        prior = context.prior or blind_prior(turned_back(signs, context.carrier), pilots, context)
        if context.thresholds is None:
            return estimate(signs, pilots, prior, context)
        unit = prior.noise_deviation
        return estimate(signs / unit, pilots, prior, replace(context, thresholds=context.thresholds / unit)) * unit

    return Estimator(with_prior, told_the_prior=True, knows_scale=True)


def _stage_one(signs: Array, pilots: Array, context: Context) -> Array:
    from testbed.models.onebit.two_stage import stage_one

    return stage_one(signs, pilots, context)


def _stage_two(estimates: Array, contexts: Sequence[Context]) -> Array:
    from testbed.models.onebit.two_stage import stage_two

    return stage_two(estimates, contexts)


_STAGE_ONE = _plain(_stage_one)
ESTIMATORS = {
    "ep": Estimator(lambda *given: expectation_propagation(*given)[0], knows_scale=True),
    "full-ep": _told(full_ep),
    "near-ml": _told(near_ml),
    "gamp": _told(em_gamp),
    "blmmse": _told(bussgang_lmmse),
    "bussgang-ls": _plain(bussgang_least_squares),
    "stage-one": _STAGE_ONE,
    "two-stage": replace(_STAGE_ONE, refine=_stage_two),
}
BUILT_IN_ESTIMATORS = tuple(ESTIMATORS)
# Shown beside the methods.
YARDSTICKS = UNQUANTISED, BOUND, REFERENCE = "unquantised", "bound", "reference"


def register_estimator(name: str, estimate: Callable[..., Array]) -> None:
    """Add a method that `onebit.methods` can name. It takes and returns what `estimate_channel` does.

    If it has an argument `carrier`, it gets the raw signs and the carrier, as `ep` does. If not, it gets the signs less
    their mean and turned back by the carrier. It also gets `thresholds` and `seed` if it has those arguments.
    """
    check_new_name(name, (*BUILT_IN_ESTIMATORS, *YARDSTICKS))
    ESTIMATORS[name] = Estimator(plug_in(estimate))


@overload
def estimate_channel(
    signs: ArrayLike,
    pilots: ArrayLike,
    method: str = ...,
    *,
    seed: int = ...,
    carrier: ArrayLike | None = ...,
    thresholds: ArrayLike | None = ...,
) -> Array: ...
@overload
def estimate_channel(
    signs: ArrayLike,
    pilots: ArrayLike,
    method: str = ...,
    *,
    seed: int = ...,
    carrier: ArrayLike | None = ...,
    thresholds: ArrayLike | None = ...,
    return_variance: Literal[True],
) -> tuple[Array, Array]: ...
@limited_threads()
def estimate_channel(
    signs: ArrayLike,
    pilots: ArrayLike,
    method: str = "ep",
    *,
    seed: int = 0,
    carrier: ArrayLike | None = None,
    thresholds: ArrayLike | None = None,
    return_variance: bool = False,
) -> Array | tuple[Array, Array]:
    """Estimate [user, antenna, subcarrier], up to one real scale, from signs and pilots alone.

    `signs` is [antenna, symbol, sample] with the prefix removed. `pilots` is [user, symbol, subcarrier],
    in NumPy's FFT order and 0 where unused. `carrier` [symbol, sample] holds the unit phasors by which a carrier
    offset turned the samples before the converter. With `return_variance`, `ep` also gives each value's variance.

    `signs` may also be samples of a few bits. `thresholds`, [threshold] or [antenna, threshold], are those of I and of
    Q in the samples' unit, and lie halfway between the levels by default. `ep` then answers in the samples' unit.
    """
    signs, pilots = np.asarray(signs), np.asarray(pilots)
    turn = None if carrier is None else np.asarray(carrier, np.complex64)
    check_arrays(signs, pilots, turn)
    estimator, table = look_up(ESTIMATORS, method, "The method"), None
    if output := converter_output(signs, turn, thresholds):
        signs, turn, table = output
    elif estimator.knows_scale:
        raise DataError(
            f"{method} needs signs or samples of a few bits, as the converters gave them, and these have too many "
            "levels. Pass their `thresholds`, and a carrier offset as `carrier`; or take their signs."
        )
    # Scaled first, so that no level is lost to single precision.
    peak, unit = float(np.abs(pilots).max()), float(np.abs(signs).max())
    unit *= np.sqrt(mean_power(signs / unit))
    signs, pilots = np.ascontiguousarray(signs / unit, np.complex64), (pilots / peak).astype(np.complex64)
    context = Context(seed=seed, carrier=turn, thresholds=None if table is None else table / unit)
    require_pilots_in(signs, turned_back(signs, turn), pilots)
    scale = float(1 if table is None else unit) / peak
    if not return_variance:
        return run_estimator(method, signs, pilots, context) * scale
    if estimator is not ESTIMATORS["ep"]:
        raise ConfigError(f'{method} gives no variance. Use method="ep".')
    mean, variance = expectation_propagation(signs, pilots, context)
    return (mean * scale).astype(np.complex64), (variance * scale**2).astype(np.float32)


def run_estimator(method: str, signs: Array, pilots: Array, context: Context) -> Array:
    estimate, refine = first_stage(method, signs, pilots, context), ESTIMATORS[method].refine
    return np.asarray(refine(estimate[None], [context])[0], np.complex64) if refine else estimate


def first_stage(method: str, signs: Array, pilots: Array, context: Context) -> Array:
    """The method's estimate, before any `refine`."""
    estimate = np.asarray(look_up(ESTIMATORS, method, "The method").estimate(signs, pilots, context), np.complex64)
    if estimate.shape != (expected := (len(pilots), len(signs), pilots.shape[2])) or not np.isfinite(estimate).all():
        raise DataError(f"{method} must return finite [user, antenna, subcarrier] {expected}; got {estimate.shape}.")
    return estimate
