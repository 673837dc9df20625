"""`testbed onebit`: channel estimates from signs, against SNR and pilot count."""

from typing import Any

import numpy as np

from testbed.captures.errors import ConfigError
from testbed.config.schema import Config
from testbed.experiments.bench import Bench, Inputs, with_noise
from testbed.experiments.estimation import soundings
from testbed.experiments.estimation.faults import check_channel
from testbed.experiments.estimation.recorded import prepare_recording
from testbed.experiments.estimation.scores import Score, score_methods, summarise
from testbed.models.names import look_up
from testbed.models.onebit.estimators import ESTIMATORS
from testbed.models.onebit.prior import stationary_covariance
from testbed.models.onebit.settings import REFERENCE_MARGIN_DB, Context, Prior
from testbed.radio.waveform.signals import decibels
from testbed.run_files.progress import track

# A sweep point this near the link's own SNR would only repeat it.
_SAME_SNR_DB = 1.0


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


def run(bench: Bench) -> dict[str, Any]:
    config, draws = bench.config, soundings.gather(bench)
    (users, antennas, size), recorded = draws[0].reference.shape, draws[0].pilot_symbols
    main, counts = soundings.pilot_plan(config, users)
    if (config.onebit.pilot_symbols or 0) > recorded or max(config.onebit.pilot_counts or [0]) > recorded:
        raise ConfigError(f"The data has {recorded} pilot symbols. Lower onebit.pilot_symbols and onebit.pilot_counts.")
    main = min(main, recorded)
    checked = check_channel(draws, main)
    draws, reference_db = checked.draws, checked.reference_error_db
    signal, noise = np.mean([[draw.signal_power, draw.noise_power] for draw in draws], axis=0).tolist()
    own_snr_db = decibels(signal / noise)

    from_signs = config.onebit.synchronisation == "signs" and draws[0].turns[0].request is not None

    # The link's own point comes last, so that its timings hold no start-up.
    sweep = {snr_db: [main] for snr_db in sorted(config.onebit.snr_db) if snr_db < own_snr_db - _SAME_SNR_DB}
    sweep[own_snr_db] = [*(count for count in counts if count != main and count <= draws[0].pilot_symbols), main]
    covariances = [
        stationary_covariance(draw.reference.reshape(-1, size), draw.reference_error * draw.signal_power)
        for draw in draws
    ]
    scores: dict[tuple[float, int], list[dict[str, Score]]] = {}
    if not checked.is_scored:
        sweep, scores = {}, {(own_snr_db, main): [dict.fromkeys(config.onebit.methods, Score({}))]}
    for snr_db, index in track([(snr_db, index) for snr_db in sweep for index in range(len(draws))], "Estimating"):
        draw, added = draws[index], signal / 10 ** (snr_db / 10) - noise if snr_db < own_snr_db else 0.0
        samples = [
            with_noise(turn.samples, added, bench.seed("added noise", index, place))
            for place, turn in enumerate(draw.turns)
        ]
        observed = draw.observe(samples, from_signs, config.onebit.bits)
        # The methods that are told the noise have no model of distortion, so to them it is noise too.
        told_noise = draw.noise_power + draw.distortion_power + added
        prior = Prior(covariances[index], told_noise / draw.signal_power, told_noise**0.5)
        context = Context(prior, None, config.onebit.networks, config.training.device, bench.seed("networks", index))
        for count in sweep[snr_db]:
            timed = (snr_db, count) == (own_snr_db, main)
            scores.setdefault((snr_db, count), []).append(
                score_methods(config.onebit.methods, draw, observed and observed.first(count), context, timed)
            )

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
            "points": points,
            "yardsticks": [row for row in rows if row["method"] not in config.onebit.methods],
        },
    }
