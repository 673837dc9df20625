"""`testbed compare`: error rates against SNR, and the gains between setups."""

from dataclasses import asdict
from typing import Any

import numpy as np

from testbed.captures.errors import ConfigError, RadioError
from testbed.config.schema import Config
from testbed.experiments.bench import Bench, Inputs
from testbed.experiments.comparison import contenders
from testbed.experiments.comparison.error_counting import Point, Tally, measure_point, pooled
from testbed.experiments.comparison.error_curves import summarise
from testbed.experiments.frames import NO_FRAMES, frames_request
from testbed.models import statistics
from testbed.models.autoencoder.settings import threshold_snr_db
from testbed.models.decoding.counting import DECODERS
from testbed.models.transceiver.chain import Transceiver
from testbed.radio.waveform.constellation import qam
from testbed.radio.waveform.levels import Levels
from testbed.radio.waveform.receiver import receive
from testbed.radio.waveform.signals import decibels
from testbed.run_files.progress import say

CALIBRATION_CAPTURES = 32
CALIBRATION_FRAMES = 8
_SNR_TOLERANCE_DB = 0.5
# The default sweep leaves a setup this far below the target, and hurries while every setup is above this.
_DONE_RATE = statistics.TARGET_BLOCK_ERROR_RATE / 5
_HOPELESS_RATE = 0.3


def prepare(config: Config, inputs: Inputs) -> Config:
    return contenders.prepare(config, inputs)


def run(bench: Bench) -> dict[str, Any]:
    config = bench.config
    contenders.check(bench)
    link = _calibrate(bench, "before training")
    if (highest := max(config.compare.snr_db or [-np.inf])) > link.snr_db + _SNR_TOLERANCE_DB:
        raise ConfigError(
            f"compare.snr_db asks for {highest:g} dB, but the link has {link.snr_db:.1f} dB. "
            "Remove the higher points, or improve the link."
        )
    trained = {name: contenders.obtain(bench, name) for name in config.compare.setups}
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
