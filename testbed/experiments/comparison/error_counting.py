"""Counting the errors of several setups at one SNR, on fresh frames, taking turns."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from testbed.captures.request import CodedFrames
from testbed.config.compare import CompareSettings
from testbed.experiments.bench import Bench, with_noise
from testbed.models.statistics import ErrorCount
from testbed.models.transceiver.chain import Decoded, Transceiver
from testbed.radio.waveform.levels import Levels, measure_levels
from testbed.radio.waveform.payload import block_layout, payload_of
from testbed.radio.waveform.receiver import receive
from testbed.radio.waveform.signals import decibels
from testbed.run_files.progress import track

# Fewer would leave nothing to tell the scatter between captures from.
MIN_CAPTURES = 4


@dataclass
class Tally:
    """One setup's errors at one SNR."""

    blocks: ErrorCount = field(default_factory=ErrorCount)
    bits: ErrorCount = field(default_factory=ErrorCount)
    lost_frames: int = 0

    @classmethod
    def restored(cls, stored: dict[str, Any]) -> "Tally":
        return cls(ErrorCount(**stored["blocks"]), ErrorCount(**stored["bits"]), stored["lost_frames"])

    def count(self, request: CodedFrames, decoded: Decoded) -> None:
        """A lost frame counts as all blocks wrong, and half of its bits."""
        sent = payload_of(request).information
        wrong_bits = np.full(sent.shape[:2], sent.shape[2] // 2)
        wrong_bits[decoded.indices] = np.count_nonzero(decoded.bits != sent[decoded.indices], axis=-1)
        self.blocks.add(np.count_nonzero(wrong_bits, axis=1), sent.shape[1])
        self.bits.add(wrong_bits.sum(axis=1), sent[0].size)
        self.lost_frames += request.count - decoded.indices.size

    def is_enough(self, settings: CompareSettings) -> bool:
        if self.blocks.captures < MIN_CAPTURES:
            return False
        if settings.enough_errors:
            return self.blocks.errors >= settings.enough_errors
        low, high = self.blocks.interval()
        return high - low <= 2 * settings.precision * self.blocks.rate


@dataclass(frozen=True)
class Point:
    snr_db: float
    """As measured, over all setups' captures."""
    tallies: dict[str, Tally]


def pooled(levels: list[Levels]) -> Levels:
    return Levels(*np.mean([[each.signal, each.noise, each.distortion] for each in levels], axis=0).tolist())


def frames_per_capture(settings: CompareSettings, blocks_per_frame: int) -> int:
    return min(settings.frames_per_capture, math.ceil(settings.blocks / blocks_per_frame / MIN_CAPTURES))


def measure_point(bench: Bench, transceivers: dict[str, Transceiver], link: Levels, snr_db: float) -> Point:
    config, settings = bench.config, bench.config.compare
    layout = block_layout(config.code, config.autoencoder.bits_per_symbol)
    blocks_per_frame = layout.blocks_per_frame(config.frame)
    frames = frames_per_capture(settings, blocks_per_frame)
    added_noise = link.noise_to_reach(snr_db) if settings.sweep == "noise" else 0.0
    backoff_db = max(0.0, link.snr_db - snr_db) if settings.sweep == "gain" else 0.0
    tallies, signal, noise = {name: Tally() for name in transceivers}, 0.0, 0.0

    for turn in track(range(math.ceil(settings.blocks / (frames * blocks_per_frame))), f"Errors at {snr_db:.2f} dB"):
        # Setups that send the same signal share a capture. All share payloads and added noise, so
        # differences are paired.
        senders: dict[str, list[str]] = {}
        for name, each in transceivers.items():
            if not tallies[name].is_enough(settings):
                senders.setdefault(each.modulator.sha256, []).append(name)
        if not senders:
            break
        key = ("evaluation", f"{snr_db:.3f}", turn)
        keep, jobs, orders = turn == 0 or config.output.keep_captures == "all", [], []
        for names in list(senders.values())[:: -1 if turn % 2 else 1]:
            sender = transceivers[names[0]]
            request = bench.frames(sender.modulator, frames, bench.seed(*key), gain_backoff_db=backoff_db)
            jobs.append((request, names))
            orders.append((request, f"evaluation/{snr_db:.3f}dB-{turn:05d}-{names[0]}" if keep else None))
        for (request, names), capture in zip(jobs, bench.measure_each(orders), strict=True):
            samples = capture.samples[:1]
            if levels := measure_levels(samples, request):
                signal, noise = signal + levels.signal, noise + levels.noise + added_noise
            samples = with_noise(samples, added_noise, bench.seed("added noise", *key))
            reception = receive(samples, request)
            for name in names:
                tallies[name].count(request, transceivers[name].decode(reception, request, config.autoencoder))
    return Point(decibels(signal / noise) if noise else snr_db, tallies)
