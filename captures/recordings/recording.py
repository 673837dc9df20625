"""What every reader returns, and what it is told."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from testbed.captures.errors import DataError
from testbed.captures.recordings.numbers import DATATYPE_HELP, Datatype
from testbed.captures.recordings.samples import Piece, Samples
from testbed.captures.schema import Array

MAX_CHANNELS = 4096
MAX_SEGMENTS = 100_000
# Up to this many, over all channels, `Recording.samples` is an array in memory.
LOADED_SAMPLES = 2**25


@dataclass
class Recording:
    path: Path
    format: str
    stored: Samples = field(repr=False)
    """Reads only what is indexed, at any size."""
    sample_rate_hz: float | None = None
    """None if neither the file nor the caller gave it."""
    center_frequency_hz: float | None = None
    metadata: dict[str, Any] = field(default_factory=dict, repr=False)
    """SigMF's, as written."""
    gaps: list[int] = field(default_factory=list, repr=False)
    """The samples before which some are missing."""
    rate_changes: dict[int, float] = field(default_factory=dict, repr=False)
    """From the first sample at another rate, to that rate in hertz."""
    notes: list[str] = field(default_factory=list)
    """How the file was understood."""
    warnings: list[str] = field(default_factory=list)
    """What is wrong with it."""

    @cached_property
    def samples(self) -> Array | Samples:
        """[channel, sample], complex64, full scale 1.0. A large recording stays on disk."""
        if self.stored.size <= LOADED_SAMPLES:
            return np.asarray(self.stored)
        mapped = self.stored.mapped()
        return self.stored if mapped is None else mapped

    @property
    def datatype(self) -> str:
        return self.stored.pieces[0].numbers.datatype


def changes_of(rates: dict[int, float]) -> dict[int, float]:
    """Those segments' starts and rates that differ in rate from the segment before."""
    return {start: rate for (_, before), (start, rate) in pairwise(rates.items()) if rate != before}


@dataclass
class Reading:
    """One opening of a file: what the caller said of it, and what has been noticed."""

    path: Path
    datatype: Datatype | None = None
    channels: int | None = None
    name: str | None = None
    verify: bool = True
    max_checksum_bytes: float = math.inf
    remedy: str = "Copy or record it again, or read what is there with --no-verify (verify=False)."
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def damage(self, cause: str) -> None:
        if self.verify:
            raise DataError(f"{self.path} {cause}. {self.remedy}")
        self.warnings.append(f"The recording {cause}.")

    def required_datatype(self) -> Datatype:
        if self.datatype is None:
            raise DataError(
                f"{self.path} does not say what datatype its samples have. Give --datatype and --sample-rate "
                f"(in Python, datatype= and sample_rate_hz=). {DATATYPE_HELP}"
            )
        return self.datatype

    def require_whole_samples(self, size: int, sample_bytes: int) -> None:
        if spare := size % sample_bytes:
            self.damage(f"ends {spare} bytes into a sample of {sample_bytes}, so it was cut or has another datatype")

    def recording(self, format: str, pieces: list[Piece], **details: Any) -> Recording:
        samples = Samples(self.path, pieces) if pieces else None
        if samples is None or not samples.size:
            raise DataError(f"{self.path} holds no samples. Record it again.")
        if len(samples) > MAX_CHANNELS:
            raise DataError(f"{self.path} has {len(samples)} channels, above {MAX_CHANNELS}. Save fewer of them.")
        return Recording(self.path, format, samples, notes=self.notes, warnings=self.warnings, **details)
