"""The one loop that runs every trainer: it measures what they propose and records how they fare."""

import time
from collections import deque
from dataclasses import dataclass
from typing import Any

from testbed.captures.capture import Capture
from testbed.captures.errors import RadioError
from testbed.experiments.bench import Bench
from testbed.experiments.training.frame_data import NO_FRAMES, Source, blocks_of, pairs_of
from testbed.models.trainer import Proposal, Trainer
from testbed.run_files.checkpoint import Record, load_checkpoint, save_checkpoint
from testbed.run_files.progress import track

_MAX_LOST_IN_A_ROW = 10


@dataclass
class TrainingLoop:
    bench: Bench
    name: str
    trainers: list[Trainer]
    source: Source | None
    record: Record

    def run(self) -> Record:
        path, source = self.bench.folder.progress / f"{self.name}.checkpoint", self.source
        if path.exists():
            self.record = load_checkpoint(path, self.trainers)
        record, saved_at = self.record, time.monotonic()
        if source:
            source.airtimes_s = record.airtimes_s
        for trainer in self.trainers[record.stage :]:
            self._catch_up(trainer)
            for step in track(range(record.step, trainer.steps), f"{self.name}: {trainer.name}"):
                while len(record.proposals) <= trainer.lag and step + len(record.proposals) < trainer.steps:
                    ahead = step + len(record.proposals)
                    record.proposals.append(proposal := trainer.propose(ahead))
                    if proposal and source:
                        source.announce(proposal, trainer.name, ahead)
                self._step(trainer, step, record.proposals.popleft())
                record.step = step + 1
                if time.monotonic() - saved_at >= self.bench.config.output.checkpoint_s:
                    save_checkpoint(path, self.trainers, record)
                    saved_at = time.monotonic()
            record.stage, record.step, record.lost, record.proposals = record.stage + 1, 0, 0, deque()
        save_checkpoint(path, self.trainers, record)
        return record

    def _catch_up(self, trainer: Trainer) -> None:
        """A data set is not in the checkpoint, since the run folder holds its captures already."""
        for step in range(self.record.step):
            proposal = trainer.propose(step)
            if not (self.source and proposal and proposal.time_domain):
                return
            if capture := self.source.fetch(proposal, trainer.name, step):
                trainer.update(step, pairs_of(capture))

    def _step(self, trainer: Trainer, step: int, proposal: Proposal | None) -> None:
        record, data = self.record, None
        if proposal:
            if self.source is None or (capture := self.source.fetch(proposal, trainer.name, step)) is None:
                return
            record.note_sent(proposal.constellation)
            data = pairs_of(capture) if proposal.time_domain else self._blocks(trainer, step, proposal, capture)
            if data is None:
                return
        for figure, value in trainer.update(step, data).items():
            record.figures.setdefault(f"{trainer.name}/{figure}", []).append([step, value])

    def _blocks(self, trainer: Trainer, step: int, proposal: Proposal, capture: Capture) -> Any:
        snr_db = self.bench.config.training_snr_db + proposal.snr_offset_db
        received = blocks_of(capture, snr_db, self.bench.seed("added noise", trainer.name, step))
        # A fade may swallow a short capture, but a dead link must not pass for training.
        self.record.lost = 0 if received else self.record.lost + 1
        if self.record.lost >= min(_MAX_LOST_IN_A_ROW, trainer.steps):
            raise RadioError(NO_FRAMES)
        return received and received[0]
