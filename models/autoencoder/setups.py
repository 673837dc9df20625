"""The table of setups: each way to make a transmitter and a receiver. Only learned ones load torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from testbed.captures.errors import ConfigError
from testbed.captures.schema import Array
from testbed.models.decoding.demapping import (
    Demapper,
    WithExactPriors,
    exact_demapper,
    single_level_demapper,
)
from testbed.models.decoding.frames import Transceiver
from testbed.models.decoding.own_waveform import OwnWaveform
from testbed.models.names import check_new_name
from testbed.models.trainer import Trainer
from testbed.radio.waveform.constellation import normalise, qam

if TYPE_CHECKING:
    from testbed.models.autoencoder.plan import TrainingPlan


@dataclass(frozen=True)
class FixedSetup:
    build: Callable[[int], Transceiver]
    """From the bits a symbol."""


@dataclass(frozen=True)
class LearnedSetup:
    transmitter_trainers: Callable[["TrainingPlan"], list[Trainer]]
    """What runs between the receiver's warm-up and its final tuning."""
    needs_radio: bool = False


def _fixed(
    demapper_for: Callable[[Array], Demapper], points: Array | None = None, waveform: OwnWaveform | None = None
) -> FixedSetup:
    def build(bits: int) -> Transceiver:
        constellation = qam(bits) if points is None else points
        if constellation.shape != (2**bits,):
            raise ConfigError(
                f"A constellation of shape {constellation.shape} does not fit autoencoder.bits_per_symbol = {bits}, "
                f"which needs {2**bits} points."
            )
        return Transceiver(constellation, WithExactPriors(demapper_for(constellation), 2**bits), waveform)

    return FixedSetup(build)


def _on_random_taps(plan: "TrainingPlan") -> list[Trainer]:
    from testbed.models.autoencoder.offline import ThroughChannel, random_taps

    return [ThroughChannel(plan, random_taps)]


def _by_reinforcement(plan: "TrainingPlan") -> list[Trainer]:
    from testbed.models.autoencoder.over_the_air import PolicyGradient

    return [PolicyGradient(plan)]


def through_channel_model(kind: str) -> LearnedSetup:
    def trainers(plan: "TrainingPlan") -> list[Trainer]:
        from testbed.models.autoencoder.offline import ThroughChannel
        from testbed.models.channels.fitting import ChannelFitting, new_channel_model

        channel, stages = new_channel_model(kind, plan.channel_model, plan.seed, plan.model.device), list[Trainer]()
        for suffix in ["", *(f"-{number + 1}" for number in range(1, plan.training.rounds))]:
            stages.append(ChannelFitting(channel, plan.seed, plan.model.constellation, f"channel{suffix}"))
            stages.append(ThroughChannel(plan, channel, f"offline{suffix}"))
        return stages

    return LearnedSetup(trainers)


SETUPS: dict[str, FixedSetup | LearnedSetup] = {
    "qam": _fixed(single_level_demapper),
    "qam-csi": _fixed(exact_demapper),
    "nn-rx": LearnedSetup(lambda _: []),
    "sim": LearnedSetup(_on_random_taps),
    "rl": LearnedSetup(_by_reinforcement, needs_radio=True),
    "wgan": through_channel_model("wgan"),
    "twin": through_channel_model("twin"),
}
BUILT_IN = tuple(SETUPS)


def register_setup(
    name: str,
    constellation: ArrayLike | None = None,
    demapper: Demapper | None = None,
    waveform: OwnWaveform | None = None,
) -> None:
    """Add a setup that `compare.setups` can name.

    `constellation` is [label], by default Gray QAM, and is scaled to mean 0 and power 1. `demapper` maps
    symbols and their noise levels, each [block, symbol], to log-likelihoods [block, symbol, label]; by
    default it is the exact one. `waveform` takes the place of the OFDM payload.
    """
    check_new_name(name, BUILT_IN)
    points = None if constellation is None else normalise(constellation)
    SETUPS[name] = _fixed(exact_demapper if demapper is None else lambda _: demapper, points, waveform)


def register_learned_setup(name: str, setup: LearnedSetup) -> None:
    check_new_name(name, BUILT_IN)
    SETUPS[name] = setup
