"""Where uplink frames come from: the station, or stored captures."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from testbed.captures.capture import Capture
from testbed.captures.errors import ConfigError, DataError
from testbed.captures.request import UplinkFrame
from testbed.captures.storage import find_captures, read_capture, read_request
from testbed.config.loading import explain
from testbed.config.schema import Config
from testbed.experiments.bench import Bench
from testbed.experiments.estimation.soundings import as_array
from testbed.radio.station import share_a_clock
from testbed.run_files.progress import track


def uplink_request(config: Config, users: int, seed: int = 0) -> UplinkFrame:
    pilots = math.ceil(config.uplink.pilot_symbols / users) * users
    try:
        return UplinkFrame.model_validate(
            {
                "seed": seed,
                "frame": config.frame.model_dump() | {"payload_symbols": pilots + config.frame.payload_symbols},
                "users": users,
                "pilot_symbols": pilots,
                "bits_per_symbol": config.autoencoder.bits_per_symbol,
                "code": config.code,
            }
        )
    except ValidationError as error:
        raise ConfigError(
            f"An uplink frame of {pilots} pilot symbols (uplink.pilot_symbols) and {config.frame.payload_symbols} "
            f"more (frame.payload_symbols) from {users} users is impossible: {explain(error)}"
        ) from None


def prepare_station(config: Config) -> Config:
    """Give the simulator an array, and refuse early what can be known without the station."""
    config = as_array(config)
    if not config.link.address and all(side.backend != "remote" for side in config.radio.transmitters):
        users = uplink_request(config, config.radio.transmit_channels).users
        if users > 1 and not share_a_clock(config.radio, config.sim):
            raise ConfigError(
                "The users of an uplink send at once, so they need one clock. Use channels of one device or USRPs "
                'with clock_source = "external", and no sim.user_clocks_ppm.'
            )
    return config


def record(bench: Bench, count: int) -> Iterator[Capture]:
    """A data set for `--captures`."""
    return Live(bench).captures(("data set", index) for index in track(range(count), "Recording"))


Key = tuple[str, int]
"""What a capture is for, and its number among those."""


@dataclass(frozen=True)
class Live:
    """Each key has a frame of its own."""

    bench: Bench
    available = math.inf

    @property
    def request(self) -> UplinkFrame:
        return uplink_request(self.bench.config, self.bench.station.info.transmit_channels)

    def captures(self, keys: Iterable[Key]) -> Iterator[Capture]:
        return self.bench.measure_each(map(self._order, keys))

    def _order(self, key: Key) -> tuple[UplinkFrame, str | None]:
        purpose, number = key
        is_kept = purpose == "data set" or (purpose != "levels" and self.bench.keeps(number))
        request = self.request.model_copy(update={"seed": self.bench.seed("uplink", *key)})
        return request, f"uplink/{purpose.replace(' ', '-')}-{number:05d}" if is_kept else None


class Stored:
    """The same frames serve every purpose, in order."""

    def __init__(self, bench: Bench, folder: Path) -> None:
        self._bench, (self._paths, self.request) = bench, stored_frames(folder)
        self.available, self._antennas = len(self._paths), len(read_capture(self._paths[0]).integers)

    def captures(self, keys: Iterable[Key]) -> Iterator[Capture]:
        for _, number in keys:
            capture = read_capture(self._paths[number])
            if len(capture.integers) != self._antennas:
                raise DataError(f"{self._paths[number]} has other antennas than the rest. Give a folder of one kind.")
            self._bench.note(capture)
            yield capture


def stored_frames(folder: Path) -> tuple[list[Path], UplinkFrame]:
    """The captures of uplink frames in a folder, and a request like theirs."""
    requests = {path: each for path in find_captures(folder) if isinstance(each := read_request(path), UplinkFrame)}
    if not requests:
        raise DataError(
            f"{folder} holds no uplink frames. Record some with `testbed capture --set capture.kind=uplink`."
        )
    if len(kinds := {each.model_copy(update={"seed": 0}) for each in requests.values()}) > 1:
        raise DataError(
            f"The uplink frames in {folder} differ in users, pilots, code or format. Give a folder of one kind."
        )
    return list(requests), kinds.pop()
