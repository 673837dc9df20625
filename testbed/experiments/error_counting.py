"""Counting the errors of several setups at one SNR, on fresh frames, taking turns."""

import math
from dataclasses import dataclass, field

import numpy as np

from testbed.captures.request import CodedFrames
from testbed.experiments.bench import Bench, with_noise
from testbed.models.decoding.frames import Decoded, Transceiver, decode_frames
from testbed.progress import track
from testbed.radio.waveform.payload import block_layout, payload_of
from testbed.radio.waveform.receiver import Levels, receive
from testbed.radio.waveform.signals import decibels

# Fewer would leave nothing to tell the scatter between captures from.
_MIN_CAPTURES = 4


@dataclass
class Tally:
    """One setup's errors at one SNR. The lists are [capture][frame]."""

    block_errors: list[list[int]] = field(default_factory=list)
    bit_errors: list[list[int]] = field(default_factory=list)
    lost_frames: int = 0


@dataclass(frozen=True)
class Point:
    snr_db: float
    """As measured, over all setups' captures."""
    tallies: dict[str, Tally]


def count_errors(tally: Tally, request: CodedFrames, decoded: Decoded) -> int:
    """Returns the number of blocks sent. A lost frame counts as all blocks wrong, and half of its bits."""
    sent = payload_of(request).information
    wrong_bits = np.full(sent.shape[:2], sent.shape[2] // 2)
    wrong_bits[decoded.indices] = np.count_nonzero(decoded.bits != sent[decoded.indices], axis=-1)
    tally.block_errors.append(np.count_nonzero(wrong_bits, axis=1).tolist())
    tally.bit_errors.append(wrong_bits.sum(axis=1).tolist())
    tally.lost_frames += request.count - decoded.indices.size
    return wrong_bits.size


def pooled(levels: list[Levels]) -> Levels:
    return Levels(*np.mean([[each.signal, each.noise, each.distortion] for each in levels], axis=0).tolist())


def measure_point(bench: Bench, transceivers: dict[str, Transceiver], link: Levels, snr_db: float) -> Point:
    config, settings = bench.config, bench.config.compare
    layout = block_layout(config.code, config.autoencoder.bits_per_symbol)
    blocks_per_frame = layout.blocks_per_frame(config.frame)
    frames = min(settings.frames_per_capture, math.ceil(settings.blocks / blocks_per_frame / _MIN_CAPTURES))
    added_noise = link.noise_to_reach(snr_db) if settings.sweep == "noise" else 0.0
    backoff_db = max(0.0, link.snr_db - snr_db) if settings.sweep == "gain" else 0.0
    tallies, levels = {name: Tally() for name in transceivers}, []

    for turn in track(range(math.ceil(settings.blocks / (frames * blocks_per_frame))), f"Errors at {snr_db:.2f} dB"):
        # Setups that send the same points share a capture. All share payloads and added noise, so
        # differences are paired.
        senders: dict[bytes, list[str]] = {}
        for name, tally in tallies.items():
            if turn < _MIN_CAPTURES or np.sum(tally.block_errors) < settings.enough_errors:
                senders.setdefault(transceivers[name].constellation.tobytes(), []).append(name)
        if not senders:
            break
        key = ("evaluation", f"{snr_db:.3f}", turn)
        turns = list(senders.values())[:: -1 if turn % 2 else 1]
        keep = turn == 0 or config.output.keep_captures == "all"
        orders = [
            (
                bench.frames(
                    transceivers[names[0]].constellation, frames, bench.seed(*key), gain_backoff_db=backoff_db
                ),
                f"evaluation/{snr_db:.3f}dB-{turn:05d}-{names[0]}" if keep else None,
            )
            for names in turns
        ]
        for names, (request, _), capture in zip(turns, orders, bench.measure_each(orders), strict=True):
            samples = capture.samples[:1]
            if reception := receive(samples, request):
                levels.append(reception.levels)
            if added_noise:
                reception = receive(with_noise(samples, added_noise, bench.seed("added noise", *key)), request)
            for name in names:
                decoded = decode_frames(reception, layout, transceivers[name], config.autoencoder)
                count_errors(tallies[name], request, decoded)
    if not levels:
        return Point(snr_db, tallies)
    measured = pooled(levels)
    return Point(decibels(measured.signal / (measured.noise + added_noise)), tallies)
