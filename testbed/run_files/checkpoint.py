"""Where a training stands, and how that is stored. Random draws follow from the step, so need no storing."""

import json
from collections import deque
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from testbed.captures.files import write_whole
from testbed.captures.schema import Array
from testbed.models.trainer import Proposal, Trainer

_HISTORY_POINTS = 400


@dataclass
class Record:
    stage: int = 0
    step: int = 0
    proposals: deque[Proposal | None] = field(default_factory=deque)
    """For `step` and those after it, as made from the weights of their time."""
    lost: int = 0
    """Captures in a row without a frame."""
    figures: dict[str, list[list[float]]] = field(default_factory=dict)
    """For each "stage/figure", rows of step and value."""
    airtimes_s: dict[str, float] = field(default_factory=dict)
    tx_updates: int = 0
    """How often the transmitter was given new points."""
    points: Array | None = None

    def note_sent(self, points: Array) -> None:
        self.tx_updates += self.points is not None and not np.array_equal(points, self.points)
        self.points = points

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


def _to_json(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return {"complex64": np.ascontiguousarray(value).view(np.float32).tolist()}
    return asdict(value) if isinstance(value, Proposal) else list(value)


def _from_json(table: dict[str, Any]) -> Any:
    return np.array(table["complex64"], np.float32).view(np.complex64) if "complex64" in table else table


def save_checkpoint(path: Path, trainers: list[Trainer], record: Record) -> None:
    # The monitor reads checkpoints without torch.
    from safetensors.torch import save

    tensors = {
        prefix + name: tensor.detach().cpu().clone().contiguous()
        for prefix, part in _parts(trainers).items()
        for name, tensor in part.state_dict().items()
    }
    write_whole(path, save(tensors, {"record": json.dumps(vars(record), default=_to_json)}))


def read_history(path: Path) -> dict[str, Any]:
    with safe_open(path, "np") as file:
        return Record(figures=json.loads(file.metadata()["record"])["figures"]).history()


def load_checkpoint(path: Path, trainers: list[Trainer]) -> Record:
    """Puts the trainers back as they were, on whatever device they are now."""
    with safe_open(path, "pt") as file:
        fields, tensors = json.loads(file.metadata()["record"], object_hook=_from_json), file.get_tensors()
    for prefix, part in _parts(trainers).items():
        part.load_state_dict(
            {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
        )
    return Record(**fields | {"proposals": deque(each and Proposal(**each) for each in fields["proposals"])})
