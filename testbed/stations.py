"""Opening the station that a config describes."""

from contextlib import AbstractContextManager

from testbed.config_file import ConfigSource, load_config
from testbed.radio.station import Station, open_local_station


def open_station(config: ConfigSource = None) -> AbstractContextManager[Station]:
    """A station for a `with` block, at whose end its transmitters are silent."""
    config = load_config(config)
    return open_local_station(config.radio, config.sim, config.seed)
