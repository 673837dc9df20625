"""`testbed demo`: both experiments on the simulator, small."""

from dataclasses import replace
from typing import Any

from testbed.config.loading import load_config
from testbed.config.schema import Config
from testbed.experiments.bench import Bench, Inputs
from testbed.experiments.comparison import compare
from testbed.experiments.estimation import onebit

_SMALL = {
    "training.tx_updates": 60,
    "training.offline_steps": 300,
    "training.tuning_captures": 4,
    "channel_model.captures": 2,
    "channel_model.steps": 1000,
    "compare.blocks": 1500,
    "compare.enough_errors": 150,
    "compare.frames_per_capture": 25,
    "onebit.snr_db": [-10.0, 5.0],
    "onebit.pilot_counts": [8],
}


def _without(config: Config, *sections: str) -> dict[str, Any]:
    return {key: value for key, value in config.given.items() if key.split(".")[0] not in sections}


def _array_config(config: Config) -> Config:
    level = {key: value for key, value in config.given.items() if key == "sim.snr_db"}
    plain = {"sim.preset": "epa", "sim.snr_db": 20.0, "frame.oversampling": 1}
    return onebit.prepare(load_config(_without(config, "sim", "compare"), plain | level), Inputs())


def prepare(config: Config, inputs: Inputs) -> Config:
    # A demo never keys a transmitter, whatever the config file in this folder says.
    config = compare.prepare(load_config(_SMALL, _without(config, "radio", "link")), inputs)
    _array_config(config)
    return config


def run(bench: Bench) -> dict[str, Any]:
    compared, estimated = compare.run(bench), onebit.run(replace(bench, config=_array_config(bench.config)))
    return compared | estimated | {key: compared[key] | estimated[key] for key in ("problems", "seconds")}
