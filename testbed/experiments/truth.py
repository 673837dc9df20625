"""What the setup `true-channel` is told. Nothing else may see it."""

from collections.abc import Callable
from contextlib import ExitStack

from testbed.captures.capture import Capture
from testbed.captures.errors import ConfigError
from testbed.config.schema import Config
from testbed.link.radio_support import RadioSupport
from testbed.models.names import TRUE_CHANNEL
from testbed.radio.rig import simulated_air
from testbed.radio.simulator.frontends import without_noise
from testbed.radio.waveform.receiver import Reception
from testbed.radio.waveform.told import told


def require_truth(config: Config, key: str) -> None:
    if not config.simulates_here or config.sim.model_file:
        raise ConfigError(
            f"{TRUE_CHANNEL} is told the simulator's channel, so it needs the simulator on this computer, "
            f"without sim.model_file. Remove it from {key}."
        )


def teller(config: Config) -> Callable[[Reception, Capture], Reception]:
    """From a capture's frames, to which noise may have been added, to the same with the true channel."""
    air = simulated_air(config.radio, config.sim, config.seed, RadioSupport(config.link, ExitStack()))
    doppler = config.sim.doppler_hz / config.radio.sample_rate_hz
    return lambda reception, capture: told(reception, without_noise(capture, air), doppler)
