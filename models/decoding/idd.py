"""Any receiver in front of the decoder that counts errors, with or without iterative demapping and decoding (IDD).

A receiver is called as `receiver(grid)`, or as `receiver(grid, priors)` if it declares `priors`. One that has
`label_log_likelihoods(grid)` is asked only for those, once, and they are combined with the priors exactly.
"""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from testbed.captures.errors import DataError
from testbed.captures.schema import Array
from testbed.models.decoding.counting import DecodingWords, Feedback, decode_words
from testbed.models.decoding.demapping import extrinsic_llrs, relative_likelihoods, to_codeword_order, to_symbol_order
from testbed.models.decoding.placement import Placement
from testbed.models.decoding.settings import DecoderSettings
from testbed.radio.waveform.grid import Grid

GridReceiver = Callable[..., Any]

# Likelihoods in a batch: few enough to stay in cache, and enough to spread the cost of each iteration's calls.
_BATCH_VALUES = 2**19
# Data points in a batch for other receivers. A capture of 50 usual frames stays whole.
_BATCH_POINTS = 2**17


def takes_priors(receiver: GridReceiver) -> bool:
    return "priors" in inspect.signature(getattr(receiver, "forward", receiver)).parameters


def gives_likelihoods(receiver: GridReceiver) -> bool:
    return hasattr(receiver, "label_log_likelihoods")


def require_shape(output: Any, grid: Grid, items: int, of: str) -> Any:
    """`of` is "bit" or "label"."""
    wanted, shape = [*grid.equalised.shape, items], list(getattr(output, "shape", ()))
    if shape != wanted or "float" not in str(output.dtype):
        got = f"{output.dtype} {shape}" if shape else f"a {type(output).__name__}"
        raise DataError(
            f"A receiver must return real {'LLRs' if of == 'bit' else 'log-likelihoods'} "
            f"[frame, stream, symbol, subcarrier, {of}], here {wanted}, but it returned {got}."
        )
    return output


def _by_likelihoods(receiver: Any, grid: Grid, placement: Placement) -> tuple[Array, Feedback]:
    layout, batches = placement.layout, _batches(receiver, grid, placement) if placement.span > 1 else [grid]
    parts = [require_shape(receiver.label_log_likelihoods(each), each, 2**placement.bits, "label") for each in batches]
    scores = np.concatenate(parts) if parts[1:] else parts[0]
    if (likelihoods := relative_likelihoods(np.ascontiguousarray(placement.to_blocks(scores), np.float32))) is None:
        raise DataError("A demapper returned NaN or +inf as a log-likelihood. Check its divisions and logarithms.")

    def demap_again(words: DecodingWords, failed: Array) -> Array:
        priors = to_symbol_order(words.extrinsic[failed], layout)
        return np.asarray(to_codeword_order(extrinsic_llrs(likelihoods[failed], priors), layout))

    no_priors = np.zeros((len(likelihoods), placement.bits, layout.symbols), np.float32)
    return to_codeword_order(extrinsic_llrs(likelihoods, no_priors), layout), demap_again


def first_llrs(receiver: GridReceiver, grid: Grid, placement: Placement) -> tuple[Array, Feedback | None]:
    """LLRs [word, n] without priors, and the way to renew them, if the receiver has one."""
    if gives_likelihoods(receiver):
        return _by_likelihoods(receiver, grid, placement)

    def llrs_of(frames: Grid, **priors: Array) -> Array:
        llrs = placement.to_codewords(require_shape(receiver(frames, **priors), frames, placement.bits, "bit"))
        if np.isnan(llrs).any():
            raise DataError("A receiver returned NaN as an LLR at a data place. Check its divisions and logarithms.")
        return np.asarray(llrs, np.float32)

    if not takes_priors(receiver):
        return llrs_of(grid), None
    in_a_frame = grid.equalised.shape[1] * placement.blocks

    def receive_again(words: DecodingWords, failed: Array) -> Array:
        rows = np.unique(failed // in_a_frame)
        numbers = (rows[:, None] * in_a_frame + np.arange(in_a_frame)).ravel()
        llrs = llrs_of(grid[placement.frames_of(rows)], priors=placement.to_grid(words.priors(numbers), rows.size))
        return np.asarray(llrs[~words.valid[numbers]])

    return llrs_of(grid, priors=np.zeros((*grid.equalised.shape, placement.bits), np.float32)), receive_again


def _batches(receiver: GridReceiver, grid: Grid, placement: Placement) -> Iterator[Grid]:
    """Copies, so that a receiver that works in place changes nothing for the next."""
    points = _BATCH_VALUES // 2**placement.bits if gives_likelihoods(receiver) else _BATCH_POINTS
    count = -(-len(grid) * placement.plan.data_places.size // points)
    return (grid[frames] for frames in np.array_split(np.arange(len(grid)), min(count, len(grid))))


def decode_grid(
    receiver: GridReceiver, grid: Grid, placement: Placement, settings: DecoderSettings
) -> tuple[Array, Array, Array]:
    """Hard decisions [frame, block, n], whether each block passes its checks, and the decoder's beliefs as LLRs."""
    code, parts, rows = placement.layout.checks, [], len(grid) if placement.span == 1 else 1
    for batch in _batches(receiver, grid, placement) if placement.span == 1 else [grid[np.arange(len(grid))]]:
        llrs, feedback = first_llrs(receiver, batch, placement)
        words = decode_words(code, llrs, settings.iterations, settings.decoder, feedback if settings.idd else None)
        parts.append((words.bits, words.valid, words.priors()))
    codewords, valid, beliefs = (np.concatenate(each) for each in zip(*parts, strict=True))
    return codewords.reshape(rows, -1, code.n), valid.reshape(rows, -1), beliefs.reshape(rows, -1, code.n)


def bitwise_information(receiver: GridReceiver, grid: Grid, labels: Array, placement: Placement) -> float:
    """The bit-wise mutual information (BMI) that a receiver's LLRs prove for labels [frame, data point].

    BMI = m (1 - mean(log2(1 + exp(-sign LLR)))) bits a symbol, where the sign is +1 for a bit of 0.
    """
    parts, first = [], 0
    for batch in _batches(receiver, grid, placement):
        places, bits = placement.over(len(batch)), placement.bits_of(labels[first : (first := first + len(batch))])
        parts.append((1 - 2 * places.to_codewords(bits)) * first_llrs(receiver, batch, places)[0])
    margins = np.concatenate(parts).clip(-1e6)
    cross_entropy = np.maximum(-margins, 0) + np.log1p(np.exp(-np.abs(margins)))
    return float(placement.bits * (1 - cross_entropy.mean(dtype=float) / np.log(2)))
