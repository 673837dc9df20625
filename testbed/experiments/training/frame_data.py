"""Where trainers' data comes from, live or stored, and how a capture becomes their arrays."""

from pathlib import Path
from typing import Protocol

import numpy as np

from testbed.captures.capture import Capture
from testbed.captures.errors import DataError, RadioError
from testbed.captures.request import CodedFrames
from testbed.captures.storage import find_captures, read_capture, read_request
from testbed.config.loading import load_config
from testbed.config.schema import Config
from testbed.experiments.bench import Bench, with_noise
from testbed.models.channels.settings import MAX_CAPTURES
from testbed.models.trainer import Blocks, Proposal, SamplePairs
from testbed.radio.waveform.detection import without_dc
from testbed.radio.waveform.framing import waveform_of
from testbed.radio.waveform.payload import block_layout, payload_of
from testbed.radio.waveform.receiver import Reception, receive
from testbed.radio.waveform.synchronisation import locate
from testbed.radio.waveform.time_domain import aligned_samples

NO_FRAMES = "No frames were found in the capture. Run `testbed check` to see what is wrong with the link."
_HELD_OUT_SHARE = 0.2


class Source(Protocol):
    airtimes_s: dict[str, float]
    """Of each capture used, by name."""

    def announce(self, proposal: Proposal, stage: str, step: int) -> None:
        """This will be fetched soon."""

    def fetch(self, proposal: Proposal, stage: str, step: int) -> Capture | None:
        """A capture to learn from, or None if this source cannot give what is proposed."""

    def held_out(self, proposal: Proposal, stage: str, count: int) -> list[Capture]:
        """Captures that `fetch` never gives."""


class LiveSource:
    def __init__(self, bench: Bench, setup: str) -> None:
        self._bench, self._setup = bench, setup
        self.airtimes_s: dict[str, float] = {}
        self._announced: dict[tuple[str, int], tuple[CodedFrames, str]] = {}

    def _order(self, proposal: Proposal, stage: str, step: int) -> tuple[CodedFrames, str]:
        # The seed leaves the setup out, so that on the simulator all setups meet the same noise.
        seed = self._bench.seed("training", stage, step)
        request = self._bench.frames(
            proposal.constellation, proposal.frames, seed, exploration_std=proposal.exploration_std
        )
        return request, f"{self._setup}/{stage}-{step:05d}"

    def announce(self, proposal: Proposal, stage: str, step: int) -> None:
        self._announced[stage, step] = order = self._order(proposal, stage, step)
        self._bench.prefetch(*order)

    def fetch(self, proposal: Proposal, stage: str, step: int) -> Capture:
        announced = self._announced.pop((stage, step), None)
        request, name = announced or self._order(proposal, stage, step)
        capture = self._bench.measure(request, name)
        self.airtimes_s[name] = capture.airtime_s
        return capture

    def held_out(self, proposal: Proposal, stage: str, count: int) -> list[Capture]:
        orders = [self._order(proposal, f"held-out-{stage}", index) for index in range(count)]
        captures = list(self._bench.measure_each(orders))
        self.airtimes_s |= {name: capture.airtime_s for (_, name), capture in zip(orders, captures, strict=True)}
        return captures


def stored_frames(folder: Path) -> dict[Path, CodedFrames]:
    # A later `compare` would send the same payloads as a run's evaluation captures, so nothing trains on those.
    requests = {
        path: read_request(path)
        for path in find_captures(folder)
        if path.parent.parts[-2:] != ("captures", "evaluation")
    }
    frames = {path: request for path, request in requests.items() if isinstance(request, CodedFrames)}
    if len(frames) < 2:
        raise DataError(
            f"{folder} holds {len(frames)} captures of coded frames. Two are needed, so that one can be held out; "
            "record more with `testbed capture`."
        )
    if len({(each.frame, each.code, each.bits_per_symbol) for each in frames.values()}) > 1:
        raise DataError(
            f"The captures in {folder} differ in frame format, code or bits a symbol. Give a folder of one kind."
        )
    return frames


def holds_frames(capture: Capture) -> bool:
    return locate(without_dc(capture.samples[:1]), frames_request(capture)) is not None


def adopt_stored_format(config: Config, folder: Path) -> Config:
    """Stored captures decide the frame, the code and the constellation's size."""
    frames = stored_frames(folder)
    if not any(holds_frames(read_capture(path)) for path in frames):
        raise DataError(f"No frames were found in any capture in {folder}. Run `testbed check`, and record them again.")
    first, usable = next(iter(frames.values())), len(frames) - held_out_count(len(frames))
    stored = {f"{section}.{key}": value for section in ("frame", "code") for key, value in getattr(first, section)}
    stored["autoencoder.bits_per_symbol"] = first.bits_per_symbol
    for key, value in config.given.items():
        if stored.get(key, value) != value:
            raise DataError(
                f"{key} = {value!r}, but the captures in {folder} were sent with {stored[key]!r}. Remove the setting."
            )
    counts = {
        "channel_model.captures": min(usable, MAX_CAPTURES),
        "training.tuning_captures": max(usable, config.training.tuning_captures),
    }
    return load_config(counts | stored, config.given)


def held_out_count(captures: int) -> int:
    return max(1, round(captures * _HELD_OUT_SHARE))


class StoredSource:
    """Opens no radio. The last fifth of the captures is held out."""

    def __init__(self, bench: Bench, folder: Path) -> None:
        self._bench, self._requests = bench, stored_frames(folder)
        self._paths, self.airtimes_s = list(self._requests), dict[str, float]()
        self._split = len(self._paths) - held_out_count(len(self._paths))

    def announce(self, proposal: Proposal, stage: str, step: int) -> None:
        """Files need no notice."""

    def _fitting(self, paths: list[Path], proposal: Proposal) -> list[Path]:
        def fits(request: CodedFrames) -> bool:
            same_points = np.allclose(request.constellation, proposal.constellation, atol=1e-4)
            return proposal.time_domain or (same_points and request.exploration_std == proposal.exploration_std)

        return [path for path in paths if fits(self._requests[path])]

    def _open(self, path: Path, proposal: Proposal) -> Capture:
        capture = read_capture(path)
        # Other trainers pass over a lost capture, but a channel model's data set has no room for one.
        if proposal.time_domain and not holds_frames(capture):
            raise DataError(f"No frames were found in {path}. Move that capture out of the folder.")
        self._bench.note(capture)
        self.airtimes_s[str(path)] = capture.airtime_s
        return capture

    def fetch(self, proposal: Proposal, stage: str, step: int) -> Capture | None:
        paths = self._fitting(self._paths[: self._split], proposal)
        return self._open(paths[step % len(paths)], proposal) if paths else None

    def held_out(self, proposal: Proposal, stage: str, count: int) -> list[Capture]:
        return [self._open(path, proposal) for path in self._fitting(self._paths[self._split :], proposal)[:count]]


def open_source(bench: Bench, setup: str) -> Source:
    return StoredSource(bench, bench.inputs.captures) if bench.inputs.captures else LiveSource(bench, setup)


def frames_request(capture: Capture) -> CodedFrames:
    assert isinstance(capture.request, CodedFrames)
    return capture.request


def require_frames(capture: Capture) -> Reception:
    if (reception := receive(capture.samples, frames_request(capture))) is None:
        raise RadioError(NO_FRAMES)
    return reception


def blocks_of(capture: Capture, snr_db: float, seed: int) -> tuple[Blocks, float] | None:
    """The codewords at `snr_db`, or at the link's own SNR if that is lower, and that SNR. None if all are lost."""
    request = frames_request(capture)
    if (reception := receive(capture.samples, request)) is None:
        return None
    reached_db = min(snr_db, reception.levels.snr_db)
    if added := reception.levels.noise_to_reach(snr_db):
        reception = receive(with_noise(capture.samples[:1], added, seed), request)
        if reception is None:
            return None
    payload, split = payload_of(request), block_layout(request.code, request.bits_per_symbol).split
    sent = payload.labels[reception.indices], payload.symbols[reception.indices]
    return Blocks(
        request.constellation, *(split(values) for values in (*sent, reception.symbols, reception.noise))
    ), reached_db


def pairs_of(capture: Capture) -> SamplePairs:
    request, reception = frames_request(capture), require_frames(capture)
    sent = waveform_of(request).reshape(request.count, -1)[reception.indices]
    return SamplePairs(sent, aligned_samples(capture.samples, reception))
