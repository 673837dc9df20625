"""`testbed compare`: error rates against SNR, and the gains between setups."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from testbed.captures.errors import ConfigError, DataError, RadioError
from testbed.captures.recordings.constellations import read_constellation
from testbed.config import Config
from testbed.config_file import load_config, with_defaults
from testbed.experiments import statistics
from testbed.experiments.bench import Bench, Inputs
from testbed.experiments.error_counting import Point, Tally, measure_point, pooled
from testbed.experiments.error_curves import summarise
from testbed.experiments.frame_data import NO_FRAMES, frames_request
from testbed.experiments.train import check_setup, train_setup
from testbed.models.autoencoder.settings import threshold_snr_db
from testbed.models.autoencoder.setups import BUILT_IN, SETUPS, LearnedSetup, register_setup
from testbed.models.decoding.counting import DECODERS
from testbed.models.decoding.frames import Transceiver
from testbed.models.names import free_name
from testbed.progress import say
from testbed.radio.waveform.constellation import qam
from testbed.radio.waveform.levels import Levels
from testbed.radio.waveform.receiver import receive
from testbed.radio.waveform.signals import decibels

CALIBRATION_CAPTURES = 32
CALIBRATION_FRAMES = 8
_SNR_TOLERANCE_DB = 0.5
# The default sweep leaves a setup this far below the target, and hurries while every setup is above this.
_DONE_RATE = statistics.TARGET_BLOCK_ERROR_RATE / 5
_HOPELESS_RATE = 0.3


def _stored_weights(folder: Path, name: str) -> list[Path]:
    return sorted(folder.rglob(f"{name}.safetensors"))


def _register_own_constellations(config: Config) -> dict[str, int]:
    """Each one's name and bits a symbol."""
    sizes = {}
    for file in config.compare.constellation_files:
        if (name := free_name(Path(file).stem, BUILT_IN)) in sizes:
            raise ConfigError(f"Two of compare.constellation_files are named {name}. Rename one.")
        register_setup(name, points := read_constellation(file))
        sizes[name] = len(points).bit_length() - 1
    return sizes


def prepare(config: Config, inputs: Inputs) -> Config:
    own = _register_own_constellations(config)
    for bits in own.values():
        config = with_defaults(config, {"autoencoder.bits_per_symbol": bits})
    config = _with_stored_weights(config, inputs)
    for name in own:
        check_setup(config, name, "compare.constellation_files")
    setups = list(dict.fromkeys([*config.compare.setups, *own]))
    return load_config(config, {"compare.setups": setups}) if own else config


def _with_stored_weights(config: Config, inputs: Inputs) -> Config:
    names = config.compare.setups
    learned = [name for name in names if isinstance(check_setup(config, name, "compare.setups"), LearnedSetup)]
    if inputs.weights is None:
        return config
    found = {name: _stored_weights(inputs.weights, name) for name in learned}
    if not any(found.values()) or ("compare.setups" in config.given and not all(found.values())):
        missing = ", ".join(f"{name}.safetensors" for name, paths in found.items() if not paths) or "weights in use"
        raise DataError(
            f"{inputs.weights} holds no {missing}. Give the folder of a `train` or "
            "`compare` run, or change compare.setups."
        )
    for name, paths in found.items():
        if len(paths) > 1:
            raise DataError(
                f"{inputs.weights} holds {len(paths)} sets of weights for {name}. Give the folder of one run."
            )
    from testbed.weights import load_autoencoder

    bits = load_autoencoder(next(paths[0] for paths in found.values() if paths))[0].bits
    stored = [name for name in names if found.get(name, True)]
    return with_defaults(config, {"compare.setups": stored, "autoencoder.bits_per_symbol": bits})


def run(bench: Bench) -> dict[str, Any]:
    config = bench.config
    # Again, since a campaign may have prepared this in another process, or others since.
    _register_own_constellations(config)
    link = _calibrate(bench, "before training")
    if (highest := max(config.compare.snr_db or [-np.inf])) > link.snr_db + _SNR_TOLERANCE_DB:
        raise ConfigError(
            f"compare.snr_db asks for {highest:g} dB, but the link has {link.snr_db:.1f} dB. "
            "Remove the higher points, or improve the link."
        )
    trained = {name: _obtain(bench, name) for name in config.compare.setups}
    link = _calibrate(bench, "before evaluation")
    points = _sweep(bench, {name: transceiver for name, (transceiver, _) in trained.items()}, link)
    curves = summarise(points, config)
    return {
        "setups": {name: summary | curves[name] for name, (_, summary) in trained.items()},
        "compare": {
            "sweep": config.compare.sweep,
            "decoder": f"{DECODERS[config.autoencoder.decoder]}, at most {config.autoencoder.iterations} iterations"
            + (", with IDD" if config.autoencoder.idd else "")
            + (", and again on a channel refined from decoded data" if config.autoencoder.refine else ""),
            "link_snr_db": link.snr_db,
            "distortion_db": decibels(link.distortion / link.signal) if link.distortion > 0.1 * link.noise else None,
        },
    }


def _obtain(bench: Bench, name: str) -> tuple[Transceiver, dict[str, Any]]:
    if bench.inputs.weights is None or not isinstance(SETUPS[name], LearnedSetup):
        return train_setup(bench, name)
    from testbed.experiments.learning import load_trained

    return load_trained(bench, name, _stored_weights(bench.inputs.weights, name)[0])


def _calibrate(bench: Bench, occasion: str) -> Levels:
    """Many short captures, so that a fading link's mean is what counts."""

    def measure() -> dict[str, float]:
        points = qam(bench.config.autoencoder.bits_per_symbol)
        seeds = (bench.seed("calibration", occasion, index) for index in range(CALIBRATION_CAPTURES))
        captures = bench.measure_each((bench.frames(points, CALIBRATION_FRAMES, seed), None) for seed in seeds)
        receptions = (receive(capture.samples, frames_request(capture)) for capture in captures)
        if not (levels := [reception.levels for reception in receptions if reception]):
            raise RadioError(NO_FRAMES)
        return asdict(pooled(levels))

    return Levels(**bench.folder.once(f"link {occasion}", measure))


def _sweep(bench: Bench, transceivers: dict[str, Transceiver], link: Levels) -> list[Point]:
    config, settings, points = bench.config, bench.config.compare, []

    def measure(snr_db: float) -> dict[str, float]:
        stored = bench.folder.once(
            f"counts at {snr_db!r}", lambda: asdict(measure_point(bench, transceivers, link, snr_db))
        )
        points.append(
            point := Point(stored["snr_db"], {name: Tally.restored(each) for name, each in stored["tallies"].items()})
        )
        rates = {name: tally.blocks.rate for name, tally in point.tallies.items()}
        say(
            f"Block error rates at {point.snr_db:.2f} dB: "
            + ", ".join(f"{name} {rate:.2g}" for name, rate in rates.items())
        )
        return rates

    if settings.snr_db:
        for snr_db in sorted(settings.snr_db):
            measure(snr_db)
        return points
    snr_db = threshold_snr_db(config.autoencoder.bits_per_symbol, config.code) - 0.5
    while transceivers:
        rates = measure(min(snr_db, link.snr_db))
        if snr_db >= link.snr_db:
            break
        transceivers = {name: each for name, each in transceivers.items() if rates[name] > _DONE_RATE}
        # The step also doubles on a floor, where errors no longer fall with SNR.
        hurry = min(rates.values()) > _HOPELESS_RATE or len(points) > 24
        snr_db += settings.step_db * (2 if hurry else 1)
    return points
