"""The table of setups: each one's parts, and how they are trained. Only those with modules load torch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from numpy.typing import ArrayLike

from testbed.captures.errors import ConfigError
from testbed.captures.schema import Array
from testbed.models.autoencoder.settings import Design, Recipe
from testbed.models.names import TRUE_CHANNEL, check_new_name, look_up
from testbed.models.transceiver.own_waveform import OwnWaveform
from testbed.models.transceiver.parts import Parts, is_module
from testbed.models.transceiver.receivers import (
    Demapper,
    exact_receiver,
    single_level_receiver,
    with_demapper,
)
from testbed.radio.waveform.constellation import normalise, qam

# By bits a symbol. Steps this large are what carry the points out of the local optimum beside QAM.
_POINT_LEARNING_RATES = {2: 0.02, 3: 0.15, 4: 0.1, 5: 0.15, 6: 0.12, 7: 0.08, 8: 0.05}
# With Adam's usual momentum, 16 points stay in that optimum for about one seed in twenty.
_LOW_MOMENTUM_BETAS = (0.7, 0.9)
# A network that corrects Gaussian likelihoods has little to add while the points are still far from their places,
# and would take most of the time. So it joins after this share of the steps.
_NETWORK_FROM = 0.85


@dataclass(frozen=True)
class Setup:
    build: Callable[[Design], Parts]
    """New parts, every time."""
    trained_by: str | None = None
    """"captures", "rl", "sim", or a kind of channel model."""
    recipe: Callable[[Design], Recipe] = lambda _: Recipe()
    parts_of: str | None = None
    """A built-in setup with the same parts, through which its weights open anywhere."""
    sends: Literal["qam", "points", "samples"] = "points"
    """What a campaign may expect before anything is built: Gray QAM, another table, or rendered samples."""
    variant: Callable[[Design], "Setup | None"] = lambda _: None
    """What takes its place in some designs."""


def _points_and_network(design: Design) -> Parts:
    from testbed.models.autoencoder.networks import Constellation, LikelihoodDemapper, PriorFedDemapper

    mapper, sizes = Constellation(design.bits), (design.bits, design.settings.hidden_units)
    is_prior_fed = design.settings.demapper == "prior-fed"
    return Parts(mapper, None, PriorFedDemapper(*sizes) if is_prior_fed else LikelihoodDemapper(mapper, *sizes))


def _network(design: Design) -> Parts:
    parts = _points_and_network(design)
    parts.mapper.requires_grad_(False)
    return parts


def _tuned_recipe(design: Design) -> Recipe:
    shared: dict[str, Any] = {
        "tx_learning_rate": _POINT_LEARNING_RATES[design.bits],
        "rx_learning_rate": 1e-3,
        "receiver_steps": 0,
    } | ({"rl_betas": _LOW_MOMENTUM_BETAS, "annealing_db": 2.0} if design.bits == 4 else {})
    if design.settings.demapper == "prior-fed":
        return Recipe(warmup_steps=6000, always_warms_up=True, **shared)

    # A correction to Gaussian likelihoods needs far fewer symbols than the policy gradient does.
    return Recipe(warmup_steps=0, rl_receiver_every=4, stand_in_until=_NETWORK_FROM, **shared)


def _clipping_and_predistortion(design: Design) -> Parts:
    from testbed.models.amplifier.peak_reduction import ClippingAndFiltering
    from testbed.models.amplifier.predistortion import PredistortingShaper

    shaper = PredistortingShaper(ClippingAndFiltering(design.frame), design.frame)
    shaper.predistorter.requires_grad_(False)
    return Parts(shaper=shaper)


def _learned_waveform(design: Design) -> Parts:
    from testbed.models.amplifier.cancellation import DistortionCanceller
    from testbed.models.amplifier.peak_reduction import LearnedPeakReduction
    from testbed.models.amplifier.predistortion import PredistortingShaper
    from testbed.models.autoencoder.networks import Constellation

    mapper, shaper = Constellation(design.bits), PredistortingShaper(LearnedPeakReduction(design.frame), design.frame)
    return Parts(mapper, shaper, DistortionCanceller(mapper, design.frame.fft_size))


def _points_and_deep_receiver(design: Design) -> Parts:
    from testbed.models.autoencoder.deep_receiver import DeepReceiver, LargeDeepReceiver
    from testbed.models.autoencoder.networks import Constellation

    mapper, settings = Constellation(design.bits).requires_grad_(design.frame.pilots == "none"), design.settings
    is_large = settings.deep_rx == "large"
    return Parts(mapper, None, LargeDeepReceiver(design.bits, settings.bfloat16) if is_large else DeepReceiver(mapper))


def _deep_recipe(design: Design) -> Recipe:
    # The points move as the built-in ones do.
    recipe = replace(
        _tuned_recipe(design), warmup_steps=0, always_warms_up=False, stand_in_until=0.0, tuning_captures=48
    )
    if design.settings.deep_rx == "large":
        return replace(
            recipe, batch_blocks=256, warmup_steps=30_000, generated_steps=30_000, receiver_steps=200, pool_passes=8
        )
    return replace(recipe, rx_learning_rate=6e-3, receiver_steps=4000, refined_share=0.4)


def _deep_variant(design: Design) -> Setup | None:
    """Without pilots the points learn too. The large network needs more frames than can be sent."""
    if design.frame.pilots == "none":
        return Setup(_points_and_deep_receiver, "rl", _deep_recipe)
    return (
        Setup(_points_and_deep_receiver, "twin", _deep_recipe, sends="qam")
        if design.settings.deep_rx == "large"
        else None
    )


_SEARCH_RECIPE = Recipe(rx_learning_rate=0.03, amplifier_steps=240)
_WAVEFORM_RECIPE = Recipe(
    tx_learning_rate=0.02,
    rx_learning_rate=8e-3,
    warmup_steps=0,
    receiver_steps=600,
    amplifier_steps=2000,
    batch_blocks=32,
    refined_share=0.4,
)

SETUPS: dict[str, Setup] = {
    "qam": Setup(lambda design: Parts(receiver=single_level_receiver(qam(design.bits))), sends="qam"),
    "qam-csi": Setup(lambda _: Parts(), sends="qam"),
    "nn-rx": Setup(_network, "captures", _tuned_recipe, sends="qam"),
    **{method: Setup(_points_and_network, method, _tuned_recipe) for method in ("sim", "rl", "wgan", "twin")},
    "deep-rx": Setup(_points_and_deep_receiver, "captures", _deep_recipe, sends="qam", variant=_deep_variant),
    TRUE_CHANNEL: Setup(lambda _: Parts(), sends="qam"),
    "qam-dpd": Setup(_clipping_and_predistortion, "twin", lambda _: _SEARCH_RECIPE, sends="samples"),
    "waveform": Setup(_learned_waveform, "twin", lambda _: _WAVEFORM_RECIPE, sends="samples"),
    "waveform-sim": Setup(_learned_waveform, "sim", lambda _: _WAVEFORM_RECIPE, sends="samples"),
}
BUILT_IN = tuple(SETUPS)


def setup_for(name: str, design: Design) -> Setup:
    return SETUPS[name].variant(design) or SETUPS[name]


def register_setup(
    name: str,
    constellation: ArrayLike | None = None,
    demapper: Demapper | None = None,
    waveform: OwnWaveform | None = None,
    *,
    mapper: Any = None,
    shaper: Any = None,
    receiver: Any = None,
    trained_by: str | None = "captures",
) -> None:
    """Add a setup that `compare.setups` and `training.setup` can name.

    Each part is a torch module, of which a copy is trained, or a function of NumPy arrays:

    - `mapper` maps labels [frame, stream, payload symbol, data subcarrier] to complex values. By default: Gray QAM.
    - `shaper` maps whole frames [frame, stream, radio sample] to the same. If it declares `backoff_db`, it is told
      the mean power at which they will be sent.
    - `receiver` maps a `Grid`, and `priors` if it declares them, to LLRs [frame, stream, symbol, subcarrier, bit].
      By default it is the exact demapper of the mapper's points.

    `trained_by` is "captures", which trains only the receiver; "rl", "twin", "wgan" or "sim"; or None. If only the
    receiver has weights, "twin" and "wgan" make up captures for it.

    Three short forms stand for parts: `constellation` is [label], and is scaled to mean 0 and power 1. `demapper`
    maps symbols and their noise levels, each [block, symbol], to log-likelihoods [block, symbol, label]. `waveform`
    takes the place of the OFDM payload.

    >>> register_setup("rotated", mapper=lambda labels: 1j * qam(4)[labels])
    >>> del SETUPS["rotated"]
    """
    check_new_name(name, BUILT_IN)
    given = {"mapper": mapper, "shaper": shaper, "receiver": receiver}
    short = {"constellation": constellation, "demapper": demapper, "waveform": waveform}
    _require_parts(given, {key for key, value in short.items() if value is not None})
    points = None if constellation is None else normalise(constellation)

    def build(design: Design) -> Parts:
        parts = Parts(*_copies(mapper, shaper, receiver))
        table = qam(design.bits) if points is None else _fitting(points, design.bits)
        demapping = None if demapper is None else with_demapper(demapper, design.placement)
        own_mapper = parts.mapper if points is None else table.take
        if waveform is not None:
            return Parts(own_mapper, *waveform.parts(table, demapping or exact_receiver(table), design.placement.plan))
        return Parts(own_mapper, parts.shaper, demapping or parts.receiver)

    has_weights = any(
        is_module(part) and any(each.requires_grad for each in part.parameters()) for part in given.values()
    )
    if trained_by not in (None, "captures", "rl", "sim"):
        from testbed.models.channels.fitting import CHANNEL_MODELS

        look_up(dict.fromkeys(["captures", "rl", "sim", *CHANNEL_MODELS]), str(trained_by), "trained_by")
    is_table, method = (
        mapper is shaper is waveform is None,
        None if trained_by == "captures" and not has_weights else trained_by,
    )
    SETUPS[name] = Setup(build, method, sends="samples" if not is_table else "qam" if points is None else "points")


def _require_parts(parts: dict[str, Any], short_forms: set[str]) -> None:
    taken = {"mapper": {"constellation", "waveform"}, "shaper": {"waveform"}, "receiver": {"demapper", "waveform"}}
    for role, part in parts.items():
        if part is not None and (isinstance(part, type) or not callable(part)):
            raise ConfigError(
                f"{role} must be an instance of a torch module, such as Net(), or a function; got {part!r:.60}."
            )
        if part is not None and (clash := taken[role] & short_forms):
            raise ConfigError(f"{role} and {min(clash)} cannot be given together. Leave one of them out.")


def _copies(*parts: Any) -> list[Any]:
    if not any(map(is_module, parts)):
        return list(parts)
    from testbed.models.autoencoder.bridge import copy_of

    return copy_of(*parts)


def _fitting(points: Array, bits: int) -> Array:
    if points.shape != (2**bits,):
        raise ConfigError(
            f"A constellation of shape {points.shape} does not fit autoencoder.bits_per_symbol = {bits}, "
            f"which needs {2**bits} points."
        )
    return points


def register_channel_model(name: str, build: Callable[[], Any]) -> None:
    """Add a kind for `fit` and `trained_by`, and a setup of the same name that trains the built-in parts through it.

    `build` makes a torch module that maps complex [sequence, sample] to the same, both aligned and of power 1. It is
    fitted by least squares, and Gaussian noise stands in for what it leaves unexplained.
    """
    from testbed.models.channels.fitting import BUILT_IN_KINDS, CHANNEL_MODELS
    from testbed.models.channels.regression import Regression

    check_new_name(name, dict.fromkeys([*BUILT_IN_KINDS, *BUILT_IN, "captures"]))
    SETUPS[name] = Setup(_points_and_network, name, _tuned_recipe, parts_of="twin")
    CHANNEL_MODELS[name] = lambda settings: Regression(build(), settings)
