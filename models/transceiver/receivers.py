"""The classical receivers, and a user's demapper function as a receiver."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from testbed.captures.errors import DataError
from testbed.captures.schema import Array
from testbed.models.decoding.demapping import combine_priors, gaussian_log_likelihoods
from testbed.models.decoding.placement import Placement
from testbed.models.transceiver.mapping import Mapper, every_label_everywhere, reach_of, require_like, table_of
from testbed.radio.waveform.constants import constant_like
from testbed.radio.waveform.grid import Grid
from testbed.radio.waveform.numerology import Numerology
from testbed.radio.waveform.signals import power_of

# Equalised symbols and their noise levels, [block, symbol], to log-likelihoods [block, symbol, label].
Demapper = Callable[[Array, Array], Array]


def llrs_from(log_likelihoods: Any, priors: Any = None) -> Any:
    """Exact extrinsic LLRs [..., bit] from [..., label], of arrays or tensors."""
    *shape, labels = log_likelihoods.shape
    scores, bits = log_likelihoods.reshape(shape[0], -1, labels).mT, labels.bit_length() - 1
    priors = 0 * scores[:, :bits].clip(-1, 1) if priors is None else priors.reshape(shape[0], -1, bits).mT
    return combine_priors(scores, priors).mT.reshape(*shape, bits)


@dataclass(frozen=True)
class SymbolReceiver:
    """A receiver that gives each symbol's log-likelihoods, [frame, stream, symbol, subcarrier, label]."""

    label_log_likelihoods: Callable[[Grid], Array]

    def __call__(self, grid: Grid, priors: Array | None = None) -> Array:
        return np.asarray(llrs_from(self.label_log_likelihoods(grid), priors))


def exact_receiver(points: Array) -> SymbolReceiver:
    """Optimal in Gaussian noise, with each subcarrier's own level."""
    return SymbolReceiver(lambda grid: gaussian_log_likelihoods(grid.equalised, grid.equalised_noise, points))


def points_by_place(mapper: Mapper, plan: Numerology, bits: int, like: Any) -> Any:
    """[symbol, subcarrier, label] at power 1, of a mapper whose every value depends on its own label alone.

    They are arrays or tensors, as `like` is. Training symbols and pilots get the points of a data place.
    """
    xp, labels = array_namespace(like), constant_like(every_label_everywhere(plan, bits), like)
    values = require_like(mapper(labels + 0), labels, "mapper")
    points = xp.take_along_axis(values, xp.argsort(labels, axis=0), axis=0).reshape(2**bits, -1).T
    points = points / power_of(points).mean() ** 0.5
    return points[constant_like(plan.last_data_point, like)]


def log_likelihoods_by_place(grid: Grid, points: Any) -> Any:
    return -power_of(grid.equalised[..., None] - points) / grid.equalised_noise[..., None]


def matched_receiver(mapper: Mapper, plan: Numerology, bits: int) -> SymbolReceiver:
    """The exact demapper of whatever points the mapper has at each place."""
    if (table := table_of(mapper, plan, bits)) is not None:
        return exact_receiver(table)
    if reach_of(mapper, plan, bits) != "place":
        raise DataError("This mapper mixes several labels into a value, so no demapper can undo it. Give a receiver.")
    points = points_by_place(mapper, plan, bits, plan.used).astype(np.complex64)
    return SymbolReceiver(lambda grid: log_likelihoods_by_place(grid, points))


def single_level_receiver(points: Array) -> SymbolReceiver:
    """Treats each frame's MMSE-equalised symbols as one AWGN channel, with the gain and noise that fit best."""

    def log_likelihoods(grid: Grid) -> Array:
        shrink = 1 / (1 + grid.equalised_noise)
        gain = shrink[..., grid.is_data].mean(axis=-1)[..., None, None]
        level = (shrink * grid.equalised_noise)[..., grid.is_data].mean(axis=-1)[..., None, None] / gain
        symbols = grid.equalised * (shrink / gain)
        return np.asarray(gaussian_log_likelihoods(symbols, np.broadcast_to(level, symbols.shape), points))

    return SymbolReceiver(log_likelihoods)


def with_demapper(demapper: Demapper, placement: Placement) -> SymbolReceiver:
    def log_likelihoods(grid: Grid) -> Array:
        # Whole frames stand for the blocks where those do not fill a frame.
        points = placement.plan.data_places.size
        shape = (-1, points if points % placement.layout.symbols else placement.layout.symbols)
        symbols, noise = (each[..., grid.is_data].reshape(shape) for each in (grid.equalised, grid.equalised_noise))
        scores = np.asarray(demapper(symbols, noise), np.float32)
        if scores.shape != (wanted := (*symbols.shape, 2**placement.bits)):
            raise DataError(f"A demapper must return log-likelihoods of shape {wanted}; got shape {scores.shape}.")
        on_grid = np.zeros((*grid.equalised.shape, wanted[-1]), np.float32)
        on_grid[:, :, grid.is_data] = scores.reshape(len(grid), 1, -1, wanted[-1])
        return on_grid

    return SymbolReceiver(log_likelihoods)
