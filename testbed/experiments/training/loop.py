"""The one loop that runs every trainer: it measures what they propose and records how they fare."""

import time
from collections import deque
from dataclasses import dataclass, field

from testbed.captures.errors import RadioError
from testbed.experiments.bench import Bench
from testbed.experiments.frames import NO_FRAMES, found_in
from testbed.experiments.training.sources import Source
from testbed.models.trainer import Proposal, Trainer
from testbed.run_files.checkpoint import TrainingRecord, load_checkpoint, save_checkpoint
from testbed.run_files.progress import track

_MAX_LOST_IN_A_ROW = 10


@dataclass
class TrainingLoop:
    bench: Bench
    name: str
    trainers: list[Trainer]
    source: Source | None = None
    record: TrainingRecord = field(default_factory=TrainingRecord)

    def run(self) -> TrainingRecord:
        path, source = self.bench.folder.progress / f"{self.name}.checkpoint", self.source
        self.record = load_checkpoint(path, self.trainers) or self.record
        record, saved_at = self.record, time.monotonic()
        if source:
            source.airtimes_s = record.airtimes_s
        for trainer in self.trainers[record.stage :]:
            self._gather_again(trainer)
            proposals: deque[Proposal | None] = deque()
            for step in track(range(record.step, trainer.steps), f"{self.name}: {trainer.name}"):
                while len(proposals) <= trainer.lag and (ahead := step + len(proposals)) < trainer.steps:
                    proposals.append(proposal := trainer.propose(ahead))
                    if proposal and source:
                        source.announce(proposal, trainer.name, ahead)
                self._step(trainer, step, proposals.popleft())
                record.step = step + 1
                if time.monotonic() - saved_at >= self.bench.config.output.checkpoint_s:
                    save_checkpoint(path, self.trainers, record)
                    saved_at = time.monotonic()
            record.stage, record.step, record.lost = record.stage + 1, 0, 0
        save_checkpoint(path, self.trainers, record)
        return record

    def _gather_again(self, trainer: Trainer) -> None:
        """A data set is not in the checkpoint, since the run folder holds its captures already."""
        for step in range(min(self.record.step, trainer.gathers)):
            proposal = trainer.propose(step)
            capture = self.source.fetch(proposal, trainer.name, step) if self.source and proposal else None
            if capture and (found := found_in(capture)):
                trainer.update(step, found)

    def _step(self, trainer: Trainer, step: int, proposal: Proposal | None) -> None:
        record, found = self.record, None
        if proposal:
            if self.source is None or (capture := self.source.fetch(proposal, trainer.name, step)) is None:
                return
            record.note_sent(proposal.modulator.sha256)
            # A fade may swallow a short capture, but a dead link must not pass for training.
            record.lost = 0 if (found := found_in(capture)) else record.lost + 1
            if record.lost >= min(_MAX_LOST_IN_A_ROW, trainer.gathers or trainer.steps):
                raise RadioError(NO_FRAMES)
            if found is None:
                return
        for figure, value in trainer.update(step, found).items():
            record.figures.setdefault(f"{trainer.name}/{figure}", []).append([step, value])
