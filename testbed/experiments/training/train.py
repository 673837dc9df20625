"""`testbed train`: one setup, from nothing to stored weights."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from testbed.captures.errors import ConfigError
from testbed.config.schema import Config
from testbed.experiments.bench import Bench, Inputs, PlannedRequest
from testbed.experiments.checking import check
from testbed.experiments.drives import TYPICAL_PROBES, at_best_drive, planned_searches, within_limit
from testbed.experiments.frames import all_found_in, found_in, qam_frames
from testbed.experiments.training.checks import dry_run, named_setup, untrained
from testbed.experiments.training.sources import Source, open_source
from testbed.experiments.training.stored import adopt_stored_format
from testbed.experiments.truth import teller
from testbed.models.amplifier.drive_search import PROBE_FRAMES
from testbed.models.autoencoder.setups import SETUPS, setup_for
from testbed.models.decoding.idd import bitwise_information
from testbed.models.names import TRUE_CHANNEL
from testbed.models.trainer import FRAMES_PER_CAPTURE, Proposal
from testbed.models.transceiver.chain import Transceiver
from testbed.models.transceiver.dry_run import seconds_per_megabit
from testbed.models.transceiver.mapping import mapped, probe_labels
from testbed.radio.waveform.payload import payload_of
from testbed.radio.waveform.receiver import equalise
from testbed.run_files.progress import say

SCORING_CAPTURES = 8
# Decoding is timed this far above the code's threshold, where a link would be used.
_TIMING_MARGIN_DB = 2.0


def prepare(config: Config, inputs: Inputs) -> Config:
    config = adopt_stored_format(config, inputs.captures) if inputs.captures else config
    if named_setup(config, config.training.setup, "training.setup").trained_by == "rl" and inputs.captures:
        raise ConfigError(
            f"{config.training.setup} must send its own trials, so it cannot use --captures. "
            "Train `wgan` on them, or leave the option out."
        )
    if inputs.captures and config.training.setup == TRUE_CHANNEL:
        raise ConfigError(f"{TRUE_CHANNEL} is told the simulator's channel. Leave out --captures.")
    if inputs.captures and config.compare.aclr_db is not None:
        raise ConfigError("compare.aclr_db needs a station to confirm each drive. Remove it, or leave out --captures.")
    return config


def run(bench: Bench) -> dict[str, Any]:
    name = bench.config.training.setup
    source = open_source(bench, name)
    dry_run(bench, name, source.antennas)
    problems = check.diagnose(within_limit(bench), source.example)
    transceiver, summary = train_setup(bench, name)
    fixed = {key: summary[key] for key in ("constellation", "tx_updates", "airtime_s", "bmi")}
    seconds = decoding_seconds(bench.config, {name: transceiver}, source.antennas)
    return fixed | {"setups": {name: summary}, "seconds": seconds, "problems": problems}


def planned_requests(config: Config, inputs: Inputs) -> Iterator[PlannedRequest]:
    if not inputs.captures:
        yield from check.planned_diagnosis(config)
        yield from planned_searches(config, 2)
        yield from planned_training(config, config.training.setup)


def planned_training(config: Config, name: str) -> Iterator[PlannedRequest]:
    training, setup = config.training, setup_for(name, config.design)
    method, is_rendered = setup.trained_by, setup.sends == "samples"
    captures = SCORING_CAPTURES + (training.chosen("tuning_captures", setup.recipe(config.design)) if method else 0)
    is_limited = config.compare.aclr_db is not None
    if is_limited and method:
        # The first search takes small steps all the way. Each later one begins where the last one ended.
        probes = 2 * TYPICAL_PROBES + 10 * (training.amplifier_rounds if method == "twin" else 1)
        yield PlannedRequest(qam_frames(config, PROBE_FRAMES), probes, is_rendered=is_rendered)
    if method == "rl":
        trials = qam_frames(config, training.update_frames(config.design.bits))
        yield PlannedRequest(trials, training.tx_updates, is_rendered=is_rendered)
    elif method not in (None, "captures", "sim") and not (is_limited and method == "twin"):
        captures += training.rounds * config.channel_model.captures + 1
    yield PlannedRequest(qam_frames(config, FRAMES_PER_CAPTURE), captures, is_rendered=is_rendered)


def decoding_seconds(config: Config, transceivers: Mapping[str, Transceiver], antennas: int) -> dict[str, float]:
    """For a megabit of information, with each learned setup."""
    conditions = config.frame, config.code, config.autoencoder, antennas, config.training_snr_db + _TIMING_MARGIN_DB
    return {
        name: seconds_per_megabit(each, *conditions) for name, each in transceivers.items() if SETUPS[name].trained_by
    }


def train_setup(bench: Bench, name: str) -> tuple[Transceiver, dict[str, Any]]:
    config, source = bench.config, open_source(bench, name)
    if not SETUPS[name].trained_by:
        transceiver, drive = at_best_drive(bench, name, untrained(config, name))
        return transceiver, {"tx_updates": 0} | drive | _score(bench, transceiver, source, name == TRUE_CHANNEL)

    from testbed.experiments.training.learning import learn, predicted_bmi, weight_count
    from testbed.run_files.weights import save_setup

    say(f"Training {name}")
    model, summary = learn(bench, name, source)
    # Stored before scoring too, so that a link that fails now does not cost the training.
    transceiver = model.transceiver(config.autoencoder.decoder)
    summary |= {"weights": weight_count(model)} | _describe(config, transceiver, source)
    save_setup(bench.folder.weights(name), model, summary)
    transceiver, drive = at_best_drive(bench, name, transceiver)
    summary |= _score(bench, transceiver, source)
    if summary["bmi"] is None:
        summary |= {"bmi": predicted_bmi(summary), "bmi_snr_db": config.training_snr_db, "bmi_is_predicted": True}
    save_setup(bench.folder.weights(name), model, summary)
    return transceiver, summary | drive


def _describe(config: Config, transceiver: Transceiver, source: Source) -> dict[str, Any]:
    """A mapper that is no table has no `constellation`. It shows one frame's `values` instead."""
    modulator, described = transceiver.modulator, {"airtime_s": math.fsum(source.airtimes_s.values()), "bmi": None}
    if modulator.constellation is not None:
        return {"constellation": [[each.real, each.imag] for each in modulator.constellation.tolist()]} | described
    values = mapped(modulator.mapper, probe_labels(config.design.placement.plan, modulator.bits)).ravel()[:1500]
    return {
        "constellation": None,
        "values": [[round(each.real, 3), round(each.imag, 3)] for each in values.tolist()],
    } | described


def _score(bench: Bench, transceiver: Transceiver, source: Source, is_told: bool = False) -> dict[str, Any]:
    """BMI at the training SNR. It stays None if no stored capture was sent by this transmitter."""
    config, scores, tell = bench.config, [], teller(bench.config) if is_told else None
    captures = source.held_out(Proposal(transceiver.modulator), "bmi", SCORING_CAPTURES)
    all_found_in(captures)
    for index, (capture, found) in enumerate((each, found) for each in captures if (found := found_in(each))):
        reception = equalise(found.at_snr(config.training_snr_db, bench.seed("scoring noise", index)))
        grid = (tell(reception, capture) if tell else reception).grid
        labels = payload_of(found.request).labels[found.indices]
        bmi = bitwise_information(transceiver.receiver, grid, labels, config.design.placement)
        scores.append([bmi, min(config.training_snr_db, (found.recorded or found.levels).snr_db)])
    measured = dict(zip(("bmi", "bmi_snr_db"), np.mean(scores, axis=0).tolist(), strict=True)) if scores else {}
    return _describe(config, transceiver, source) | measured
