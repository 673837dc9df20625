"""`testbed train`: one setup, from nothing to stored weights."""

import math
from typing import Any

import numpy as np

from testbed.captures.errors import ConfigError, RadioError
from testbed.config.schema import Config
from testbed.experiments.bench import Bench, Inputs
from testbed.experiments.training.frame_data import NO_FRAMES, Source, adopt_stored_format, blocks_of, open_source
from testbed.models.autoencoder.setups import SETUPS, FixedSetup, LearnedSetup
from testbed.models.decoding.frames import Transceiver
from testbed.models.decoding.idd import bitwise_information
from testbed.models.names import look_up
from testbed.models.trainer import FRAMES_PER_CAPTURE, Proposal
from testbed.run_files.progress import say

SCORING_CAPTURES = 8
SCORING_FRAMES = FRAMES_PER_CAPTURE


def check_setup(config: Config, name: str, key: str) -> FixedSetup | LearnedSetup:
    setup = look_up(SETUPS, name, key)
    if isinstance(setup, FixedSetup):
        setup.build(config.autoencoder.bits_per_symbol)
    else:
        from testbed.models.torch_tools import choose_device

        choose_device(config.training.device)
    return setup


def prepare(config: Config, inputs: Inputs) -> Config:
    config = adopt_stored_format(config, inputs.captures) if inputs.captures else config
    setup = check_setup(config, config.training.setup, "training.setup")
    if inputs.captures and isinstance(setup, LearnedSetup) and setup.needs_radio:
        raise ConfigError(
            f"{config.training.setup} must send its own trials, so it cannot use --captures. "
            "Train `wgan` on them, or leave the option out."
        )
    return config


def run(bench: Bench) -> dict[str, Any]:
    name = bench.config.training.setup
    _, summary = train_setup(bench, name)
    fixed = {key: summary[key] for key in ("constellation", "tx_updates", "airtime_s", "bmi")}
    return fixed | {"setups": {name: summary}}


def train_setup(bench: Bench, name: str) -> tuple[Transceiver, dict[str, Any]]:
    setup, source = SETUPS[name], open_source(bench, name)
    if isinstance(setup, FixedSetup):
        transceiver = setup.build(bench.config.autoencoder.bits_per_symbol)
        summary = _describe(transceiver, source) if transceiver.waveform else _score(bench, transceiver, source)
        return transceiver, {"tx_updates": 0} | summary

    from testbed.experiments.training.learning import learn, predicted_bmi
    from testbed.run_files.weights import save_model

    say(f"Training {name}")
    model, summary = learn(bench, name, setup, source)
    # Stored before scoring too, so that a link that fails now does not cost the training.
    transceiver = model.transceiver(bench.config.autoencoder.decoder)
    summary |= _describe(transceiver, source)
    save_model(bench.folder.weights(name), model, summary)
    summary |= _score(bench, transceiver, source)
    if summary["bmi"] is None:
        summary |= {
            "bmi": predicted_bmi(summary),
            "bmi_snr_db": bench.config.training_snr_db,
            "bmi_is_predicted": True,
        }
    save_model(bench.folder.weights(name), model, summary)
    return transceiver, summary


def _describe(transceiver: Transceiver, source: Source) -> dict[str, Any]:
    points = [[float(point.real), float(point.imag)] for point in transceiver.constellation]
    return {"constellation": points, "airtime_s": math.fsum(source.airtimes_s.values()), "bmi": None}


def _score(bench: Bench, transceiver: Transceiver, source: Source) -> dict[str, Any]:
    """BMI at the training SNR. It stays None if no stored capture was sent with these points."""
    captures = source.held_out(Proposal(transceiver.constellation, SCORING_FRAMES), "bmi", SCORING_CAPTURES)
    scores = []
    for index, capture in enumerate(captures):
        if received := blocks_of(capture, bench.config.training_snr_db, bench.seed("scoring noise", index)):
            blocks, bits = received[0], bench.config.autoencoder.bits_per_symbol
            scores.append(
                [
                    bitwise_information(transceiver.demapper, blocks.symbols, blocks.noise, blocks.labels, bits),
                    received[1],
                ]
            )
    if captures and not scores:
        raise RadioError(NO_FRAMES)
    measured = dict(zip(("bmi", "bmi_snr_db"), np.mean(scores, axis=0).tolist(), strict=True)) if scores else {}
    return _describe(transceiver, source) | measured
