"""`testbed uplink`: error rates and goodput of several users' coded frames, behind converters of a few bits."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from testbed.captures.capture import Capture
from testbed.captures.errors import ConfigError, RadioError
from testbed.captures.request import UplinkFrame
from testbed.config.loading import load_config, with_defaults
from testbed.config.schema import Config
from testbed.experiments.bench import Bench, Inputs, PlannedRequest
from testbed.experiments.checking import check
from testbed.experiments.checking.signal_figures import goodput_bps
from testbed.experiments.comparison.link_levels import LinkLevels
from testbed.experiments.counting.error_counting import Effort
from testbed.experiments.counting.error_curves import add_goodput, curve_problems, summarise
from testbed.experiments.counting.sweep import Sweep
from testbed.experiments.counting.turns import Counted, Turn, Turns
from testbed.experiments.estimation.recorded import through_measured_channels
from testbed.experiments.estimation.scores import estimating_workers
from testbed.experiments.frames import NO_FRAMES
from testbed.experiments.uplink.reception import levels_in, outcomes_of
from testbed.experiments.uplink.sources import Live, Stored, prepare_station, stored_frames, uplink_request
from testbed.models.decoding.counting import DECODERS
from testbed.models.onebit.estimators import ESTIMATORS
from testbed.models.threshold import threshold_snr_db
from testbed.models.uplink.channel import DEFAULT_ESTIMATOR
from testbed.models.uplink.receivers import BUILT_IN_RECEIVERS, Format, parts_of
from testbed.radio.waveform.levels import Levels, pooled
from testbed.radio.waveform.numerology import numerology
from testbed.radio.waveform.quantiser import DISTORTION_SHARES
from testbed.radio.waveform.signals import decibels

# The most at a point unless `compare.blocks` is set, counting each user's frame as one.
_DEFAULT_USER_FRAMES = 1000
_LEVEL_FRAMES = 32
# A default curve takes as many points as it needs. These are typical, as is their work in full counts.
_TYPICAL_POINTS, _TYPICAL_FULL_COUNTS = 12, 7


def prepare(config: Config, inputs: Inputs) -> Config:
    for name in config.uplink.receivers:
        method = parts_of(name)[1]
        if config.uplink.bits == "full" and method != DEFAULT_ESTIMATOR and ESTIMATORS[method].knows_scale:
            raise ConfigError(
                f"{method} models a converter of a few bits. Remove {name}, or set uplink.bits to 1 to 4."
            )
    if config.compare.sweep != "noise":
        raise ConfigError('uplink lowers the SNR only by adding noise. Set compare.sweep = "noise".')
    if inputs.captures:
        return _like_stored(config, stored_frames(inputs.captures)[1])
    if inputs.recording:
        # Among hundreds of snapshots, some antenna receives far more than the mean, and would clip at the usual level.
        config = with_defaults(through_measured_channels(config, inputs.recording), {"sim.level_dbfs": -34.0})
    return prepare_station(config)


def _like_stored(config: Config, request: UplinkFrame) -> Config:
    """The run's settings then say what was sent. Stored frames cannot be changed, so other values are refused."""
    sent = {f"frame.{key}": value for key, value in request.data_frame.model_dump().items()}
    sent |= {f"code.{key}": value for key, value in request.code.model_dump().items()}
    sent |= {"autoencoder.bits_per_symbol": request.bits_per_symbol, "uplink.pilot_symbols": request.pilot_symbols}
    if uplink_request(with_defaults(config, sent), request.users) != request:
        other = [f"{key} = {value}" for key, value in sent.items() if config.given.get(key, value) != value]
        raise ConfigError(f"The stored frames were sent with {', '.join(other)}. Remove your own values for these.")
    return load_config(config, sent)


@dataclass(frozen=True)
class _UplinkEffort(Effort):
    """A capture is one frame. A user's blocks in it share one channel estimate, so they fail together on any link.

    That several users fail together shows in the scatter between the captures.
    """

    users: int

    @property
    def burst(self) -> int:
        return int(self.blocks_per_frame) // self.users


def _effort(config: Config, request: UplinkFrame, available: float = np.inf) -> Effort:
    blocks = Format.of(request, config.autoencoder).placement.blocks
    most = min(config.compare.blocks or _DEFAULT_USER_FRAMES * blocks, available * request.users * blocks)
    settings = config.compare.model_copy(update={"blocks": int(most), "frames_per_capture": 1})
    return _UplinkEffort(settings, "capture", request.users * blocks, request.users, reuses_captures=available < np.inf)


def planned_requests(config: Config, inputs: Inputs) -> Iterator[PlannedRequest]:
    if inputs.captures:
        return
    request, points = uplink_request(config, config.radio.transmit_channels), len(config.compare.snr_db or ())
    count = (points or _TYPICAL_FULL_COUNTS) * _effort(config, request).captures
    stored = count if config.output.keep_captures == "all" else min(points or _TYPICAL_POINTS, count)
    yield PlannedRequest(request, count + _LEVEL_FRAMES, count + _LEVEL_FRAMES - stored)
    yield from check.planned_diagnosis(config)


def _measure_link(bench: Bench, source: Live | Stored) -> dict[str, Any]:
    levels: list[Levels] = []
    for capture in source.captures(("levels", number) for number in range(int(min(_LEVEL_FRAMES, source.available)))):
        levels += filter(None, [levels_in(capture)])
    if not levels:
        raise RadioError(NO_FRAMES)
    signals = np.array([each.signal for each in levels])
    return {
        "levels": asdict(pooled(levels)),
        "uncertainty_db": decibels(1 + 2 * signals.std() / signals.mean() / signals.size**0.5),
        "antennas": len(capture.integers),
        "sample_rate_hz": capture.settings.sample_rate_hz,
    }


def _first_snr_db(config: Config, request: UplinkFrame, antennas: int) -> float:
    """Where zero forcing in Bussgang's model reaches the code's threshold, and at most 10 dB above full resolution."""
    share = 0.0 if config.uplink.bits == "full" else DISTORTION_SHARES[config.uplink.bits]
    needed = 10 ** (threshold_snr_db(request.bits_per_symbol, request.code) / 10)
    gain = max(antennas - request.users + 1, 1)
    load = request.users * numerology(request.frame).used.size / request.frame.fft_size
    return round(4 * decibels(needed / max(gain * (1 - share) - needed * share * load, gain / 10))) / 4


@dataclass(frozen=True)
class _Uplink:
    """All receivers decode the same frame."""

    bench: Bench
    source: Live | Stored
    link: Levels

    def turns(self, snr_db: float, number: int, names: Sequence[str]) -> list[Turn]:
        return [Turn(snr_db, number, names)]

    def needs_this_process(self, number: int) -> bool:
        return isinstance(self.source, Stored) or self.bench.keeps(number) or not self.bench.config.simulates_here

    def captures(self, turns: Sequence[Turn]) -> Iterator[Capture]:
        return self.source.captures((f"{turn.snr_db:.3f}dB", turn.number) for turn in turns)

    def count(self, turn: Turn, capture: Capture) -> dict[str, Counted]:
        added, seed = (
            self.link.noise_to_reach(turn.snr_db),
            self.bench.seed("added noise", f"{turn.snr_db:.3f}dB", turn.number),
        )
        outcomes, levels = outcomes_of(capture, turn.names, added, seed, self.bench.config)
        # A frame that cannot be found even without the added noise has next to no signal.
        levels = levels or replace(self.link, signal=0.0)
        return {name: Counted(each, replace(levels, noise=levels.noise + added)) for name, each in outcomes.items()}


def run(bench: Bench) -> dict[str, Any]:
    config, names, folder = bench.config, bench.config.uplink.receivers, bench.inputs.captures
    source = Stored(bench, folder) if folder else Live(bench)
    problems = check.diagnose(bench, next(source.captures([("levels", 0)])) if folder else None)
    request, measured = source.request, bench.folder.once("uplink levels", lambda: _measure_link(bench, source))
    link = LinkLevels(Levels(**measured["levels"]), "capture", measured["uncertainty_db"])
    levels, effort = link.levels, _effort(config, request, source.available)
    if (highest := max(config.compare.snr_db or [-np.inf])) > levels.snr_db + link.tolerance_db:
        raise ConfigError(
            f"compare.snr_db asks for {highest:g} dB, but the link has {levels.snr_db:.1f} dB. "
            "Remove the higher points, or improve the link."
        )
    is_own = any(name.partition("+")[0] not in BUILT_IN_RECEIVERS for name in names)
    workers = estimating_workers(config, [parts_of(name)[1] for name in names], is_own)
    with Turns(_Uplink(bench, source, levels), workers, not bench.keeps(1)) as turns:
        sweep = Sweep(turns, effort, bench.folder.once)
        if config.compare.snr_db:
            curves = sweep.at_points(names, config.compare.snr_db)
        else:
            curves = sweep.to_crossings(names, _first_snr_db(config, request, measured["antennas"]), levels.snr_db)
    curves = {name: curves[name] for name in names}

    receivers = summarise(curves, effort, config.seed)
    peak_bps = goodput_bps(request, measured["sample_rate_hz"])
    for receiver in receivers.values():
        add_goodput(receiver["curve"], peak_bps)
    return {
        "receivers": receivers,
        "problems": problems | dict(curve_problems(curves, effort, link.tolerance_db)),
        "uplink": {
            "bits": config.uplink.bits,
            "users": request.users,
            "antennas": measured["antennas"],
            "pilot_symbols": request.pilot_symbols,
            "bits_per_symbol": request.bits_per_symbol,
            "code_rate": request.code.rate,
            "decoder": f"{DECODERS[config.autoencoder.decoder]}, at most {config.autoencoder.iterations} iterations",
            "link_snr_db": levels.snr_db,
            "peak_goodput_bps": peak_bps,
            "stored_frames": source.available if folder else None,
        },
    }
