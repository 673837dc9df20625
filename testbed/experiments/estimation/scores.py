"""Trying the one-bit methods on one draw, and joining the draws into a point of the curves."""

import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from testbed.captures.schema import Array
from testbed.models import statistics
from testbed.models.onebit.estimators import BOUND, ESTIMATORS, REFERENCE, UNQUANTISED, run_estimator
from testbed.models.onebit.scoring import COMBINERS, mean_interval_db, median_nmse, nmse, uplink
from testbed.models.onebit.sensing import TooLarge
from testbed.models.onebit.settings import Context
from testbed.models.onebit.told import cramer_rao_bound, unquantised
from testbed.radio.waveform.one_bit import Draw, Observed
from testbed.radio.waveform.signals import decibels

_RATIOS = ("nmse", "median", "unscaled", *(f"evm_{combiner}" for combiner in COMBINERS))


@dataclass(frozen=True)
class Score:
    ratios: dict[str, float]
    bit_errors: dict[str, Array] = field(default_factory=dict)
    """[data symbol] for each combiner."""
    bits: int = 0
    """In each data symbol."""
    seconds: float = 0.0
    lost: bool = False


def score_methods(
    methods: list[str], draw: Draw, observed: Observed | None, context: Context, timed: bool
) -> dict[str, Score]:
    """The methods and the yardsticks. A timed method may not reuse another's work."""
    if observed is None:
        # A receiver that finds no frame knows nothing, which is an error as large as the channel.
        return {
            method: Score(dict.fromkeys(_RATIOS[: 3 if ESTIMATORS[method].knows_scale else 2], 1.0), lost=True)
            for method in methods
        }
    assert context.prior
    prior, reference, signs = context.prior, draw.reference, observed.quantiser(observed.windows)
    told_deviation, thresholds = prior.noise_deviation, observed.quantiser.thresholds
    deviation = float(np.sqrt(told_deviation**2 - draw.distortion_power))
    context, scores = replace(context, carrier=observed.carrier, thresholds=thresholds, cache={}), {}

    def errors(estimate: Array, unit: float | None) -> dict[str, float]:
        unscaled = {"unscaled": nmse(estimate, reference, unit)} if unit else {}
        return {"nmse": nmse(estimate, reference), "median": median_nmse(estimate, reference)} | unscaled

    def with_uplink(estimate: Array, ratios: dict[str, float], seconds: float = 0.0) -> Score:
        if observed.data_spectra is None or observed.data is None:
            return Score(ratios, seconds=seconds)
        heard = {name: uplink(estimate, observed.data_spectra, observed.data, name) for name in COMBINERS}
        evms = {f"evm_{name}": evm for name, (evm, _) in heard.items()}
        bits = 2 * int(np.count_nonzero(observed.data[:, 0]))
        return Score(ratios | evms, {name: wrong for name, (_, wrong) in heard.items()}, bits, seconds)

    for method in methods:
        estimator = ESTIMATORS[method]
        own = replace(context, prior=prior if estimator.told_the_prior else None, cache={} if timed else context.cache)
        started = time.perf_counter()
        estimate = run_estimator(method, signs, observed.pilots, own)
        seconds, unit = time.perf_counter() - started, told_deviation if estimator.told_the_prior else deviation
        unit = unit if thresholds is None else 1.0
        scores[method] = with_uplink(estimate, errors(estimate, unit if estimator.knows_scale else None), seconds)
    # A reference from hardly more symbols than the data would have learned their noise.
    if observed.data is not None and (~draw.turns[0].is_pilot).sum() > observed.data.shape[1]:
        scores[REFERENCE] = with_uplink(reference, {})
    with suppress(TooLarge):
        scores[UNQUANTISED] = Score(
            errors(unquantised(observed.windows / told_deviation, observed.pilots, prior, context), told_deviation)
        )
        # Distortion can be modelled, so only the noise bounds the error.
        clean = replace(prior, noise_power=deviation**2 / draw.signal_power)
        if thresholds is None:
            scores[BOUND] = Score({"unscaled": cramer_rao_bound(observed.pilots, clean)})
    return scores


def summarise(scores: list[Score], near_db: float) -> dict[str, Any]:
    """One row from each draw's score. The uplink's figures are those of the draws that were found."""
    ratios = {name: [each.ratios[name] for each in scores if name in each.ratios] for name in _RATIOS}
    row: dict[str, Any] = {
        f"{name}_db": decibels(float(np.mean(each))) if each else None for name, each in ratios.items()
    }
    row["low_db"], row["high_db"] = mean_interval_db(ratios["nmse"]) or (None, None)
    row["near_reference"] = row["nmse_db"] is not None and row["nmse_db"] < near_db
    row["lost_draws"] = sum(each.lost for each in scores)
    heard = [each for each in scores if each.bits]
    for name in COMBINERS:
        rate = low = high = None
        if heard:
            wrong = statistics.count_of(np.array([each.bit_errors[name] for each in heard]), heard[0].bits)
            rate, (low, high) = wrong.rate, wrong.interval()
        row |= {f"ber_{name}": rate, f"ber_{name}_low": low, f"ber_{name}_high": high}
    return row
