"""Where soundings come from: the station, stored captures, or another testbed's recording."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from testbed.captures.arrays import read_arrays
from testbed.captures.capture import Capture
from testbed.captures.errors import ConfigError, DataError
from testbed.captures.request import FrameFormat, Sounding
from testbed.captures.storage import find_captures, read_capture, read_request
from testbed.config import Config
from testbed.config_file import explain, load_config, with_array, with_defaults
from testbed.experiments.bench import Bench
from testbed.progress import track
from testbed.radio.simulator.measured import read_response
from testbed.radio.waveform.numerology import numerology
from testbed.radio.waveform.one_bit import Draw
from testbed.radio.waveform.signals import mean_power
from testbed.radio.waveform.sounding import Alignment, Sounded, least_squares, receive_sounding
from testbed.radio.waveform.synthetic import stack

_PAPER_USERS, _PAPER_ANTENNAS, _PAPER_PILOTS = 4, 16, 20


def as_array(config: Config) -> Config:
    return with_array(config, len(config.sim.user_clocks_ppm or []) or _PAPER_USERS, _PAPER_ANTENNAS)


def through_measured_channels(config: Config, path: Path) -> Config:
    """The simulator with a file's responses as its channel, one measured point on each subcarrier."""
    if not config.radio.is_simulated or config.link.address:
        raise ConfigError(
            f"The channels in {path} can only be played through the simulator. Remove radio.*.backend and link.*."
        )
    response, frequencies = read_response(str(path))
    spacing_hz = float(np.median(np.diff(np.sort(frequencies))))
    defaults = {
        "sim.preset": "awgn",
        "sim.redraw": "capture",
        "radio.sample_rate_hz": min(config.frame.fft_size * spacing_hz, float(np.ptp(frequencies)) / 0.8125),
        "onebit.all_subcarriers": frequencies.size >= config.frame.fft_size,
    }
    config = load_config(with_defaults(config, defaults), {"sim.response_file": path.absolute()})
    return with_array(config, min(len(response), _PAPER_USERS), response.shape[2])


def pilot_plan(config: Config, users: int) -> tuple[int, list[int]]:
    """The main number of pilot symbols, and the points of the curve against that number."""
    main = config.onebit.pilot_symbols or math.ceil(_PAPER_PILOTS / users) * users
    counts = config.onebit.pilot_counts
    counts = [count for count in (users, 2 * users, 3 * users) if count < main] if counts is None else counts
    if odd := [count for count in (main, *counts) if count % users]:
        raise ConfigError(
            f"onebit.pilot_symbols and onebit.pilot_counts must be multiples of the {users} users, "
            f"or the pilots are not orthogonal; {odd[0]} is not."
        )
    return main, sorted({main, *counts})


def check_sounding(config: Config) -> None:
    """Refuse early what can be known without the station."""
    if not config.link.address and all(side.backend != "remote" for side in config.radio.transmitters):
        sounding_request(config, config.radio.transmit_channels, False, seed=0)


def sounding_request(config: Config, users: int, is_ideal: bool, seed: int) -> Sounding:
    everywhere = is_ideal if config.onebit.all_subcarriers is None else config.onebit.all_subcarriers
    try:
        return Sounding(
            seed=seed,
            frame=config.frame,
            users=users,
            pilot_symbols=pilot_plan(config, users)[1][-1],
            reference_ratio=config.onebit.reference_ratio,
            all_subcarriers=everywhere,
        )
    except ValidationError as error:
        raise ConfigError(f"The sounding is impossible: {explain(error)}") from None


def turn_of(joint: Sounding, user: int, seed: int) -> Sounding:
    """One user's share of a sounding, sent alone."""
    share = joint.pilot_symbols // joint.users
    return joint.model_copy(update={"users": 1, "first_user": user, "pilot_symbols": share, "seed": seed})


def measure_soundings(bench: Bench, count: int) -> Iterator[Capture]:
    """So many soundings of all users. Users without a common clock send in turn, in a capture each."""
    info = bench.station.info
    users = info.transmit_channels

    def orders() -> Iterator[tuple[Sounding, str]]:
        for index in track(range(count), "Sounding"):
            joint = sounding_request(bench.config, users, info.passes_all_subcarriers, bench.seed("sounding", index))
            if info.transmits_in_step:
                yield joint, f"soundings/{index:05d}"
                continue
            for user in range(users):
                seed = bench.seed("sounding", index, user)
                yield turn_of(joint, user, seed), f"soundings/{index:05d}-user{user:02d}"

    return bench.measure_each(orders())


def stored_soundings(folder: Path) -> list[Path]:
    requests = {path: request for path in find_captures(folder) if isinstance(request := read_request(path), Sounding)}
    if not requests:
        raise DataError(f"{folder} holds no soundings. Record some with `testbed capture --set capture.kind=sounding`.")
    kinds = {
        (each.users, each.pilot_symbols, each.reference_ratio, each.frame, each.all_subcarriers)
        for each in requests.values()
    }
    if len(kinds) > 1:
        raise DataError(
            f"The soundings in {folder} differ in users, pilots or frame format. Give a folder of one kind."
        )
    return list(requests)


def gather(bench: Bench) -> list[Draw]:
    inputs, fixed = bench.inputs, bench.config.onebit.reference_antenna
    if inputs.recording and bench.config.sim.response_file is None:
        bench.folder.note_source(f"the recording {inputs.recording.name}")
        return [Draw([read_training_symbols(inputs.recording)])]
    if not inputs.captures:
        return _draws(bench, measure_soundings(bench, bench.config.onebit.draws))
    paths = stored_soundings(inputs.captures)
    if fixed is None:
        return _draws(bench, map(read_capture, paths))
    folders: defaultdict[Path, list[Path]] = defaultdict(list)
    for path in paths:
        folders[path.parent].append(path)
    positions = [_draws(bench, map(read_capture, each)) for each in folders.values()]
    antennas = {len(draws[0].turns[0].samples) for draws in positions}
    if len(positions) < 2 or min(antennas) <= max(fixed, 1) or len({len(draws[0].turns) for draws in positions}) > 1:
        raise DataError(
            f"A synthetic array needs a folder for each position in {inputs.captures}, with the same users, and with "
            f"receive channel {fixed} (onebit.reference_antenna) beside at least one more."
        )
    return [
        Draw([stack(turns, fixed) for turns in zip(*(draw.turns for draw in draws), strict=True)])
        for draws in zip(*positions, strict=False)
    ]


def _draws(bench: Bench, captures: Iterable[Capture]) -> list[Draw]:
    groups: list[list[Sounded]] = []
    users = []
    for capture in captures:
        assert isinstance(capture.request, Sounding)
        bench.note(capture)
        if not groups or not capture.request.first_user:
            groups.append([])
        users.append((len(groups[-1]), capture.request.first_user))
        groups[-1].append(receive_sounding(capture.samples, capture.request))
    shapes = {(len(group), len(turn.samples)) for group in groups for turn in group}
    if len(shapes) > 1 or any(place != user for place, user in users):
        raise DataError(
            "The soundings differ in their antennas, or a user's turn is missing. Give a folder of one kind, and "
            "finish an interrupted recording by running its command again."
        )
    return [Draw(group) for group in groups]


def read_training_symbols(path: Path) -> Sounded:
    """Raw samples `rx` [antenna, sample] in which each user sends the 802.11 long training symbol twice.

    `lts_start` [user] is where each user's first one begins. That one is the pilot, the second the reference.
    """
    arrays, plan = read_arrays(path), numerology(FrameFormat())
    samples, starts = (
        np.atleast_2d(arrays.require("rx")).astype(np.complex64),
        arrays.require("lts_start").ravel().real,
    )
    size = plan.frame.fft_size
    if samples.ndim != 2 or not starts.size or starts.min() < 0 or starts.max() + 2 * size > samples.shape[1]:
        raise DataError(f"In {path}, rx must be [antenna, sample] and hold {2 * size} samples from each lts_start.")
    pilots = (np.eye(starts.size)[..., None] * plan.spread(plan.long_training)).astype(np.complex64)
    is_pilot = np.arange(2 * starts.size) < starts.size
    alignment = Alignment(np.concatenate([starts, starts + size]), 0.0 * is_pilot, 0.0, plan.frame.prefix / 4, size)
    first, second = (least_squares(alignment.only(half).spectra(samples), pilots) for half in (is_pilot, ~is_pilot))
    noise = mean_power((first - second)[..., plan.used]) / 2
    signal = mean_power(second[..., plan.used]) - noise
    if not signal > noise > 0:
        raise DataError(f"{path} shows no repeated training symbol at lts_start. Check those positions.")
    return Sounded(samples, np.tile(pilots, (1, 2, 1)), is_pilot, alignment, second, noise / signal, signal, noise)
