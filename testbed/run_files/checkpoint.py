"""Where a training stands, and how that is stored. Random draws follow from the step, so need no storing."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from testbed.captures.errors import ConfigError
from testbed.models.trainer import Trainer
from testbed.run_files.progress import say
from testbed.run_files.tensors import DAMAGE, read_description, read_tensors, write_tensors

_HISTORY_POINTS = 400


@dataclass
class TrainingRecord:
    stage: int = 0
    step: int = 0
    lost: int = 0
    """Captures in a row without a frame."""
    figures: dict[str, list[list[float]]] = field(default_factory=dict)
    """For each "stage/figure", rows of step and value."""
    airtimes_s: dict[str, float] = field(default_factory=dict)
    tx_updates: int = 0
    """How often the transmitter was given new weights."""
    transmitter_sha256: str | None = None

    def note_sent(self, transmitter_sha256: str) -> None:
        self.tx_updates += self.transmitter_sha256 not in (None, transmitter_sha256)
        self.transmitter_sha256 = transmitter_sha256

    def history(self) -> dict[str, Any]:
        """Long curves are thinned by averaging neighbours."""
        parts = {
            key: np.array_split(np.array(rows), min(len(rows), _HISTORY_POINTS)) for key, rows in self.figures.items()
        }
        return {key: [part.mean(axis=0).tolist() for part in split] for key, split in parts.items()}


def _parts(trainers: list[Trainer]) -> dict[str, Any]:
    """Each once, although the trainers share a model."""
    return {
        f"{index}:": part
        for index, part in enumerate(dict.fromkeys(part for each in trainers for part in each.state()))
    }


def save_checkpoint(path: Path, trainers: list[Trainer], record: TrainingRecord) -> None:
    tensors = {
        prefix + name: tensor for prefix, part in _parts(trainers).items() for name, tensor in part.state_dict().items()
    }
    write_tensors(path, tensors, {"record": asdict(record)})


def read_history(path: Path) -> dict[str, Any]:
    return TrainingRecord(figures=read_description(path)["record"]["figures"]).history()


def load_checkpoint(path: Path, trainers: list[Trainer]) -> TrainingRecord | None:
    """Puts the trainers back as they were, on whatever device they are now. None if there is no whole checkpoint."""
    if not path.exists():
        return None
    try:
        tensors, description = read_tensors(path)
    except DAMAGE as error:
        say(f"Cannot use {path} ({error}). That training starts again, on the captures that it kept.")
        return None
    try:
        for prefix, part in _parts(trainers).items():
            part.load_state_dict(
                {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
            )
    except RuntimeError as error:
        raise ConfigError(
            f"{path} was made with other modules than are now registered as {path.stem!r}. "
            f"Restore them, or choose another --out. {error}"
        ) from error
    return TrainingRecord(**description["record"])
