"""Checking what `estimate_channel` is given, and finding out what kind of converter gave it."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft

from testbed.captures.errors import DataError
from testbed.captures.schema import Array
from testbed.models.onebit.plug_ins import carrier_in, origin_of
from testbed.radio.waveform.quantiser import signs_of
from testbed.radio.waveform.signals import power

# Signs count as noise only if a signal of this share of their power would have stood out by so many deviations.
_FAINT_SHARE, _CHANCE_DEVIATIONS = 0.0125, 3.5
_MIN_CONSTANT_SIGNS = 32
_MAX_LEVELS = 16


def check_arrays(signs: Array, pilots: Array, carrier: Array | None) -> None:
    if signs.ndim != 3 or signs.shape[1:] != pilots.shape[1:] or not signs.size or not pilots.size:
        raise DataError(
            "signs must be [antenna, symbol, sample] and pilots [user, symbol, subcarrier], with the same last two "
            f"sizes (remove the prefix); got {signs.shape} and {pilots.shape}."
        )
    if not all(array.dtype.kind in "iufc" and np.isfinite(array).all() and array.any() for array in (signs, pilots)):
        raise DataError("signs and pilots must be finite numbers, and not all zero.")
    if carrier is not None and (carrier.shape != signs.shape[1:] or not np.allclose(np.abs(carrier), 1, atol=1e-3)):
        raise DataError(f"carrier must be [symbol, sample] {signs.shape[1:]} of modulus 1; got {carrier.shape}.")


def converter_output(
    values: Array, carrier: Array | None, thresholds: ArrayLike | None
) -> tuple[Array, Array | None, Array | None] | None:
    """The converters' own samples, their carrier and their thresholds, which are None for signs.

    None if the values are neither signs, turned or not, nor samples of a few levels.
    """
    if carrier is None and (origin := origin_of(values)):
        return origin[0], origin[1].carrier, origin[1].thresholds
    if thresholds is not None:
        table = _threshold_table(np.asarray(thresholds), values)
        return (values, carrier, table) if table.any() else (signs_of(values), carrier, None)
    # [antenna, (I, Q), sample], each antenna with a peak of 1.
    parts = np.stack([values.real, values.imag], axis=1).reshape(len(values), 2, -1).astype(float)
    peaks = np.abs(parts).max(axis=(1, 2), keepdims=True) + 1e-300
    # A level that went through some arithmetic is still one level.
    parts = (parts / peaks).round(4)
    if np.isin(parts, (-1, 0, 1)).all():
        return values, carrier, None
    levels = [np.unique(each) for each in parts]
    # Signs that were turned, or lost their mean, have few levels too: all of one modulus, or two in each of I and Q.
    is_two_valued = all(np.unique(rail).size <= 2 for each in parts for rail in each)
    has_moduli = np.ptp(np.hypot(parts[:, 0], parts[:, 1]), axis=1).max() > 1e-3
    if has_moduli and not is_two_valued and max(map(len, levels)) <= _MAX_LEVELS:
        return values, carrier, _midpoints(levels) * peaks[:, 0]
    if (turn := carrier_in(values / peaks)) is None:
        return None
    return signs_of(values / peaks * turn), turn if carrier is None else turn * carrier, None


def _midpoints(levels: list[Array]) -> Array:
    """[antenna, threshold]. An antenna with fewer levels than the others gets its spare thresholds out of reach."""
    table = np.tile(100.0 * np.arange(1, max(map(len, levels))), (len(levels), 1))
    for row, each in zip(table, levels, strict=True):
        row[: each.size - 1] = (each[1:] + each[:-1]) / 2
    return table


def _threshold_table(thresholds: Array, values: Array) -> Array:
    table, antennas = np.atleast_2d(thresholds), len(values)
    is_shaped = table.dtype.kind in "iuf" and table.ndim == 2 and len(table) in (1, antennas)
    if not (is_shaped and 0 < table.shape[1] < 256 and np.isfinite(table).all() and (np.diff(table * 1.0) > 0).all()):
        raise DataError(
            "thresholds must be 1 to 255 real, finite numbers in rising order, or a row of them for each of the "
            f"{antennas} antennas; got {thresholds.dtype} {thresholds.shape}."
        )
    parts = np.concatenate([values.real, values.imag], axis=1).reshape(antennas, -1)
    if not ((parts.min(axis=1, keepdims=True) < table) & (table <= parts.max(axis=1, keepdims=True))).any():
        raise DataError("None of the thresholds lies among the samples. Give both in the same unit.")
    return np.broadcast_to(table, (antennas, table.shape[1])).astype(float)


def require_pilots_in(signs: Array, turned_back: Array, pilots: Array) -> None:
    """Refuse signs that the pilots explain no better than they would noise, if there are enough to tell."""
    if signs[0].size >= _MIN_CONSTANT_SIGNS and (signs == signs[:, :1, :1]).all():
        raise DataError("The signs never change, so the receivers heard nothing. Record them again.")
    by_subcarrier = pilots.transpose(2, 1, 0)
    directions, strengths, _ = np.linalg.svd(by_subcarrier, full_matrices=False)
    spanned, used = strengths > 1e-4 * strengths.max(), by_subcarrier.any(axis=(1, 2))
    spectra = fft.fft(turned_back, norm="ortho").transpose(2, 1, 0)
    explained = power(directions.conj().swapaxes(1, 2) @ spectra)[spanned].sum()
    by_chance = spanned.sum() / (used.sum() * pilots.shape[1])
    doubt = _CHANCE_DEVIATIONS * np.sqrt(by_chance * (1 - by_chance) / spectra[used].size)
    if doubt < _FAINT_SHARE * (1 - by_chance) and explained <= (by_chance + doubt) * power(spectra[used]).sum():
        raise DataError(
            "The signs show no trace of the pilots, only noise. Check that the two belong together, "
            "and the timing; pass a carrier offset as `carrier`."
        )
