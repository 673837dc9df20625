"""Trying the one-bit methods on each draw, and joining the draws into a point of the curves."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from testbed.captures.schema import Array
from testbed.config.schema import Config
from testbed.experiments.workers import can_train_in_workers, worker_count
from testbed.models import statistics
from testbed.models.onebit.estimators import (
    BOUND,
    BUILT_IN_ESTIMATORS,
    ESTIMATORS,
    REFERENCE,
    UNQUANTISED,
    Estimator,
    first_stage,
)
from testbed.models.onebit.scoring import COMBINERS, lead, mean_interval_db, median_nmse, nmse, uplink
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


@dataclass(frozen=True)
class Trial:
    """One sounding at one SNR and pilot count."""

    draw: Draw
    observed: Observed
    context: Context
    """With the prior, whose noise includes the distortion."""

    @property
    def noise_deviation(self) -> float:
        assert self.context.prior
        return float(np.sqrt(self.context.prior.noise_deviation**2 - self.draw.distortion_power))

    def errors(self, estimate: Array, unit: float | None) -> dict[str, float]:
        """`unit` brings the estimate to the reference's scale, if the method knows one."""
        reference = self.draw.reference
        unscaled = {"unscaled": nmse(estimate, reference, unit)} if unit else {}
        return {"nmse": nmse(estimate, reference), "median": median_nmse(estimate, reference)} | unscaled

    def with_uplink(self, estimate: Array, ratios: dict[str, float], seconds: float = 0.0) -> Score:
        spectra, data = self.observed.data_spectra, self.observed.data
        if spectra is None or data is None:
            return Score(ratios, seconds=seconds)
        combined = {name: uplink(estimate, spectra, data, name) for name in COMBINERS}
        evms = {f"evm_{name}": evm for name, (evm, _) in combined.items()}
        bits = 2 * int(np.count_nonzero(data[:, 0]))
        return Score(ratios | evms, {name: wrong for name, (_, wrong) in combined.items()}, bits, seconds)

    def score(self, estimator: Estimator, estimate: Array, seconds: float) -> Score:
        assert self.context.prior
        unit = self.context.prior.noise_deviation if estimator.told_the_prior else self.noise_deviation
        unit = unit if self.context.thresholds is None else 1.0
        return self.with_uplink(estimate, self.errors(estimate, unit if estimator.knows_scale else None), seconds)

    def yardsticks(self) -> dict[str, Score]:
        draw, observed, prior, scores = self.draw, self.observed, self.context.prior, {}
        assert prior
        # A reference from no more symbols than the data would have learned their noise.
        if observed.data is not None and (~draw.turns[0].is_pilot).sum() > observed.data.shape[1]:
            scores[REFERENCE] = self.with_uplink(draw.reference, {})
        with suppress(TooLarge):
            linear = unquantised(observed.windows / prior.noise_deviation, observed.pilots, prior, self.context)
            scores[UNQUANTISED] = Score(self.errors(linear, prior.noise_deviation))
            if self.context.thresholds is None:
                # Distortion can be modelled, so only the noise bounds the error.
                clean = replace(prior, noise_power=self.noise_deviation**2 / draw.signal_power)
                scores[BOUND] = Score({"unscaled": cramer_rao_bound(observed.pilots, clean)})
        return scores


def estimating_workers(config: Config, methods: list[str], runs_own_code: bool = False) -> int:
    workers = worker_count(config, runs_own_code or not set(methods) <= set(BUILT_IN_ESTIMATORS))
    trains = any(ESTIMATORS[method].estimate is ESTIMATORS["stage-one"].estimate for method in methods)
    return workers if workers == 1 or not trains or can_train_in_workers(config) else 1


def lost_scores(methods: list[str]) -> dict[str, Score]:
    """A receiver that finds no frame knows nothing, which is an error as large as the channel."""
    return {
        method: Score(dict.fromkeys(_RATIOS[: 3 if ESTIMATORS[method].knows_scale else 2], 1.0), lost=True)
        for method in methods
    }


def score_trials(methods: list[str], trials: Iterable[Trial]) -> Iterator[dict[str, Score]]:
    """Each trial's methods and yardsticks. Second stages take many trials at once, and share the time out."""
    batch = [(trial, _first_stages(methods, trial)) for trial in trials]
    for method in methods:
        if batch and (refine := ESTIMATORS[method].refine):
            begun = time.perf_counter()
            refined = refine(np.stack([found[method][0] for _, found in batch]), [each.context for each, _ in batch])
            share = (time.perf_counter() - begun) / len(batch)
            for (_, found), estimate in zip(batch, refined, strict=True):
                found[method] = estimate, found[method][1] + share
    for trial, found in batch:
        yield {method: trial.score(ESTIMATORS[method], *found[method]) for method in methods} | trial.yardsticks()


def _first_stages(methods: list[str], trial: Trial) -> dict[str, tuple[Array, float]]:
    """Estimates and their seconds. A stage that two methods share runs once, and counts for both."""
    samples, done = trial.observed.quantiser(trial.observed.windows), {}
    for method in methods:
        if (estimator := ESTIMATORS[method]).estimate not in done:
            context = trial.context if estimator.told_the_prior else replace(trial.context, prior=None)
            begun = time.perf_counter()
            estimate = first_stage(method, samples, trial.observed.pilots, context)
            done[estimator.estimate] = estimate, time.perf_counter() - begun
    return {method: done[ESTIMATORS[method].estimate] for method in methods}


def leads(draws: list[dict[str, Score]], methods: list[str]) -> dict[str, dict[str, Any]]:
    """Each method's lead over each other one. A hard channel is hard for all, so this says more than two intervals."""
    errors = {method: [draw[method].ratios["nmse"] for draw in draws] for method in methods}
    return {own: {other: lead(errors[own], errors[other]) for other in errors if other != own} for own in errors}


def summarise(scores: list[Score], near_db: float) -> dict[str, Any]:
    """One row from each draw's score. The uplink's figures are those of the draws that were found."""
    ratios = {name: [each.ratios[name] for each in scores if name in each.ratios] for name in _RATIOS}
    row: dict[str, Any] = {
        f"{name}_db": decibels(float(np.mean(each))) if each else None for name, each in ratios.items()
    }
    row["low_db"], row["high_db"] = mean_interval_db(ratios["nmse"]) or (None, None)
    row["near_reference"] = row["nmse_db"] is not None and row["nmse_db"] < near_db
    row["lost_draws"] = sum(each.lost for each in scores)
    with_data = [each for each in scores if each.bits]
    for name in COMBINERS:
        rate = low = high = None
        if with_data:
            wrong = statistics.count_of(np.array([each.bit_errors[name] for each in with_data]), with_data[0].bits)
            rate, (low, high) = wrong.rate, wrong.interval()
        row |= {f"ber_{name}": rate, f"ber_{name}_low": low, f"ber_{name}_high": high}
    return row
