"""Where soundings come from: the station, stored captures, or another testbed's recording."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic import ValidationError

from testbed.captures.capture import Capture
from testbed.captures.errors import ConfigError, DataError
from testbed.captures.request import Sounding
from testbed.captures.storage import find_captures, read_capture, read_request
from testbed.config.loading import explain, with_array
from testbed.config.onebit import PAPER_ANTENNAS, PAPER_PILOTS, PAPER_USERS
from testbed.config.schema import Config
from testbed.experiments.bench import Bench, PlannedRequest
from testbed.experiments.estimation.recorded import read_training_symbols
from testbed.radio.station import share_a_clock
from testbed.radio.waveform.one_bit import Draw
from testbed.radio.waveform.sounding import Sounded, receive_sounding
from testbed.radio.waveform.synthetic import stack
from testbed.run_files.folder import read_results
from testbed.run_files.progress import track


def as_array(config: Config) -> Config:
    return with_array(config, len(config.sim.user_clocks_ppm or []) or PAPER_USERS, PAPER_ANTENNAS)


def pilot_plan(config: Config, users: int) -> tuple[int, list[int]]:
    """The main number of pilot symbols, and the points of the curve against that number."""
    main = config.onebit.pilot_symbols or math.ceil(PAPER_PILOTS / users) * users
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
    if config.frame.oversampling > 1:
        raise ConfigError("Soundings are quantised at the OFDM rate. Set frame.oversampling = 1.")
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


def planned_soundings(config: Config, count: int) -> PlannedRequest:
    users = config.radio.transmit_channels
    joint = sounding_request(config, users, False, seed=0)
    if share_a_clock(config.radio, config.sim):
        return PlannedRequest(joint, count)
    return PlannedRequest(turn_of(joint, 0, seed=0), count * users)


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


def _by_position(paths: list[Path]) -> Iterable[list[Path]]:
    """Each folder is a position, except that a campaign with positions may have many points at each."""
    of_points = {each for path in paths for each in path.parents if each.name == "points"}
    places = {
        folder / Path(point["folder"]).name: point["position"]
        for folder in of_points
        if folder.with_name("run.json").exists()
        for point in read_results(folder.parent)["points"]
        if point["position"] is not None
    }
    groups = defaultdict(list)
    for path in paths:
        groups[next((places[parent] for parent in path.parents if parent in places), path.parent)].append(path)
    return groups.values()


def gather(bench: Bench) -> list[Draw]:
    inputs, fixed = bench.inputs, bench.config.onebit.reference_antenna
    if inputs.recording and bench.config.sim.response_file is None:
        bench.folder.note_source(f"the recording {inputs.recording.name}")
        return [Draw([read_training_symbols(inputs.recording, bench.config)])]
    if not inputs.captures:
        return _draws(bench, measure_soundings(bench, bench.config.onebit.draws))
    paths = stored_soundings(inputs.captures)
    if fixed is None:
        return _draws(bench, map(read_capture, paths))
    positions = [_draws(bench, map(read_capture, each)) for each in _by_position(paths)]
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
        step = 2.0 ** (1 - capture.settings.converter_bits)
        groups[-1].append(receive_sounding(capture.samples, capture.request, step))
    shapes = {(len(group), len(turn.samples)) for group in groups for turn in group}
    if len(shapes) > 1 or any(place != user for place, user in users):
        raise DataError(
            "The soundings differ in their antennas, or a user's turn is missing. Give a folder of one kind, and "
            "finish an interrupted recording by running its command again."
        )
    return [Draw(group) for group in groups]
