"""Asking the radios whether they are there and can take the settings, without transmitting."""

import time
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext

from testbed.campaign.plan import Point, blaming
from testbed.captures.errors import RadioError
from testbed.config.schema import Config
from testbed.experiments.runner import reads_files
from testbed.link.station_settings import StationSettings, checking_stations
from testbed.link.stations import open_station
from testbed.radio.frontend import require_within
from testbed.radio.station import LocalStation
from testbed.run_files.folder import RunFolder
from testbed.run_files.progress import Task, say, showing

_LOOK_EVERY_S = 2.0


def _try_settings(config: Config) -> None:
    with open_station(config) as station:
        # Opening checks the rate, the ports and the transmit gain. This tunes the receiver.
        if isinstance(station, LocalStation) and not config.radio.is_simulated:
            low, high = station.receiver.gain_range_db(config.radio.center_frequency_hz)
            for side in config.radio.receivers:
                for gain_db in [] if side.gain_db in (None, "auto") else side.starting_gains_db:
                    require_within(gain_db, low, high, "radio.rx.gain_db", "the receiver")


def on_the_same_hosts(point: Point, campaign: RunFolder) -> AbstractContextManager[None]:
    """Within this block, a radio host is refused unless it is as the campaign's earlier points found it."""

    def check(settings: StationSettings) -> None:
        if settings.remote:
            campaign.require_same_station(f"station {point.station}", settings.remote)

    return checking_stations(check)


def check_stations(points: Iterable[Point], campaign: RunFolder | None = None) -> None:
    """Try each swept value of a station's settings once. This also silences a radio that was left on."""
    tried: set[str] = set()
    for point in points:
        values = {""} | {repr(pair) for pair in point.settings.items() if pair[0].startswith(("radio", "sim", "link"))}
        if not values <= tried and not reads_files(point.inputs):
            with on_the_same_hosts(point, campaign) if campaign else nullcontext(), blaming(point.settings):
                _try_settings(point.config())
            tried |= values


@showing(Task("Waiting for the radio", state="waiting"))
def wait_for_radios(config: Config, patience_s: float) -> bool:
    """Returns as soon as they open, with whether they were gone at first."""
    deadline, was_gone = time.monotonic() + patience_s, False
    while True:
        try:
            with open_station(config):
                return was_gone
        except RadioError as error:
            if time.monotonic() >= deadline:
                raise RadioError(
                    f"The radio has been gone for {patience_s:g} s (campaign.patience_s). {error}"
                ) from None
            if not was_gone:
                say(f"Waiting up to {patience_s:g} s for the radio. {error}")
            was_gone = True
            time.sleep(min(_LOOK_EVERY_S, patience_s))
