"""Stored captures as a torch data set, for those who write their own training loop."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, get_worker_info
from torch.utils.data._utils.collate import default_collate_fn_map

from testbed.captures.errors import ConfigError, DataError
from testbed.captures.request import CodedFrames
from testbed.captures.storage import read_capture
from testbed.experiments.frames import found_in
from testbed.experiments.training.stored import splits_of, stored_frames
from testbed.models.decoding.placement import placement_of
from testbed.models.names import look_up
from testbed.models.threads import limited_threads
from testbed.radio.waveform.demodulation import FoundFrames
from testbed.radio.waveform.grid import Grid
from testbed.radio.waveform.payload import payload_of
from testbed.radio.waveform.receiver import equalise
from testbed.radio.waveform.streams import derive_seed


def _collate(frames: Sequence[Grid], **_: Any) -> Grid:
    return Grid.join(frames, "stack")


# This is torch's documented way to teach DataLoader a type. `is_data` has no frame axis, and must not get one.
default_collate_fn_map[Grid] = _collate


class FrameDataset(Dataset[tuple[Grid, Tensor]]):
    """Each item is one frame: its `Grid` and its bits, both without the frame axis that a DataLoader adds."""

    def __init__(self, captures: list[FoundFrames], snr_db: Sequence[float] | None, seed: int) -> None:
        self._captures, self._snr_db, self._seed = captures, snr_db, seed
        self._places = [(number, frame) for number, each in enumerate(captures) for frame in range(each.indices.size)]
        self._labels = [payload_of(each.request).labels[each.indices] for each in captures]
        self._grids: dict[int, Grid] = {}
        # How often each capture was given new noise, and its frames that were asked for since.
        self._draws, self._served = [0] * len(captures), [set[int]() for _ in captures]

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> tuple[Grid, Tensor]:
        number, frame = self._places[index]
        if number not in self._grids or (self._snr_db and frame in self._served[number]):
            self._grids[number], self._served[number] = self._draw(number), set()
        self._served[number].add(frame)
        bits = placement_of(self._captures[number].request).bits_of(self._labels[number][frame : frame + 1])
        return self._grids[number][frame].to("cpu"), torch.from_numpy(bits[0])

    @limited_threads()
    def _draw(self, number: int) -> Grid:
        found = self._captures[number]
        if self._snr_db:
            # A DataLoader's workers start each epoch from the same copy of this, but with new seeds.
            worker, self._draws[number] = get_worker_info(), self._draws[number] + 1
            seed = derive_seed(self._seed, number, self._draws[number], worker.seed if worker else 0)
            found = found.at_snr(
                np.random.default_rng(seed).uniform(self._snr_db[0], self._snr_db[-1]), derive_seed(seed)
            )
        return equalise(found).grid


def _of_one_transmitter(requests: dict[Path, CodedFrames], setup: str | None, folder: Path) -> list[Path]:
    """A receiver that learned from several transmitters at once would suit none."""
    plain = {path: request.weights_sha256 for path, request in requests.items() if not request.exploration_std}
    if setup is not None:
        look_up(dict.fromkeys(path.parent.name for path in plain), setup, "setup")
        plain = {path: sender for path, sender in plain.items() if path.parent.name == setup}
    # A setup's transmitter is in its final state when the setup is scored.
    final = {sender for path, sender in plain.items() if path.name.startswith("held-out-bmi")} or set(plain.values())
    if len(final) != 1:
        raise DataError(
            f"The captures in {folder} come from {len(final)} transmitters. Choose one with setup=, from: "
            f"{', '.join(dict.fromkeys(path.parent.name for path in plain))}; or give a folder of one kind."
        )
    return [path for path, sender in plain.items() if sender in final]


@limited_threads()
def dataset(
    folder: str | PathLike[str],
    snr_db: float | tuple[float, float] | None = None,
    *,
    split: str | None = None,
    setup: str | None = None,
    seed: int = 0,
) -> FrameDataset:
    """The frames in a run or an export, as a receiver gets them: a torch Dataset of (grid, bits).

    In a DataLoader's batches, `bits` is float32 [frame, stream, symbol, subcarrier, bit], like the LLRs, and counts
    where `grid.is_data`. With `snr_db`, or a range of it, noise is added, and a frame gets fresh noise every time that
    it is asked for. `split` is "train" or "test". `setup` chooses among the transmitters of a comparison.
    """
    folder, snrs = Path(folder), None if snr_db is None else np.atleast_1d(snr_db).astype(float)
    if snrs is not None and not (snrs.shape in ((1,), (2,)) and np.isfinite(snrs).all()):
        raise ConfigError(f"snr_db must be a number, or the two ends of a range; got {snr_db!r}.")
    paths = _of_one_transmitter(stored_frames(folder, least=1), setup, folder)
    if split is not None:
        look_up(dict.fromkeys(("train", "test")), split, "split")
        was_scored = any(path.name.startswith("held-out-") for path in paths)
        paths = [
            path
            for path, its in zip(paths, splits_of(paths, "train" if was_scored else None), strict=True)
            if its == split
        ]
    if not (captures := [found for path in paths if (found := found_in(read_capture(path)))]):
        raise DataError(f"No frames were found in the {len(paths)} captures chosen from {folder}. Record more.")
    if len({len(each.samples) for each in captures}) > 1:
        raise DataError(f"The captures in {folder} differ in their antennas. Give a folder of one kind.")
    return FrameDataset(captures, None if snrs is None else [snrs.min(), snrs.max()], seed)
