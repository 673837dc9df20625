"""From a campaign's settings to its points, all checked before any is run."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from testbed.campaign.cost import Cost, estimate
from testbed.captures.errors import ConfigError, TestbedError
from testbed.config.campaign import MAX_POINTS, Position
from testbed.config.loading import flatten, load_config, with_absolute_paths
from testbed.config.plugins import plugins_in_use
from testbed.config.schema import Config
from testbed.experiments.runner import prepare, reads_files
from testbed.radio.waveform.streams import derive_seed
from testbed.report.campaign_tables import describe
from testbed.run_files.fingerprints import Fingerprint, Fingerprints, input_fingerprints
from testbed.run_files.progress import say

# A spreadsheet keeps 15 digits.
_SEED_LIMIT = 10**15


@dataclass(frozen=True)
class Point:
    """All that a process needs to run one point, on any computer."""

    index: int
    experiment: str
    shared: dict[str, Any]
    """The settings that all points were given."""
    settings: dict[str, Any]
    """This point's value of each swept key."""
    inputs: dict[str, Path]
    seed: int
    repeat: int
    position: Position | None
    needs_radio: bool
    cost: Cost
    fingerprints: Fingerprints
    """Of its inputs when the campaign started, without the lists of their files."""
    station: int
    """The same for points that use the same radio hosts."""
    plugins: tuple[Path, ...] = field(default_factory=plugins_in_use)

    @property
    def name(self) -> str:
        return f"{self.index:05d}"

    def config(self) -> Config:
        return _prepared(self.experiment, self.shared, self.settings | {"seed": self.seed}, self.inputs)


@dataclass(frozen=True)
class Plan:
    points: list[Point]
    description: dict[str, Any]
    """For run.json: with the settings, it must be the same when the campaign is resumed."""
    fingerprints: Fingerprints
    """Of all points' inputs."""


def _prepared(experiment: str, shared: dict[str, Any], settings: dict[str, Any], inputs: dict[str, Path]) -> Config:
    return prepare(experiment, load_config(shared, settings), inputs)


@contextmanager
def blaming(settings: dict[str, Any]) -> Iterator[None]:
    """Errors say which point they belong to."""
    try:
        yield
    except TestbedError as error:
        if not settings or not isinstance(error, ValueError):
            raise
        raise type(error)(f"The point with {describe(settings)} cannot run. {error}") from None


def _require_effect(key: str, config: Config, inputs: dict[str, Path]) -> None:
    """A setting that nothing reads would give a flat curve that looks like a measurement."""
    section, reason = key.split(".")[0], None
    if section in ("campaign", "monitor"):
        reason = "no point reads it"
    elif section in ("radio", "sim") and "captures" in inputs:
        reason = "stored captures were made already"
    elif section in ("radio", "sim") and config.link.address:
        reason = "the radio host has its own radio.* and sim.*, so run the campaign there to sweep them"
    elif section == "sim" and not config.radio.is_simulated:
        reason = "real radios do not use the simulator"
    if reason:
        raise ConfigError(f"campaign.sweep: {key} would change nothing: {reason}. Remove it.")


def make_plan(config: Config, inputs: dict[str, Path]) -> Plan:
    campaign = config.campaign
    count = math.prod(map(len, campaign.sweep.values())) * campaign.repeats * (len(campaign.positions) or 1)
    if count > MAX_POINTS:
        raise ConfigError(
            f"The campaign has {count:,} points, and the limit is {MAX_POINTS:,}. "
            "Shorten campaign.sweep, lower campaign.repeats, or split it into several campaigns."
        )
    # A worker, or a later start, may be in another folder.
    inputs = {name: path.resolve() for name, path in inputs.items()}
    given = with_absolute_paths(config.given, Path())
    shared = {key: value for key, value in given.items() if not key.startswith("campaign.")}
    sweep = load_config(given).campaign.sweep

    for key in sweep:
        _require_effect(key, config, inputs)

    cases, seen, files = [], _Resolved(), _InputFiles(inputs)
    stations: dict[tuple[str | None, ...], int] = {}
    for values in itertools.product(*sweep.values()):
        settings = dict(zip(sweep, values, strict=True))
        with blaming(settings):
            own = _prepared(campaign.experiment, shared, settings, inputs)
            cost = estimate(campaign.experiment, own, inputs)
        needs_radio = not reads_files(inputs) and bool(own.link.address or not own.radio.is_simulated)
        station = stations.setdefault(_radio_hosts(own), len(stations))
        cases.append((settings, own.seed, (needs_radio, cost, files.add(own), station)))
        seen.add(own)
    if campaign.scheduler and any(needs_radio for _, _, (needs_radio, *_) in cases):
        raise ConfigError(
            "These points need a radio, which a cluster's workers cannot share. Remove campaign.scheduler, "
            "or record with a `capture` campaign first and give its captures to --captures."
        )
    if "radio.tx.gain_db" in sweep and config.radio.is_simulated:
        say("On the simulator, radio.tx.gain_db changes nothing: sim.snr_db holds at any configured gain.")

    positions: list[Position | None] = [*campaign.positions] or [None]
    order = itertools.product(positions, range(campaign.repeats), cases)
    points = [
        Point(index, campaign.experiment, shared, settings, inputs, _seed(seed, repeat), repeat, position, *rest)
        for index, (position, repeat, (settings, seed, rest)) in enumerate(order)
    ]
    implied = {key: values for key, values in seen.varying().items() if key not in sweep and key not in given}
    description = {"points": count, "swept": list(sweep), "implied": implied}
    # link.* may change on resuming, but not so that a radio host takes the place of this computer's station.
    if config.link.address and not reads_files(inputs):
        description["remote_station"] = True
    return Plan(points, description, files.fingerprints)


def _radio_hosts(config: Config) -> tuple[str | None, ...]:
    sides = (*config.radio.transmitters, *config.radio.receivers)
    return config.link.address, *(side.address for side in sides if side.backend == "remote")


def _seed(seed: int, repeat: int) -> int:
    """The first pass equals a run on its own. Adding the pass's number would collide with swept seeds."""
    return derive_seed(seed, "repeat", repeat) % _SEED_LIMIT if repeat else seed


class _InputFiles:
    """The fingerprints of the points' inputs. Each file is read once."""

    def __init__(self, inputs: dict[str, Path]) -> None:
        self._inputs = inputs
        self._known: dict[tuple[str, Path], Fingerprint | None] = {}

    def add(self, config: Config) -> Fingerprints:
        found = input_fingerprints(config, self._inputs, self._known)
        return {role: replace(each, files={}) for role, each in found.items()}

    @property
    def fingerprints(self) -> Fingerprints:
        """A swept setting's files are numbered in the order of the sweep."""
        named, counts = {}, Counter[str]()
        for (role, _), fingerprint in self._known.items():
            counts[role] += 1
            if fingerprint:
                named[role if counts[role] == 1 else f"{role}, file {counts[role]}"] = fingerprint
        return named


class _Resolved:
    """The values that each setting takes over the points. A swept preset changes more than its own key."""

    def __init__(self) -> None:
        self._values: dict[str, dict[str, Any]] = {}
        self._previous: dict[str, Any] = {}

    def add(self, config: Config) -> None:
        sections = config.model_dump(mode="json")
        changed = {name: section for name, section in sections.items() if section != self._previous.get(name)}
        for key, value in flatten(changed).items():
            self._values.setdefault(key, {})[repr(value)] = value
        self._previous = sections

    def varying(self) -> dict[str, list[Any]]:
        return {key: list(values.values()) for key, values in self._values.items() if len(values) > 1}
