"""The one loop that runs every trainer: it measures what they propose and records how they fare."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from testbed.captures.errors import RadioError
from testbed.captures.schema import Array
from testbed.experiments.bench import Bench
from testbed.experiments.frame_data import NO_FRAMES, Source, blocks_of, pairs_of
from testbed.models.trainer import Trainer
from testbed.progress import track

_MAX_LOST_IN_A_ROW = 10
_HISTORY_POINTS = 400


@dataclass
class Record:
    figures: dict[str, list[list[float]]] = field(default_factory=dict)
    """For each "stage/figure", rows of step and value."""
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


def run_trainers(bench: Bench, name: str, trainers: list[Trainer], source: Source | None, record: Record) -> None:
    for trainer in trainers:
        lost = 0
        for step in track(range(trainer.steps), f"{name}: {trainer.name}"):
            data: Any = None
            if proposal := trainer.propose(step):
                if source is None or (capture := source.fetch(proposal, trainer.name, step)) is None:
                    continue
                record.note_sent(proposal.constellation)
                if proposal.time_domain:
                    data = pairs_of(capture)
                else:
                    snr_db = bench.config.training_snr_db + proposal.snr_offset_db
                    received = blocks_of(capture, snr_db, bench.seed("added noise", trainer.name, step))
                    # A fade may swallow a short capture, but a dead link must not pass for training.
                    if received is None:
                        lost += 1
                        if lost >= min(_MAX_LOST_IN_A_ROW, trainer.steps):
                            raise RadioError(NO_FRAMES)
                        continue
                    data, lost = received[0], 0
            for figure, value in trainer.update(step, data).items():
                record.figures.setdefault(f"{trainer.name}/{figure}", []).append([step, value])
