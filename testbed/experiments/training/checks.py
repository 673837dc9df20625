"""What is asked of a setup before any airtime is spent on it."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from testbed.captures.errors import ConfigError, DataError, TestbedError
from testbed.config.schema import Config
from testbed.experiments.bench import Bench
from testbed.experiments.truth import require_truth
from testbed.models.autoencoder.setups import BUILT_IN, SETUPS, Setup, setup_for
from testbed.models.names import TRUE_CHANNEL, look_up
from testbed.models.transceiver.chain import Transceiver
from testbed.models.transceiver.dry_run import try_out

_SIGNATURE_LLRS = 256


def named_setup(config: Config, name: str, key: str) -> Setup:
    """`key` is the setting that names it."""
    look_up(SETUPS, name, key, "One of your own needs --plugin FILE.py.")
    if name == TRUE_CHANNEL:
        require_truth(config, key)
    if (setup := setup_for(name, config.design)).trained_by:
        from testbed.models.torch_tools import choose_device

        choose_device(config.training.device)
    else:
        setup.build(config.design)
    return setup


def untrained(config: Config, name: str) -> Transceiver:
    """A setup that is used as it was registered."""
    if not (parts := SETUPS[name].build(config.design)).has_modules:
        return parts.transceiver(config.frame, config.design.bits, name.encode())
    from testbed.experiments.training.learning import new_model

    return new_model(config, name).transceiver(config.autoencoder.decoder)


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except TestbedError as error:
        raise type(error)(f"The setup {name!r} cannot be used. {error}") from error
    # A user's code may raise anything.
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        place = next(
            each for each in reversed(frames) if "site-packages" not in Path(each.filename).parts or each is frames[0]
        )
        raise DataError(
            f"The setup {name!r} failed in a dry run, at {place.filename}:{place.lineno}: "
            f"{type(error).__name__}: {error}"
        ) from error


def dry_run(bench: Bench, name: str, antennas: int, stored: Path | None = None) -> None:
    """Of a user's setup, or of its `stored` weights."""
    config = bench.config
    if name in BUILT_IN:
        return
    with _naming(name):
        if SETUPS[name].trained_by:
            from testbed.experiments.training import learning

            model = stored and learning.load_trained(config, stored)[0]
            transceiver = model.transceiver("8-bit") if model else learning.before_training(config, name, antennas)
            try_out(transceiver, config.frame, config.code, antennas)
            if not stored:
                learning.require_learning(config, name, antennas)
            return
        llrs = try_out(untrained(config, name), config.frame, config.code, antennas)
    # No checkpoint holds these parts, so a resumed run knows them by what they do.
    signature = llrs.ravel()[:_SIGNATURE_LLRS].clip(-1e6, 1e6)
    if not np.allclose(bench.folder.once(f"setup {name}", signature.tolist), signature, rtol=0.02, atol=0.02):
        raise ConfigError(
            f"{bench.folder.path} holds a run in which the setup {name!r} had other parts. "
            "Restore them, or choose another --out."
        )
