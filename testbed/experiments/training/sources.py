"""Where trainers' data comes from: the station, or a folder of captures."""

from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np

from testbed.captures.capture import Capture
from testbed.captures.errors import DataError
from testbed.captures.request import CodedFrames
from testbed.captures.storage import read_capture
from testbed.experiments.bench import Bench
from testbed.experiments.frames import found_in
from testbed.experiments.training.stored import held_out_count, stored_frames
from testbed.models.trainer import Proposal


class Source(Protocol):
    airtimes_s: dict[str, float]
    """Of each capture used, by name."""

    @property
    def antennas(self) -> int:
        """On the receiving side."""

    @property
    def example(self) -> Capture | None:
        """One by which to judge the link, where none can be measured."""

    def announce(self, proposal: Proposal, stage: str, step: int) -> None:
        """This will be fetched soon."""

    def fetch(self, proposal: Proposal, stage: str, step: int) -> Capture | None:
        """A capture to learn from, or None if this source cannot give what is proposed."""

    def held_out(self, proposal: Proposal, stage: str, count: int) -> list[Capture]:
        """Captures that `fetch` never gives."""


class LiveSource:
    def __init__(self, bench: Bench, setup: str) -> None:
        self._bench, self._setup = bench, setup
        self.airtimes_s: dict[str, float] = {}
        self._announced: dict[tuple[str, int], tuple[CodedFrames, str]] = {}

    @property
    def antennas(self) -> int:
        return self._bench.station.info.receive_channels

    @property
    def example(self) -> None:
        return None

    def _order(self, proposal: Proposal, stage: str, step: int) -> tuple[CodedFrames, str]:
        # The seed leaves the setup out, so that on the simulator all setups meet the same noise.
        seed = self._bench.seed("training", stage, step)
        request = self._bench.frames(
            proposal.modulator, proposal.frames, seed, exploration_std=proposal.exploration_std
        )
        return request, f"{self._setup}/{stage}-{step:05d}"

    def announce(self, proposal: Proposal, stage: str, step: int) -> None:
        self._announced[stage, step] = order = self._order(proposal, stage, step)
        self._bench.prefetch(*order)

    def fetch(self, proposal: Proposal, stage: str, step: int) -> Capture:
        announced = self._announced.pop((stage, step), None)
        request, name = announced or self._order(proposal, stage, step)
        capture = self._bench.measure(request, name)
        self.airtimes_s[name] = capture.airtime_s
        return capture

    def held_out(self, proposal: Proposal, stage: str, count: int) -> list[Capture]:
        orders = [self._order(proposal, f"held-out-{stage}", index) for index in range(count)]
        captures = list(self._bench.measure_each(orders))
        self.airtimes_s |= {name: capture.airtime_s for (_, name), capture in zip(orders, captures, strict=True)}
        return captures


class StoredSource:
    """Opens no radio. The last fifth of the captures is held out."""

    def __init__(self, bench: Bench, folder: Path) -> None:
        self._bench, self._requests = bench, stored_frames(folder)
        self._paths, self.airtimes_s = list(self._requests), dict[str, float]()
        self._split = len(self._paths) - held_out_count(len(self._paths))

    @property
    def antennas(self) -> int:
        return len(self.example.integers)

    @cached_property
    def example(self) -> Capture:
        """A diagnosis knows plain frames best."""
        return read_capture(min(self._paths, key=lambda path: self._requests[path].samples is not None))

    def announce(self, proposal: Proposal, stage: str, step: int) -> None:
        """Files need no notice."""

    def _fitting(self, paths: list[Path], proposal: Proposal) -> list[Path]:
        def fits(request: CodedFrames) -> bool:
            modulator, is_table = proposal.modulator, request.samples is None and not proposal.modulator.renders
            is_same = (
                np.allclose(request.constellation, modulator.constellation, atol=1e-4)
                if is_table and modulator.constellation is not None
                else request.weights_sha256 == modulator.sha256
            )
            return proposal.any_transmitter or (is_same and request.exploration_std == proposal.exploration_std)

        return [path for path in paths if fits(self._requests[path])]

    def _open(self, path: Path, proposal: Proposal) -> Capture:
        capture = read_capture(path)
        # Other trainers pass over a lost capture, but a channel model's data set has no room for one.
        if proposal.any_transmitter and not found_in(capture):
            raise DataError(f"No frames were found in {path}. Move that capture out of the folder.")
        self._bench.note(capture)
        self.airtimes_s[str(path)] = capture.airtime_s
        return capture

    def fetch(self, proposal: Proposal, stage: str, step: int) -> Capture | None:
        paths = self._fitting(self._paths[: self._split], proposal)
        return self._open(paths[step], proposal) if step < len(paths) else None

    def held_out(self, proposal: Proposal, stage: str, count: int) -> list[Capture]:
        return [self._open(path, proposal) for path in self._fitting(self._paths[self._split :], proposal)[:count]]


def open_source(bench: Bench, setup: str) -> Source:
    return StoredSource(bench, bench.inputs.captures) if bench.inputs.captures else LiveSource(bench, setup)
