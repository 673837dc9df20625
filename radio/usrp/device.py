"""One UHD device: opening it, its clock and time, and silence."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from testbed.captures.errors import ConfigError, RadioError
from testbed.radio.settings import FrontEndSettings

# Time for a timed command to reach every device.
START_DELAY_S = 0.05
LOCK_TIMEOUT_S = 2.0

_PPS_TIMEOUT_S = 1.5
_INSTALL = (
    "The USRP driver is missing or unusable ({}). In a conda environment, run `conda install -c conda-forge uhd`, "
    "and install this package into the same environment."
)


def load_driver() -> Any:
    try:
        uhd = import_module("uhd")
        version = tuple(map(int, uhd.get_version_string().split(".")[:2]))
    except (ImportError, AttributeError, OSError) as error:
        raise RadioError(_INSTALL.format(error)) from error
    if version < (4, 7):
        raise RadioError(_INSTALL.format("before 4.7, UHD can crash beside NumPy 2"))
    return uhd


def wait_for(condition: Callable[[], bool], timeout_s: float, complaint: str) -> None:
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline:
            raise RadioError(complaint)
        time.sleep(0.005)


class UsrpDevice:
    usrp: Any

    def __init__(self, address: str) -> None:
        self.uhd, self.name = load_driver(), f"the USRP at {address}"
        try:
            self.usrp = self.uhd.usrp.MultiUSRP(address)
        except (RuntimeError, LookupError, ValueError) as error:
            raise RadioError(
                f"Cannot open {self.name}: {' '.join(str(error).split())}. Check the cable and the address, "
                "that no other program is using it, and that `uhd_images_downloader` has run."
            ) from error
        self.boards = range(self.usrp.get_num_mboards())
        self.streamers: dict[str, Any] = {}

    def release(self) -> None:
        """While any reference lives, UHD keeps the device claimed, and hands the same one out again."""
        self.streamers.clear()
        self.usrp = None

    @contextmanager
    def talking(self) -> Iterator[None]:
        if self.usrp is None:
            raise RadioError(f"The connection to {self.name} is closed. Open the station again.")
        try:
            yield
        except ConfigError:
            raise
        except (RuntimeError, LookupError, ValueError, OSError) as error:
            raise RadioError(
                f"Lost {self.name}, or it refused a command: {' '.join(str(error).split())}. "
                "It may be unplugged. Reconnect it; captures made so far are kept."
            ) from error

    def now(self) -> float:
        return float(self.usrp.get_time_now().get_real_secs())

    def set_clock(self, settings: FrontEndSettings) -> None:
        if len(self.boards) > 1 and not settings.shares_time:
            raise ConfigError(
                f'{self.name} is several devices, which need one 10 MHz and PPS. Set clock_source = "external".'
            )
        sources = {"clock": settings.clock_source, "time": settings.time_source or settings.clock_source}
        with self.talking():
            for board in self.boards:
                for kind, source in sources.items():
                    if source:
                        self.choose(source, getattr(self.usrp, f"get_{kind}_sources")(board), f"{kind}_source")
                        getattr(self.usrp, f"set_{kind}_source")(source, board)
            if settings.clock_source not in (None, "internal"):
                wait_for(
                    self.reference_locked,
                    LOCK_TIMEOUT_S,
                    f"{self.name} does not lock to its 10 MHz reference. Check that cable.",
                )

    def reference_locked(self) -> bool:
        # A sensor object is truthy whatever it reads.
        has_sensor = [board for board in self.boards if "ref_locked" in self.usrp.get_mboard_sensor_names(board)]
        return all(self.usrp.get_mboard_sensor("ref_locked", board).to_bool() for board in has_sensor)

    def choose(self, value: str, choices: list[str], setting: str) -> str:
        matches = [choice for choice in choices if choice.lower() == value.lower()]
        if not matches:
            raise ConfigError(f"{setting} = {value!r} is not among those of {self.name}: {', '.join(choices)}.")
        return matches[0]

    def ensure_silent(self) -> None:
        """A USRP sends only what is streamed to it, but its LO leaks at whatever gain was left."""
        with self.talking():
            for channel in range(self.usrp.get_tx_num_channels()):
                self.usrp.set_tx_gain(self.usrp.get_tx_gain_range(channel).start(), channel)


def share_time(devices: list[UsrpDevice]) -> None:
    """Give all devices the same time, at one PPS edge, and prove that they have it."""

    def last_edges() -> list[float]:
        return [device.usrp.get_time_last_pps(board).get_real_secs() for device in devices for board in device.boards]

    def await_edge() -> None:
        before = last_edges()
        wait_for(
            lambda: all(now != then for now, then in zip(last_edges(), before, strict=True)),
            _PPS_TIMEOUT_S,
            f"No PPS reaches {' or '.join(device.name for device in devices)}. Check those cables.",
        )

    with devices[0].talking():
        # Just after an edge, there is a whole second in which to tell every device.
        await_edge()
        for device in devices:
            device.usrp.set_time_next_pps(device.uhd.types.TimeSpec(0.0))
        await_edge()
        await_edge()
        if max(edges := last_edges()) - min(edges) > 1e-6:
            raise RadioError("The USRPs did not take the time at the same PPS edge. Feed them all from one source.")
