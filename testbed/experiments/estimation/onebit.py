"""`testbed onebit`: channel estimates from signs, against SNR and pilot count."""

from collections import defaultdict
from itertools import product
from typing import Any

import numpy as np

from testbed.captures.errors import ConfigError
from testbed.captures.storage import read_capture
from testbed.config.schema import Config
from testbed.experiments.bench import Bench, Inputs, PlannedRequest, with_noise
from testbed.experiments.checking import check
from testbed.experiments.estimation import soundings
from testbed.experiments.estimation.faults import check_channel
from testbed.experiments.estimation.recorded import prepare_recording
from testbed.experiments.estimation.scores import (
    Score,
    Trial,
    estimating_workers,
    leads,
    lost_scores,
    score_trials,
    summarise,
)
from testbed.experiments.workers import each_of
from testbed.models.names import look_up
from testbed.models.onebit.estimators import ESTIMATORS
from testbed.models.onebit.prior import stationary_covariance
from testbed.models.onebit.settings import REFERENCE_MARGIN_DB, Context, Prior
from testbed.radio.waveform.one_bit import Draw, Observed
from testbed.radio.waveform.signals import decibels
from testbed.run_files.progress import track

# A sweep point this near the link's own SNR would only repeat it.
_SAME_SNR_DB = 1.0
# Channel values of the soundings that one worker takes at a time: eight at the paper's size.
_BATCH_VALUES = 2**15

# SNR in dB, and pilot symbols.
Point = tuple[float, int]


def prepare(config: Config, inputs: Inputs) -> Config:
    for method in config.onebit.methods:
        look_up(ESTIMATORS, method, "onebit.methods")
    if config.onebit.reference_antenna is not None and not inputs.captures:
        raise ConfigError("onebit.reference_antenna stacks stored soundings. Name their folder with --captures.")
    if inputs.captures:
        soundings.stored_soundings(inputs.captures)
        return config
    if inputs.recording:
        config = prepare_recording(config, inputs.recording)
        if config.sim.response_file is None:
            return config
    else:
        config = soundings.as_array(config)
    soundings.check_sounding(config)
    return config


def _uses_a_station(config: Config, inputs: Inputs) -> bool:
    return not inputs.captures and (not inputs.recording or config.sim.response_file is not None)


def planned_requests(config: Config, inputs: Inputs) -> list[PlannedRequest]:
    if not _uses_a_station(config, inputs):
        return []
    return [*check.planned_diagnosis(config), soundings.planned_soundings(config, config.onebit.draws)]


def _diagnose(bench: Bench) -> dict[str, str]:
    if folder := bench.inputs.captures:
        return check.diagnose(bench, read_capture(soundings.stored_soundings(folder)[0]))
    return check.diagnose(bench) if _uses_a_station(bench.config, bench.inputs) else {}


def _score_sweep(
    bench: Bench, draws: list[Draw], sweep: dict[float, list[int]], added: dict[float, float], from_signs: bool
) -> dict[Point, list[dict[str, Score]]]:
    """`sweep` holds the pilot counts at each SNR, and `added` the noise power that reaches it."""
    settings, device = bench.config.onebit, bench.config.training.device
    covariances = [
        stationary_covariance(np.concatenate(draw.reference), draw.reference_error * draw.signal_power)
        for draw in draws
    ]

    def trials_of(snr_db: float, index: int) -> dict[Point, Trial | None]:
        """None where no frame is found."""
        draw, seed = draws[index], bench.seed("networks", index)
        samples = [
            with_noise(turn.samples, added[snr_db], bench.seed("added noise", index, place))
            for place, turn in enumerate(draw.turns)
        ]
        observed = draw.observe(samples, from_signs, settings.bits)
        # The methods that are told the noise have no model of distortion, so to them it is noise too.
        noise = draw.noise_power + draw.distortion_power + added[snr_db]
        prior = Prior(covariances[index], noise / draw.signal_power, noise**0.5)

        def trial(some: Observed) -> Trial:
            context = Context(prior, some.carrier, settings.networks, device, seed, some.quantiser.thresholds)
            return Trial(draw, some, context)

        return {(snr_db, count): trial(observed.first(count)) if observed else None for count in sweep[snr_db]}

    def score(batch: list[tuple[float, int]]) -> list[tuple[Point, dict[str, Score]]]:
        trials = [each for sounding in batch for each in trials_of(*sounding).items()]
        scored = score_trials(settings.methods, [trial for _, trial in trials if trial])
        return [(point, next(scored) if trial else lost_scores(settings.methods)) for point, trial in trials]

    # The batches do not depend on the number of workers, and so neither do the results. They come in pairs.
    soundings, size = list(product(sweep, range(len(draws)))), max(1, _BATCH_VALUES // draws[0].reference.size)
    count = min(2 * -(-len(soundings) // (2 * size)), len(soundings))
    batches, scores = [soundings[first::count] for first in range(count)], defaultdict(list)
    with each_of(score, batches, estimating_workers(bench.config, settings.methods)) as results:
        for result in track(results, "Estimating"):
            for point, each in result():
                scores[point].append(each)
    return scores


def run(bench: Bench) -> dict[str, Any]:
    return {"problems": _diagnose(bench)} | evaluate(bench)


def evaluate(bench: Bench) -> dict[str, Any]:
    config, draws = bench.config, soundings.gather(bench)
    (users, antennas, _), recorded = draws[0].reference.shape, draws[0].pilot_symbols
    main, counts = soundings.pilot_plan(config, users)
    if (config.onebit.pilot_symbols or 0) > recorded or max(config.onebit.pilot_counts or [0]) > recorded:
        raise ConfigError(f"The data has {recorded} pilot symbols. Lower onebit.pilot_symbols and onebit.pilot_counts.")
    main = min(main, recorded)
    checked = check_channel(draws, main)
    draws, reference_db = checked.draws, checked.reference_error_db
    signal, noise = np.mean([[draw.signal_power, draw.noise_power] for draw in draws], axis=0).tolist()
    own_snr_db = decibels(signal / noise)

    from_signs = config.onebit.synchronisation == "signs" and draws[0].turns[0].request is not None

    # The link's own point comes last in each batch, so that its timings hold no start-up.
    sweep = {snr_db: [main] for snr_db in sorted(config.onebit.snr_db) if snr_db < own_snr_db - _SAME_SNR_DB}
    sweep[own_snr_db] = [*(count for count in counts if count != main and count <= draws[0].pilot_symbols), main]
    unscored = {(own_snr_db, main): [dict.fromkeys(config.onebit.methods, Score({}))]}
    added = {snr_db: signal / 10 ** (snr_db / 10) - noise if snr_db < own_snr_db else 0.0 for snr_db in sweep}
    scores = _score_sweep(bench, draws, sweep, added, from_signs) if checked.is_scored else unscored

    rows = [
        {"method": name, "snr_db": snr_db, "pilot_symbols": count}
        | summarise([draw[name] for draw in each if name in draw], reference_db + REFERENCE_MARGIN_DB)
        for (snr_db, count), each in sorted(scores.items())
        for name in dict.fromkeys(name for draw in each for name in draw)
    ]
    points = [row for row in rows if row["method"] in config.onebit.methods]
    own_point = [row for row in points if (row["snr_db"], row["pilot_symbols"]) == (own_snr_db, main)]
    return {
        "nmse_db": {row["method"]: row["nmse_db"] for row in own_point},
        "seconds": {
            method: float(np.median([draw[method].seconds for draw in scores[own_snr_db, main]]))
            for method in config.onebit.methods
        },
        "onebit": {
            "bits": config.onebit.bits,
            "users": users,
            "antennas": antennas,
            "subcarriers": int(draws[0].reference.any(axis=(0, 1)).sum()),
            "pilot_symbols": main,
            "draws": len(draws),
            "snr_db": own_snr_db,
            "distortion_db": decibels(float(np.mean([draw.distortion_power for draw in draws])) / signal),
            "reference_error_db": reference_db,
            "in_one_frame": checked.in_one_frame,
            "problems": checked.problems,
            "synchronisation": "signs" if from_signs else "full resolution",
            "in_turn": len(draws[0].turns) > 1,
            "synthetic_array": config.onebit.reference_antenna is not None,
            "told_the_prior": [method for method in config.onebit.methods if ESTIMATORS[method].told_the_prior],
            "lead_over": leads(scores[own_snr_db, main], config.onebit.methods) if checked.is_scored else {},
            "points": points,
            "yardsticks": [row for row in rows if row["method"] not in config.onebit.methods],
        },
    }
