"""The table of one-bit channel estimators. Only networks load torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, overload

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft

from testbed.captures.errors import ConfigError, DataError
from testbed.captures.schema import Array
from testbed.models.names import check_new_name, look_up
from testbed.models.onebit.ep import expectation_propagation
from testbed.models.onebit.gamp import em_gamp
from testbed.models.onebit.linear import bussgang_least_squares, bussgang_lmmse
from testbed.models.onebit.near_ml import near_ml
from testbed.models.onebit.plug_ins import carrier_in, origin_of, plug_in
from testbed.models.onebit.prior import blind_prior
from testbed.models.onebit.sensing import turned_back
from testbed.models.onebit.settings import Context, Prior
from testbed.models.onebit.told import full_ep
from testbed.radio.waveform.signals import mean_power, power
from testbed.radio.waveform.sounding import signs_of

# Signs count as noise only if a signal of this share of their power would have stood out by so many deviations.
_FAINT_SHARE, _CHANCE_DEVIATIONS = 0.0125, 3.5
_MIN_CONSTANT_SIGNS = 32


@dataclass(frozen=True)
class Estimator:
    estimate: Callable[[Array, Array, Context], Array]
    """From the raw signs, the pilots and the context."""
    told_the_prior: bool = False
    """Experiments give it the delay profile and the noise level, measured at full resolution."""
    knows_scale: bool = False
    """Its estimate is in units of the noise's deviation."""


def _plain(estimate: Callable[[Array, Array, Context], Array]) -> Estimator:
    """A method with no model of the receiver gets the signs less their mean, and turned back by the carrier."""
    return Estimator(lambda signs, pilots, context: estimate(turned_back(signs, context.carrier), pilots, context))


def _told(estimate: Callable[[Array, Array, Prior, Context], Array]) -> Estimator:
    def with_prior(signs: Array, pilots: Array, context: Context) -> Array:
        if context.prior:
            return estimate(signs, pilots, context.prior, context)
        corrected = turned_back(signs, context.carrier)
        prior = blind_prior(corrected, pilots, bussgang_least_squares(corrected, pilots, context))
        return estimate(signs, pilots, prior, context)

    return Estimator(with_prior, told_the_prior=True, knows_scale=True)


def _stage_one(signs: Array, pilots: Array, context: Context) -> Array:
    from testbed.models.onebit.two_stage import stage_one

    return stage_one(signs, pilots, context)


def _two_stage(signs: Array, pilots: Array, context: Context) -> Array:
    from testbed.models.onebit.two_stage import stage_two

    return stage_two(_stage_one(signs, pilots, context), context)


ESTIMATORS = {
    "ep": Estimator(lambda *given: expectation_propagation(*given)[0], knows_scale=True),
    "full-ep": _told(full_ep),
    "near-ml": _told(near_ml),
    "gamp": _told(em_gamp),
    "blmmse": _told(bussgang_lmmse),
    "bussgang-ls": _plain(bussgang_least_squares),
    "stage-one": _plain(_stage_one),
    "two-stage": _plain(_two_stage),
}
_BUILT_IN = tuple(ESTIMATORS)
# Shown beside the methods.
YARDSTICKS = UNQUANTISED, BOUND, REFERENCE = "unquantised", "bound", "reference"


def register_estimator(name: str, estimate: Callable[..., Array]) -> None:
    """Add a method that `onebit.methods` can name. It takes and returns what `estimate_channel` does.

    If it has an argument `carrier`, it gets the raw signs and the carrier, as `ep` does. If not, it gets the signs less
    their mean and turned back by the carrier. It also gets `thresholds` and `seed` if it has those arguments.
    """
    check_new_name(name, (*_BUILT_IN, *YARDSTICKS))
    ESTIMATORS[name] = Estimator(plug_in(estimate))


@overload
def estimate_channel(
    signs: ArrayLike, pilots: ArrayLike, method: str = ..., *, seed: int = ..., carrier: ArrayLike | None = ...
) -> Array: ...
@overload
def estimate_channel(
    signs: ArrayLike,
    pilots: ArrayLike,
    method: str = ...,
    *,
    seed: int = ...,
    carrier: ArrayLike | None = ...,
    return_variance: Literal[True],
) -> tuple[Array, Array]: ...
def estimate_channel(
    signs: ArrayLike,
    pilots: ArrayLike,
    method: str = "ep",
    *,
    seed: int = 0,
    carrier: ArrayLike | None = None,
    return_variance: bool = False,
) -> Array | tuple[Array, Array]:
    """Estimate [user, antenna, subcarrier], up to one real scale, from signs and pilots alone.

    `signs` is [antenna, symbol, sample] with the prefix removed. `pilots` is [user, symbol, subcarrier],
    in NumPy's FFT order and 0 where unused. `carrier` [symbol, sample] holds the unit phasors by which a carrier
    offset turned the samples before the converter. With `return_variance`, `ep` also gives each value's variance.
    """
    signs, pilots = np.asarray(signs), np.asarray(pilots)
    if signs.ndim != 3 or signs.shape[1:] != pilots.shape[1:] or not signs.size or not pilots.size:
        raise DataError(
            "signs must be [antenna, symbol, sample] and pilots [user, symbol, subcarrier], with the same last two "
            f"sizes (remove the prefix); got {signs.shape} and {pilots.shape}."
        )
    if not all(array.dtype.kind in "iufc" and np.isfinite(array).all() and array.any() for array in (signs, pilots)):
        raise DataError("signs and pilots must be finite numbers, and not all zero.")
    if carrier is not None:
        carrier = np.asarray(carrier, np.complex64)
        if carrier.shape != signs.shape[1:] or not np.allclose(np.abs(carrier), 1, atol=1e-3):
            raise DataError(f"carrier must be [symbol, sample] {signs.shape[1:]} of modulus 1; got {carrier.shape}.")
    if origin := origin_of(signs) if carrier is None else None:
        signs, carrier = origin[0], origin[1].carrier
    elif not _are_signs(signs):
        if (turn := carrier_in(signs)) is None:
            raise DataError("signs must be the signs of I and Q. Take them first.")
        signs, carrier = signs_of(signs * turn), turn if carrier is None else turn * carrier
    # Scaled first, so that no level is lost to single precision.
    peak, signs = np.abs(pilots).max(), signs / np.abs(signs).max()
    signs = np.ascontiguousarray(signs / np.sqrt(mean_power(signs)), np.complex64)
    pilots = (pilots / peak).astype(np.complex64)
    context = Context(seed=seed, carrier=carrier)
    _require_pilots_in(signs, pilots, context)
    if not return_variance:
        return run_estimator(method, signs, pilots, context) / float(peak)
    if look_up(ESTIMATORS, method, "The method") is not ESTIMATORS["ep"]:
        raise ConfigError(f'{method} gives no variance. Use method="ep".')
    mean, variance = expectation_propagation(signs, pilots, context)
    return (mean / peak).astype(np.complex64), (variance / peak**2).astype(np.float32)


def _are_signs(samples: Array) -> bool:
    sizes = np.abs([samples.real, samples.imag])
    return bool(((sizes == 0) | (sizes > 0.999 * sizes.max(axis=(0, 2, 3), keepdims=True))).all())


def _require_pilots_in(signs: Array, pilots: Array, context: Context) -> None:
    """Refuse signs that the pilots explain no better than they would noise, if there are enough to tell."""
    if signs[0].size >= _MIN_CONSTANT_SIGNS and (signs == signs[:, :1, :1]).all():
        raise DataError("The signs never change, so the receivers heard nothing. Record them again.")
    by_subcarrier = pilots.transpose(2, 1, 0)
    directions, strengths, _ = np.linalg.svd(by_subcarrier, full_matrices=False)
    spanned, used = strengths > 1e-4 * strengths.max(), by_subcarrier.any(axis=(1, 2))
    spectra = fft.fft(turned_back(signs, context.carrier), norm="ortho").transpose(2, 1, 0)
    explained = power(directions.conj().swapaxes(1, 2) @ spectra)[spanned].sum()
    by_chance = spanned.sum() / (used.sum() * pilots.shape[1])
    doubt = _CHANCE_DEVIATIONS * np.sqrt(by_chance * (1 - by_chance) / spectra[used].size)
    if doubt < _FAINT_SHARE * (1 - by_chance) and explained <= (by_chance + doubt) * power(spectra[used]).sum():
        raise DataError(
            "The signs show no trace of the pilots, only noise. Check that the two belong together, "
            "and the timing; pass a carrier offset as `carrier`."
        )


def run_estimator(method: str, signs: Array, pilots: Array, context: Context) -> Array:
    estimate = np.asarray(look_up(ESTIMATORS, method, "The method").estimate(signs, pilots, context), np.complex64)
    if estimate.shape != (expected := (len(pilots), len(signs), pilots.shape[2])) or not np.isfinite(estimate).all():
        raise DataError(f"{method} must return finite [user, antenna, subcarrier] {expected}; got {estimate.shape}.")
    return estimate
