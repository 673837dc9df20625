"""Where soundings come from: the station, stored captures, or another testbed's recording."""

import math
from collections.abc import Iterator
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
from testbed.radio.waveform.signals import mean_power
from testbed.radio.waveform.sounding import Sounded, least_squares, receive_sounding
from testbed.radio.waveform.synchronisation import spectra_at

_PAPER_USERS, _PAPER_ANTENNAS, _PAPER_PILOTS = 4, 16, 20


def as_array(config: Config) -> Config:
    return with_array(config, _PAPER_USERS, _PAPER_ANTENNAS)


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


def measure_soundings(bench: Bench, count: int) -> Iterator[Capture]:
    info = bench.station.info
    requests = (
        sounding_request(
            bench.config, info.transmit_channels, info.passes_all_subcarriers, bench.seed("sounding", index)
        )
        for index in track(range(count), "Sounding")
    )
    return bench.measure_each((request, f"soundings/{index:05d}") for index, request in enumerate(requests))


def stored_soundings(folder: Path) -> list[Path]:
    requests = {path: request for path in find_captures(folder) if isinstance(request := read_request(path), Sounding)}
    if not requests:
        raise DataError(f"{folder} holds no soundings. Record some with `testbed capture --set capture.kind=sounding`.")
    if len({(each.users, each.pilot_symbols, each.frame, each.all_subcarriers) for each in requests.values()}) > 1:
        raise DataError(
            f"The soundings in {folder} differ in users, pilots or frame format. Give a folder of one kind."
        )
    return list(requests)


def gather(bench: Bench) -> list[Sounded]:
    inputs = bench.inputs
    if inputs.recording and bench.config.sim.response_file is None:
        bench.folder.note_source(f"the recording {inputs.recording.name}")
        return [read_training_symbols(inputs.recording)]
    stored = inputs.captures and map(read_capture, stored_soundings(inputs.captures))
    soundings = []
    for capture in stored or measure_soundings(bench, bench.config.onebit.draws):
        assert isinstance(capture.request, Sounding)
        bench.note(capture)
        soundings.append(receive_sounding(capture.samples, capture.request))
    return soundings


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
    advance = plan.frame.prefix / 4
    first, second = (
        least_squares(spectra_at(samples, starts + delay, 0.0, advance, size), pilots) for delay in (0, size)
    )
    noise = mean_power((first - second)[..., plan.used]) / 2
    signal = mean_power(second[..., plan.used]) - noise
    if not signal > noise > 0:
        raise DataError(f"{path} shows no repeated training symbol at lts_start. Check those positions.")
    return Sounded(samples, pilots, starts, 0.0, advance, np.zeros(starts.size), second, noise / signal, signal, noise)
