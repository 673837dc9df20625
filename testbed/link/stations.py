"""Opening the station that a config describes, on this computer or another."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from testbed.config.loading import ConfigSource, load_config
from testbed.link.client import connected
from testbed.link.radio_support import RadioSupport
from testbed.link.remote_station import RemoteStation
from testbed.link.station_settings import StationSettings, check_station, settings_of
from testbed.radio.station import Station, open_local_station


@contextmanager
def open_station(config: ConfigSource = None) -> Iterator[Station]:
    """A station for a `with` block, at whose end its transmitters are silent."""
    config = load_config(config)
    link, radio = config.link, config.radio
    station: Station
    with ExitStack() as resources:
        if link.address:
            array = {"users": radio.transmit_channels, "antennas": radio.receive_channels}
            client = resources.enter_context(
                connected(link, link.address, bool(link.listen), wants="station", seed=config.seed, **array)
            )
            station = RemoteStation(client)
            check_station(StationSettings(local={}, remote=client.welcome().settings))
        else:
            support = RadioSupport(link, resources)
            station = resources.enter_context(open_local_station(radio, config.sim, config.seed, support))
            check_station(StationSettings(local=settings_of(config), remote=support.host_settings))
        yield station
