"""`testbed onebit`: channel estimates from signs, against SNR and pilot count."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from testbed.captures.arrays import read_arrays
from testbed.captures.errors import ConfigError
from testbed.captures.schema import Array
from testbed.config import Config
from testbed.experiments import soundings, statistics
from testbed.experiments.bench import Bench, Inputs, with_noise
from testbed.models.names import look_up
from testbed.models.onebit.estimators import ESTIMATORS, nmse, run_estimator
from testbed.models.onebit.prior import stationary_covariance
from testbed.models.onebit.settings import Context, Prior
from testbed.progress import track
from testbed.radio.waveform.signals import decibels
from testbed.radio.waveform.sounding import Sounded

REFERENCE_MARGIN_DB = 6.0
# A sweep point this near the link's own SNR would only repeat it.
_SAME_SNR_DB = 1.0


def prepare(config: Config, inputs: Inputs) -> Config:
    for method in config.onebit.methods:
        look_up(ESTIMATORS, method, "onebit.methods")
    if inputs.captures:
        soundings.stored_soundings(inputs.captures)
        return config
    if inputs.recording and "rx" in read_arrays(inputs.recording):
        soundings.read_training_symbols(inputs.recording)
        return config
    config = (
        soundings.through_measured_channels(config, inputs.recording)
        if inputs.recording
        else soundings.as_array(config)
    )
    soundings.check_sounding(config)
    return config


def run(bench: Bench) -> dict[str, Any]:
    config, draws = bench.config, soundings.gather(bench)
    users, recorded, _ = draws[0].pilots.shape
    main, counts = soundings.pilot_plan(config, users)
    if (config.onebit.pilot_symbols or 0) > recorded or max(config.onebit.pilot_counts or [0]) > recorded:
        raise ConfigError(f"The data has {recorded} pilot symbols. Lower onebit.pilot_symbols and onebit.pilot_counts.")
    main = min(main, recorded)
    signal, noise = np.mean([[draw.signal_power, draw.noise_power] for draw in draws], axis=0).tolist()
    own_snr_db = decibels(signal / noise)
    reference_db = decibels(float(np.mean([draw.reference_error for draw in draws])))

    # The link's own point comes last, so that its timings hold no start-up.
    cases = [(snr_db, main) for snr_db in sorted(config.onebit.snr_db) if snr_db < own_snr_db - _SAME_SNR_DB]
    cases += [
        *((own_snr_db, count) for count in counts if count != main and count <= recorded),
        (own_snr_db, main),
    ]
    covariances = [_told_covariance(draw) for draw in draws]
    outcomes: dict[tuple[float, int], list[Array]] = {case: [] for case in cases}
    for case, index in track([(case, index) for case in cases for index in range(len(draws))], "Estimating"):
        draw, added = draws[index], signal / 10 ** (case[0] / 10) - noise if case[0] < own_snr_db else 0.0
        signs = draw.one_bit_pilots(with_noise(draw.samples, added, bench.seed("added noise", index)))
        prior = Prior(covariances[index], (draw.noise_power + added) / draw.signal_power)
        context = Context(prior, config.onebit.networks, config.training.device, bench.seed("networks", index))
        outcomes[case].append(
            _try_methods(config.onebit.methods, signs[:, : case[1]], draw, context, timed=case == cases[-1])
        )

    weights = statistics.resampling_weights(len(draws), np.random.default_rng(config.seed)) / len(draws)
    rows = []
    for (snr_db, count), outcome in sorted(outcomes.items()):
        for method, errors in zip(config.onebit.methods, np.array(outcome)[..., 0].T, strict=True):
            nmse_db = decibels(errors.mean())
            interval = (
                statistics.percentile_interval(10 * np.log10(weights @ errors + 1e-20)) if len(draws) > 1 else None
            )
            low, high = interval or (None, None)
            row = {"method": method, "snr_db": snr_db, "pilot_symbols": count, "nmse_db": nmse_db}
            rows.append(
                row
                | {
                    "low_db": low,
                    "high_db": high,
                    "near_reference": nmse_db < reference_db + REFERENCE_MARGIN_DB,
                }
            )
    errors, seconds = np.mean(outcomes[cases[-1]], axis=0).T.tolist()
    return {
        "nmse_db": dict(zip(config.onebit.methods, map(decibels, errors), strict=True)),
        "seconds": dict(zip(config.onebit.methods, seconds, strict=True)),
        "onebit": {
            "users": users,
            "antennas": len(draws[0].samples),
            "subcarriers": int(draws[0].pilots.any(axis=(0, 1)).sum()),
            "pilot_symbols": main,
            "draws": len(draws),
            "snr_db": own_snr_db,
            "reference_error_db": reference_db,
            "synchronisation": "full resolution",
            "told_the_prior": [method for method in config.onebit.methods if ESTIMATORS[method].told_the_prior],
            "points": rows,
        },
    }


def _told_covariance(draw: Sounded) -> Array:
    links = draw.reference.reshape(-1, draw.reference.shape[-1])
    return stationary_covariance(links, draw.reference_error * draw.signal_power)


def _try_methods(methods: list[str], signs: Array, draw: Sounded, context: Context, timed: bool) -> Array:
    """[method, (NMSE, seconds)]. A timed method may not reuse another's work."""
    outcomes = []
    for method in methods:
        prior = context.prior if ESTIMATORS[method].told_the_prior else None
        own = replace(context, prior=prior, cache={} if timed else context.cache)
        started = time.perf_counter()
        estimate = run_estimator(method, signs, draw.pilots[:, : signs.shape[1]], own)
        seconds = time.perf_counter() - started
        outcomes.append([nmse(estimate, draw.reference), seconds])
    return np.array(outcomes)
