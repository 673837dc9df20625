"""Stored captures of coded frames: which there are, their format, and which of them are held out."""

import re
from pathlib import Path

from testbed.captures.errors import DataError
from testbed.captures.request import CodedFrames
from testbed.captures.storage import find_captures, read_capture, read_request
from testbed.config.loading import load_config
from testbed.config.schema import Config
from testbed.experiments.frames import found_in
from testbed.models.channels.settings import MAX_CAPTURES

_HELD_OUT_SHARE = 0.2


def held_out_count(captures: int) -> int:
    return max(1, round(captures * _HELD_OUT_SHARE))


def stored_frames(folder: Path, least: int = 2) -> dict[Path, CodedFrames]:
    # A later `compare` would send the same payloads as a run's evaluation captures, so nothing trains on those.
    requests = {
        path: read_request(path)
        for path in find_captures(folder)
        if path.parent.parts[-2:] != ("captures", "evaluation")
    }
    frames = {path: request for path, request in requests.items() if isinstance(request, CodedFrames)}
    if len(frames) < least:
        reason = "Two are needed, so that one can be held out; record" if least > 1 else "Record"
        raise DataError(f"{folder} holds {len(frames)} captures of coded frames. {reason} more with `testbed capture`.")
    if len({(each.frame, each.code, each.bits_per_symbol) for each in frames.values()}) > 1:
        raise DataError(
            f"The captures in {folder} differ in frame format, code or bits a symbol. Give a folder of one kind."
        )
    return frames


def adopt_stored_format(config: Config, folder: Path) -> Config:
    """Stored captures decide the frame, the code and the constellation's size."""
    frames = stored_frames(folder)
    if not any(found_in(read_capture(path)) for path in frames):
        raise DataError(f"No frames were found in any capture in {folder}. Run `testbed check`, and record them again.")
    first, usable = next(iter(frames.values())), len(frames) - held_out_count(len(frames))
    stored = {f"{section}.{key}": value for section in ("frame", "code") for key, value in getattr(first, section)}
    stored["autoencoder.bits_per_symbol"] = first.bits_per_symbol
    for key, value in config.given.items():
        if stored.get(key, value) != value:
            raise DataError(
                f"{key} = {value!r}, but the captures in {folder} were sent with {stored[key]!r}. Remove the setting."
            )
    counts = dict.fromkeys(("channel_model.captures", "training.tuning_captures"), min(usable, MAX_CAPTURES))
    return load_config(counts | stored, config.given)


def splits_of(paths: list[Path], experiment: str | None) -> list[str]:
    """For the captures of one run, in name order: what the run did with each, or what `train --captures` would."""
    if experiment in ("capture", None):
        # The turns of one sounding stay together.
        takes = [re.sub(r"-user\d+$", "", str(path.with_suffix(""))) for path in paths]
        distinct = list(dict.fromkeys(takes))
        held_out = set(distinct[-held_out_count(len(distinct)) :] if len(distinct) > 1 else [])
        return ["test" if take in held_out else "train" for take in takes]
    # Nothing is ever tuned on the captures that a run holds out: they only score it.
    return [
        "test" if path.parent.name in ("evaluation", "soundings") or path.name.startswith("held-out-") else "train"
        for path in paths
    ]
