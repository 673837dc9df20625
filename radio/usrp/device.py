"""One UHD device: opening it, its clock and time, and silence."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from testbed.captures.errors import ConfigError, RadioError
from testbed.radio.journal import note
from testbed.radio.settings import FrontEndSettings

# Time for a timed command to reach every device.
START_DELAY_S = 0.05
LOCK_TIMEOUT_S = 2.0

_PPS_TIMEOUT_S = 1.5
# The bindings raise most of UHD's errors as RuntimeError, with the real type at the start of the text.
_UHD_ERRORS = (RuntimeError, LookupError, ValueError, OSError)
_TRANSPORT_ERROR = re.compile("IOError|USBError")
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


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split()).rstrip(".")


def _plain(value: Any) -> Any:
    """One of UHD's values, for the journal."""
    if hasattr(value, "target_freq"):
        return {"target_hz": value.target_freq, "lo_hz": value.rf_freq}
    return value.to_string() if hasattr(value, "to_string") else value


class UsrpDevice:
    usrp: Any

    def __init__(self, address: str) -> None:
        self.uhd, self.address, self.name = load_driver(), address, f"the USRP at {address}"
        note(address, "opening", driver=f"UHD {self.uhd.get_version_string()}")
        try:
            self.usrp = self.uhd.usrp.MultiUSRP(address)
        except _UHD_ERRORS as error:
            raise RadioError(
                f"Cannot open {self.name}: {_one_line(error)}. Check the cable and the address, "
                "that no other program is using it, and that `uhd_images_downloader` has run."
            ) from error
        self.boards = range(self.usrp.get_num_mboards())
        self.is_b2xx = self.usrp.get_mboard_name().startswith("B2")
        self.streamers: dict[str, Any] = {}
        for board in self.boards:
            note(address, "opened", model=self.usrp.get_mboard_name(board), firmware=self._firmware(board))

    def _firmware(self, board: int) -> dict[str, str]:
        tree, paths = self.usrp.get_tree(), {part: f"/mboards/{board}/{part}_version" for part in ("fw", "fpga")}
        return {part: tree.access_str(path).get() for part, path in paths.items() if tree.exists(path)}

    def release(self) -> None:
        """While any reference lives, UHD keeps the device claimed, and hands the same one out again."""
        self.streamers.clear()
        self.usrp = None

    @contextmanager
    def talking(self, setting: str | None = None) -> Iterator[None]:
        """Tells a device that refuses, perhaps the `setting` named, from one that is gone."""
        if self.usrp is None:
            raise RadioError(f"The connection to {self.name} is closed. Open the station again.")
        try:
            yield
        except ConfigError:
            raise
        except _UHD_ERRORS as error:
            if _TRANSPORT_ERROR.search(text := _one_line(error)) or not self._answers():
                raise RadioError(
                    f"Lost {self.name}: {text}. It may be unplugged. Reconnect it; captures made so far are kept."
                ) from error
            if setting:
                raise ConfigError(f"{self.name} refuses {setting}: {text}. Choose another value.") from error
            raise RadioError(f"{self.name} refused a command: {text}. It is still connected.") from error

    def _answers(self) -> bool:
        try:
            for board in self.boards:
                self.usrp.get_time_now(board)
        except _UHD_ERRORS:
            return False
        return True

    def apply(self, what: str, value: Any, *place: Any, setting: str | None = None) -> Any:
        """Call UHD's `set_WHAT` for a channel or board, and return what `get_WHAT` then says."""
        read = None
        try:
            with self.talking(setting and f"{setting} = {_plain(value)!r}"):
                getattr(self.usrp, f"set_{what}")(value, *place)
                read = getattr(self.usrp, f"get_{what}")(*place)
            return read
        finally:
            note(self.address, " ".join(map(str, (what, *place))), written=_plain(value), read=_plain(read))

    def now(self) -> float:
        return float(self.usrp.get_time_now().get_real_secs())

    def set_source(self, kind: str, source: str) -> None:
        """Where the "clock" or the "time" of every board comes from."""
        with self.talking():
            for board in self.boards:
                choice = self.choose(source, getattr(self.usrp, f"get_{kind}_sources")(board), f"{kind}_source")
                self.apply(f"{kind}_source", choice, board, setting=f"{kind}_source")

    def set_clock(self, settings: FrontEndSettings) -> None:
        """Only what the user set: an N210 has no "internal" time, and a B200mini takes 10 MHz or PPS but not both."""
        if len(self.boards) > 1 and not settings.shares_time:
            raise ConfigError(
                f'{self.name} is several devices, which need one 10 MHz and PPS. Set clock_source = "external".'
            )
        if settings.clock_source:
            self._lock_to(settings.clock_source)
        if settings.time_source:
            self.set_source("time", settings.time_source)

    def _lock_to(self, source: str) -> None:
        complaint = f"{self.name} does not lock to its 10 MHz reference. Check that cable."
        try:
            self.set_source("clock", source)
        except ConfigError as error:
            # An X310 waits for the lock itself, and refuses a source that it lists if none comes.
            if error.__cause__:
                raise RadioError(f"{complaint} UHD says: {error.__cause__}") from error
            raise
        if source != "internal":
            with self.talking():
                wait_for(self.reference_locked, LOCK_TIMEOUT_S, complaint)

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
                self.apply("tx_gain", self.usrp.get_tx_gain_range(channel).start(), channel)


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
        note(None, "time at the last PPS edge", read=(edges := last_edges()))
        if max(edges) - min(edges) > 1e-6:
            raise RadioError("The USRPs did not take the time at the same PPS edge. Feed them all from one source.")
