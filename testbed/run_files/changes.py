"""Which settings make a run the experiment that it is, and how they have changed."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from testbed.captures.errors import ConfigError
from testbed.config.loading import flatten
from testbed.run_files.fingerprints import CONSTELLATION_FILES, with_paths

# A resumed run may sit on another machine.
_FREE_TO_CHANGE = ("link.", "workers", "training.device", "training.cuda_graphs", "output.checkpoint_s", "monitor.")
_FREE_IN_A_CAMPAIGN = ("campaign.scheduler", "campaign.notes", "campaign.patience_s")


class ChangedExperiment(ConfigError):
    """An input or a station is not what the run began with. This stops a campaign, where other errors fail a point."""


def differences(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return [
        f"{key} was {then.get(key)!r:.200}, and is now {now.get(key)!r:.200}"
        for key in {**then, **now}
        if then.get(key) != now.get(key)
    ]


def _what_counts_of(key: str, path: Path) -> str:
    """A file's content is for its fingerprint to tell. A constellation's file also names its setup."""
    return path.stem if key == CONSTELLATION_FILES else "a file"


def decisive_settings(experiment: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Those that decide the result, by dotted key."""
    free = _FREE_TO_CHANGE + (_FREE_IN_A_CAMPAIGN if experiment == "campaign" else ("campaign.",))
    flat = flatten(with_paths(settings, _what_counts_of))
    return {key: value for key, value in flat.items() if not key.startswith(free)}


def sha256_of(value: Any) -> str:
    """Of a JSON value, whatever the order of its keys, and with 10.0 the same as 10."""

    def number(text: str) -> float:
        return int(float(text)) if float(text).is_integer() else float(text)

    plain = json.loads(json.dumps(value), parse_float=number)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()
