"""`testbed compare`: error rates against SNR, and the gains between setups."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from testbed.captures.errors import ConfigError, RadioError
from testbed.config.schema import Config
from testbed.experiments.bench import Bench, Inputs, PlannedRequest
from testbed.experiments.checking import check
from testbed.experiments.comparison import contenders, link_levels
from testbed.experiments.comparison.link_levels import LinkLevels, effort_for, measure_link
from testbed.experiments.comparison.signals import limit_problems, measure_signals, signal_captures
from testbed.experiments.comparison.trial import Comparison
from testbed.experiments.counting.error_counting import Tally, Unit
from testbed.experiments.counting.error_curves import add_goodput, curve_problems, summarise
from testbed.experiments.counting.sweep import Sweep
from testbed.experiments.counting.turns import Turns
from testbed.experiments.drives import planned_searches, within_limit
from testbed.experiments.frames import NO_FRAMES, qam_frames
from testbed.experiments.training import train
from testbed.experiments.workers import worker_count
from testbed.models.amplifier.drive_search import PROBE_FRAMES
from testbed.models.autoencoder.setups import BUILT_IN, SETUPS, setup_for
from testbed.models.decoding.counting import DECODERS
from testbed.models.threshold import threshold_snr_db
from testbed.models.transceiver.chain import Transceiver
from testbed.radio.waveform.emissions import OVERSAMPLING
from testbed.radio.waveform.signals import decibels

# A default curve takes as many points as it needs. These are typical, as is their work in full counts.
_TYPICAL_POINTS, _TYPICAL_FULL_COUNTS = 7, 4
# Less than this share of the noise is within the error of measuring it.
_LEAST_DISTORTION = 0.25


def prepare(config: Config, inputs: Inputs) -> Config:
    return contenders.prepare(config, inputs)


def run(bench: Bench) -> dict[str, Any]:
    config = bench.config
    contenders.check(bench)
    problems = check.diagnose(within_limit(bench))
    link = _link(bench, "before training")
    highest = max(config.compare.snr_db or [-np.inf])
    if not bench.limit and highest > link.levels.snr_db + link.tolerance_db:
        raise ConfigError(
            f"compare.snr_db asks for {highest:g} dB, but the link has {link.levels.snr_db:.1f} dB. "
            "Remove the higher points, or improve the link."
        )
    trained = contenders.obtain_all(bench)
    transceivers = {name: transceiver for name, (transceiver, _) in trained.items()}
    results = evaluate(bench, transceivers)
    return results | {
        "setups": {name: summary | results["setups"][name] for name, (_, summary) in trained.items()},
        "problems": problems | results["problems"],
        "seconds": train.decoding_seconds(config, transceivers, bench.station.info.receive_channels),
    }


def evaluate(bench: Bench, transceivers: Mapping[str, Transceiver]) -> dict[str, Any]:
    """The curves, required SNRs and gains of setups that are ready."""
    config, settings, names = bench.config, bench.config.compare, list(transceivers)
    # Training takes long enough for a link to change.
    occasion = "before evaluation" if _trains(config) else "before training"
    link = _link(bench, occasion)
    effort, levels = effort_for(config, link.unit), link.levels
    signals = measure_signals(bench, transceivers, effort.frames)
    # Under a limit, each setup has its own signal level against the link's one noise.
    own = {name: replace(levels, signal=each.level) for name, each in signals.items() if bench.limit}
    # A process that uses a GPU cannot hand it on to a copy of itself.
    on_gpu, is_own = any(each.on_gpu for each in transceivers.values()), not set(names) <= set(BUILT_IN)
    trial = Comparison(bench, transceivers, link, occasion, effort.frames, own)
    with Turns(trial, 1 if on_gpu else worker_count(config, is_own), not bench.keeps(1)) as turns:
        sweep = Sweep(turns, effort, bench.folder.once)
        if settings.snr_db:
            curves = sweep.at_points(names, settings.snr_db)
        else:
            start_db = threshold_snr_db(config.autoencoder.bits_per_symbol, config.code)
            curves = sweep.to_crossings(names, start_db, max(each.snr_db for each in [*own.values()] or [levels]))
    curves, is_distorted = {name: curves[name] for name in names}, levels.distortion > _LEAST_DISTORTION * levels.noise
    snrs_db = {
        name: levels.snr_db if settings.sweep == "gain" else decibels(_mean_signal(curve) / levels.noise)
        for name, curve in curves.items()
        if signals[name].is_ranked
    }
    setups = summarise(curves, effort, config.seed, snrs_db if bench.limit else None)
    for name, setup in setups.items():
        add_goodput(setup["curve"], signals[name].figures["goodput_bps"])
    return {
        "setups": {
            name: signals[name].figures | setup | _margin(setup, snrs_db.get(name)) | {"is_ranked": name in snrs_db}
            for name, setup in setups.items()
        },
        "problems": dict(curve_problems(curves, effort, link.tolerance_db)) | limit_problems(signals, settings.aclr_db),
        "compare": {
            "aclr_limit_db": settings.aclr_db,
            "sweep": settings.sweep,
            "decoder": f"{DECODERS[config.autoencoder.decoder]}, at most {config.autoencoder.iterations} iterations"
            + (", with IDD" if config.autoencoder.idd else "")
            + (", and again on a channel refined from decoded data" if config.autoencoder.refine else ""),
            "link_snr_db": levels.snr_db,
            "distortion_db": decibels(levels.distortion / levels.signal) if is_distorted else None,
            "unit_of_chance": link.unit,
            "frames_per_capture": effort.frames,
        },
    }


def _mean_signal(curve: Mapping[float, Tally]) -> float:
    total = sum(signal for tally in curve.values() for signal, _ in tally.powers)
    return total / sum(tally.blocks.captures for tally in curve.values())


def _margin(setup: dict[str, Any], link_snr_db: float | None) -> dict[str, Any]:
    """How far the noise may rise above the link's own."""
    required_db, interval_db = setup["required_snr_db"], setup["required_snr_interval_db"]
    if link_snr_db is None or required_db is None:
        return {"margin_db": None, "margin_interval_db": None}
    return {
        "margin_db": link_snr_db - required_db,
        "margin_interval_db": interval_db and [link_snr_db - each for each in reversed(interval_db)],
    }


def planned_requests(config: Config, inputs: Inputs) -> Iterator[PlannedRequest]:
    """Given points are taken at their most. Nothing is measured yet, so only a simulated link is known to fade."""
    settings, sim = config.compare, config.sim
    unit: Unit = "block"
    if config.radio.is_simulated and sim.fades and (sim.redraw != "never" or sim.doppler_hz):
        unit = "frame" if sim.redraw == "frame" else "capture"
    effort, points = effort_for(config, unit), len(settings.snr_db or ())
    count = (points or _TYPICAL_FULL_COUNTS) * effort.captures
    stored = count if config.output.keep_captures == "all" else min(points or _TYPICAL_POINTS, count)
    # Setups that send Gray QAM share their captures.
    signals = {name: setup_for(name, config.design).sends for name in settings.setups}
    for sends in {"qam" if sends == "qam" else name: sends for name, sends in signals.items()}.values():
        total = count + signal_captures(config)
        yield PlannedRequest(qam_frames(config, effort.frames), total, total - stored, sends == "samples")
    rounds = (1 + _trains(config) + (settings.sweep == "gain")) * link_levels.level_rounds(config, unit)
    levelling = rounds * link_levels.LEVEL_CAPTURES
    yield PlannedRequest(qam_frames(config, link_levels.LEVEL_FRAMES), levelling, dropped=levelling)
    yield from check.planned_diagnosis(config)
    if config.frame.oversampling >= OVERSAMPLING:
        yield PlannedRequest(qam_frames(config, PROBE_FRAMES), dropped=1)
    yield from planned_searches(config, 1 + len(settings.setups))
    for name in settings.setups:
        if not (inputs.weights and SETUPS[name].trained_by):
            yield from train.planned_training(config, name)


def _trains(config: Config) -> bool:
    return any(SETUPS[name].trained_by for name in config.compare.setups)


def _link(bench: Bench, occasion: str) -> LinkLevels:
    if (link := measure_link(within_limit(bench), occasion)) is None:
        raise RadioError(NO_FRAMES)
    return link
