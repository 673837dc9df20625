"""The setups that a comparison is about: named, read from files, stored, or trained now."""

from pathlib import Path
from typing import Any

from testbed.captures.errors import ConfigError, DataError
from testbed.captures.recordings.constellations import read_constellation
from testbed.config.loading import load_config, with_defaults
from testbed.config.schema import Config
from testbed.experiments.bench import Bench, Inputs
from testbed.experiments.training.train import check_setup, train_setup
from testbed.models.autoencoder.setups import BUILT_IN, SETUPS, LearnedSetup, register_setup
from testbed.models.decoding.frames import Transceiver
from testbed.models.names import free_name


def _stored_weights(folder: Path, name: str) -> list[Path]:
    return sorted(folder.rglob(f"{name}.safetensors"))


def register_own_constellations(config: Config) -> dict[str, int]:
    """Each one's name and bits a symbol."""
    sizes = {}
    for file in config.compare.constellation_files:
        if (name := free_name(Path(file).stem, BUILT_IN)) in sizes:
            raise ConfigError(f"Two of compare.constellation_files are named {name}. Rename one.")
        register_setup(name, points := read_constellation(file))
        sizes[name] = len(points).bit_length() - 1
    return sizes


def prepare(config: Config, inputs: Inputs) -> Config:
    own = register_own_constellations(config)
    for bits in own.values():
        config = with_defaults(config, {"autoencoder.bits_per_symbol": bits})
    config = _with_stored_weights(config, inputs)
    for name in own:
        check_setup(config, name, "compare.constellation_files")
    setups = list(dict.fromkeys([*config.compare.setups, *own]))
    return load_config(config, {"compare.setups": setups}) if own else config


def _with_stored_weights(config: Config, inputs: Inputs) -> Config:
    names = config.compare.setups
    learned = [name for name in names if isinstance(check_setup(config, name, "compare.setups"), LearnedSetup)]
    if inputs.weights is None:
        return config
    found = {name: _stored_weights(inputs.weights, name) for name in learned}
    if not any(found.values()) or ("compare.setups" in config.given and not all(found.values())):
        missing = ", ".join(f"{name}.safetensors" for name, paths in found.items() if not paths) or "weights in use"
        raise DataError(
            f"{inputs.weights} holds no {missing}. Give the folder of a `train` or "
            "`compare` run, or change compare.setups."
        )
    for name, paths in found.items():
        if len(paths) > 1:
            raise DataError(
                f"{inputs.weights} holds {len(paths)} sets of weights for {name}. Give the folder of one run."
            )
    from testbed.run_files.weights import load_autoencoder

    bits = load_autoencoder(next(paths[0] for paths in found.values() if paths))[0].bits
    stored = [name for name in names if found.get(name, True)]
    return with_defaults(config, {"compare.setups": stored, "autoencoder.bits_per_symbol": bits})


def obtain(bench: Bench, name: str) -> tuple[Transceiver, dict[str, Any]]:
    if bench.inputs.weights is None or not isinstance(SETUPS[name], LearnedSetup):
        return train_setup(bench, name)
    from testbed.experiments.training.learning import load_trained

    return load_trained(bench, name, _stored_weights(bench.inputs.weights, name)[0])
