"""The setups that a comparison is about: named, read from files, stored, or trained now."""

from pathlib import Path
from typing import Any

from testbed.captures.errors import ConfigError, DataError
from testbed.captures.recordings.constellations import read_constellation
from testbed.config.loading import load_config, with_defaults
from testbed.config.schema import Config
from testbed.experiments.bench import Bench, Inputs
from testbed.experiments.drives import at_best_drive
from testbed.experiments.training.checks import dry_run, named_setup
from testbed.experiments.training.train import train_setup
from testbed.experiments.workers import can_train_in_workers, each_of, worker_count
from testbed.models.autoencoder.setups import BUILT_IN, SETUPS, register_setup
from testbed.models.names import free_name
from testbed.models.transceiver.chain import Transceiver
from testbed.run_files.progress import track


def _stored_weights(folder: Path, name: str) -> list[Path]:
    return sorted(folder.rglob(f"{name}.safetensors"))


def _register_own_constellations(config: Config) -> dict[str, int]:
    """Each one's name and bits a symbol."""
    sizes = {}
    for file in config.compare.constellation_files:
        if (name := free_name(Path(file).stem, BUILT_IN)) in sizes:
            raise ConfigError(f"Two of compare.constellation_files are named {name}. Rename one.")
        register_setup(name, points := read_constellation(file))
        sizes[name] = len(points).bit_length() - 1
    return sizes


def prepare(config: Config, inputs: Inputs) -> Config:
    own = _register_own_constellations(config)
    for bits in own.values():
        config = with_defaults(config, {"autoencoder.bits_per_symbol": bits})
    config = _with_stored_weights(config, inputs)
    for name in own:
        named_setup(config, name, "compare.constellation_files")
    setups = list(dict.fromkeys([*config.compare.setups, *own]))
    return load_config(config, {"compare.setups": setups}) if own else config


def _with_stored_weights(config: Config, inputs: Inputs) -> Config:
    names = config.compare.setups
    learned = [name for name in names if named_setup(config, name, "compare.setups").trained_by]
    if inputs.weights is None:
        return config
    if "compare.setups" not in config.given:
        stems = (path.stem for path in _stored_weights(inputs.weights, "[!.]*") if path.parent.name == "weights")
        own = [name for name in dict.fromkeys(stems) if name not in names and not name.endswith("-channel")]
        names, learned = names + own, learned + [name for name in own if named_setup(config, name, str(inputs.weights))]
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

    design = load_autoencoder(next(paths[0] for paths in found.values() if paths))[0].design
    stored = [name for name in names if found.get(name, True)]
    formats = {"frame": design.frame.model_dump(), "code": design.code.model_dump()}
    return with_defaults(config, formats | {"compare.setups": stored, "autoencoder.bits_per_symbol": design.bits})


def _weights_of(bench: Bench, name: str) -> Path | None:
    folder = bench.inputs.weights
    return next(iter(_stored_weights(folder, name)), None) if folder and SETUPS[name].trained_by else None


def check(bench: Bench) -> None:
    """Before any airtime is spent."""
    # Again, since a campaign may have prepared this in another process, or others since.
    _register_own_constellations(bench.config)
    info = bench.station.info
    if info.transmit_channels > 1:
        raise ConfigError(
            f"compare sends one stream, but the station has {info.transmit_channels} transmit channels. "
            "List the one to use in radio.tx.channels."
        )
    for name in bench.config.compare.setups:
        dry_run(bench, name, info.receive_channels, _weights_of(bench, name))


def obtain_all(bench: Bench) -> dict[str, tuple[Transceiver, dict[str, Any]]]:
    """Each setup with its summary. On the simulator, the built-in ones train side by side, the slowest first."""
    config, names = bench.config, bench.config.compare.setups
    learned = [name for name in reversed(BUILT_IN) if name in names and SETUPS[name].trained_by]
    apart = [name for name in learned if _weights_of(bench, name) is None] if config.simulates_here else []
    if (workers := min(worker_count(config), len(apart))) < 2 or not can_train_in_workers(config):
        apart = []
    with each_of(lambda name: train_setup(bench, name)[1], apart, workers) as trainings:
        for training in track(trainings, "Setups trained") if apart else ():
            training()
    return {name: _obtain(bench, name, bench.folder.weights(name) if name in apart else None) for name in names}


def _obtain(bench: Bench, name: str, trained: Path | None) -> tuple[Transceiver, dict[str, Any]]:
    if (path := trained or _weights_of(bench, name)) is None:
        return train_setup(bench, name)
    from testbed.experiments.training.learning import load_trained
    from testbed.run_files.weights import save_setup

    model, summary = load_trained(bench.config, path)
    if not trained:
        save_setup(bench.folder.weights(name), model, summary)
    transceiver, drive = at_best_drive(bench, name, model.transceiver(bench.config.autoencoder.decoder))
    return transceiver, summary | drive
