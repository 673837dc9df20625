"""What an experiment works with: its settings, its inputs, its folder and, once needed, a station."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from testbed.captures.capture import Capture
from testbed.captures.request import CodedFrames, Request
from testbed.captures.schema import Array
from testbed.config.loading import load_config
from testbed.config.schema import Config
from testbed.link.station_settings import checking_stations, settings_of
from testbed.link.stations import open_station
from testbed.models.amplifier.drive_search import EmissionLimit
from testbed.models.transceiver.modulator import Modulator
from testbed.radio.station import Station
from testbed.radio.waveform.signals import complex_noise
from testbed.radio.waveform.streams import Key, derive_seed
from testbed.run_files.changes import sha256_of
from testbed.run_files.folder import RunFolder

_AHEAD = 2


@dataclass(frozen=True)
class Inputs:
    captures: Path | None = None
    weights: Path | None = None
    recording: Path | None = None


@dataclass(frozen=True)
class PlannedRequest:
    """A request like those that an experiment expects to make."""

    request: Request
    count: int = 1
    dropped: int = 0
    """How many of the captures are not stored."""
    is_rendered: bool = False
    """Then its samples are stored too, as those of a raw waveform always are."""


@dataclass
class Bench:
    config: Config
    inputs: Inputs
    folder: RunFolder
    resources: ExitStack

    @cached_property
    def station(self) -> Station:
        # A run may ask for more than one station, as the demo does.
        name = f"station {sha256_of(settings_of(self.config))[:8]}"
        with checking_stations(lambda found: self.folder.require_same_station(name, found.local | found.remote)):
            return self.resources.enter_context(open_station(self.config))

    @property
    def limit(self) -> EmissionLimit | None:
        if (aclr_db := self.config.compare.aclr_db) is None:
            return None
        return EmissionLimit(aclr_db, self.config.frame, self.station.info.max_mean_dbfs)

    def at_backoff(self, backoff_db: float) -> "Bench":
        """With the same station, for plain frames at another power."""
        other = replace(self, config=load_config(self.config, {"frame.backoff_db": backoff_db}))
        other.station = self.station
        return other

    def keeps(self, turn: int) -> bool:
        """Whether the capture of this turn at a point of a curve is stored."""
        return turn == 0 or self.config.output.keep_captures == "all"

    def seed(self, *keys: Key) -> int:
        """Different keys give unrelated seeds, which is what keeps training and evaluation apart."""
        return derive_seed(self.config.seed, *keys)

    def frames(self, transmitter: Array | Modulator, count: int, seed: int, **options: Any) -> CodedFrames:
        """From a table of points, or from any other transmitter."""
        options |= {"count": count, "seed": seed, "frame": self.config.frame, "code": self.config.code}
        if isinstance(transmitter, Modulator):
            return transmitter.request(**options)
        return CodedFrames(constellation=transmitter, **options)

    def measure(self, request: Request, keep_as: str | None = None) -> Capture:
        """What an interrupted run had already measured and kept is not measured again."""
        if capture := self.folder.kept(request, keep_as):
            self.note(capture)
            return capture
        capture = self.station.measure(request)
        self.note(capture, capture.settings.discarded)
        if keep_as:
            self.folder.keep(capture, keep_as)
        return capture

    def prefetch(self, request: Request, keep_as: str | None = None) -> None:
        if not self.folder.has(request, keep_as):
            self.station.prefetch(request)

    def measure_each(self, orders: Iterable[tuple[Request, str | None]]) -> Iterator[Capture]:
        """Requests with their names. A remote station works on the next ones while the caller has this one."""
        waiting: deque[tuple[Request, str | None]] = deque()
        for order in orders:
            self.prefetch(*order)
            waiting.append(order)
            if len(waiting) > _AHEAD:
                yield self.measure(*waiting.popleft())
        while waiting:
            yield self.measure(*waiting.popleft())

    def note(self, capture: Capture, discarded: Mapping[str, int] | None = None) -> None:
        """Tell the report where a capture came from, and how many tries it cost."""
        settings = capture.settings
        self.folder.count_discarded(discarded or {})
        if not settings.transmitters:
            return
        frequency_hz = settings.center_frequency_hz - settings.retune_hz
        if sim := settings.receiver.get("sim"):
            radios = f"simulator ({Path(sim.get('response_file') or sim.get('model_file') or sim['preset']).name})"
        else:
            radios = f"{settings.transmitters[0]['backend']} to {settings.receiver['backend']}"
        self.folder.note_source(f"{radios} at {frequency_hz / 1e6:g} MHz, {settings.sample_rate_hz / 1e6:g} MS/s")


def with_noise(samples: Array, noise_power: float, seed: int) -> Array:
    """Raw samples with white noise added, before any synchronisation."""
    if not noise_power:
        return samples
    return np.asarray(samples + complex_noise(samples.shape, noise_power, np.random.default_rng(seed)))
