"""Finding each setup's best drive within `compare.aclr_db`, by measurement and from below."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from testbed.captures.errors import RadioError
from testbed.captures.request import LEAST_BACKOFF_DB, MOST_BACKOFF_DB
from testbed.config.schema import Config
from testbed.experiments.bench import Bench, PlannedRequest
from testbed.experiments.frames import all_found_in, qam_frames
from testbed.models.amplifier.drive_search import (
    PROBE_FRAMES,
    SHAPED,
    DriveSearch,
    EmissionLimit,
    Probe,
    needed_bmi,
    stride_for,
)
from testbed.models.decoding.idd import bitwise_information
from testbed.models.threshold import threshold_snr_db
from testbed.models.transceiver.chain import Transceiver, exact_transceiver
from testbed.radio.waveform.constellation import qam
from testbed.radio.waveform.demodulation import FoundFrames
from testbed.radio.waveform.emissions import Emissions, emissions_of
from testbed.radio.waveform.framing import waveform_of
from testbed.radio.waveform.payload import payload_of
from testbed.radio.waveform.receiver import equalise
from testbed.run_files.progress import say

CONFIRMING_CAPTURES = 4
TYPICAL_PROBES, _TYPICAL_CONFIRMATIONS = 20, 4

# Short probes come near the limit. Long ones confirm a drive, with room for the chance in later payloads.
_NEAR_DB, _CONFIRMED_DB = (0.3, 1.0), (0.1, 0.3)
# The link itself is measured with plain frames this far below their best drive.
_PLAIN_ROOM_DB = 0.5
_BITS_PER_DB = 0.28


def within_limit(bench: Bench) -> Bench:
    """The bench with which the link is checked and measured: under a limit, its plain frames keep to that."""
    if not (limit := bench.limit):
        return bench
    found = _search(bench, limit, "plain frames", exact_transceiver(qam(bench.config.design.bits)), confirms=False)
    if not found["is_confirmed"]:
        raise RadioError(
            f"An ACLR of {limit.aclr_db:g} dB cannot be confirmed on this link: plain frames showed "
            f"{max(row['aclr_db'] for row in found['probes']):.1f} dB at best. "
            + (
                "The noise hides their leakage. Use a cable with an attenuator, or lower compare.aclr_db."
                if found["is_limited_by_noise"]
                else "Lower radio.tx.gain_db if the amplifier still compresses, or else compare.aclr_db."
            )
        )
    backoff_db = max(limit.frame.backoff_db - found["drive_db"] + _PLAIN_ROOM_DB, limit.frame.backoff_db)
    return bench.at_backoff(float(np.clip(backoff_db, LEAST_BACKOFF_DB, MOST_BACKOFF_DB)))


def at_best_drive(bench: Bench, name: str, transceiver: Transceiver) -> tuple[Transceiver, dict[str, Any]]:
    """And what the results say of that. Without a limit, every setup stays at `frame.backoff_db`."""
    if not (limit := bench.limit):
        return transceiver, {}
    found = _search(bench, limit, name, transceiver, confirms=True)
    backoff_db = limit.frame.backoff_db - found["drive_db"]
    verdict = f"bounded by the {found['bound']}" if found["is_confirmed"] else "and breaks the limit"
    say(f"{name} sends at {backoff_db:.2f} dB of back-off, {verdict}")
    rows = [
        {"backoff_db": limit.frame.backoff_db - row["drive_db"], "is_within_limit": row["room_db"] >= 0}
        | {key: row[key] for key in ("aclr_db", "margin_db")}
        for row in sorted(found["probes"], key=lambda row: row["drive_db"])
    ]
    summary = {"backoff_db": backoff_db, "drive_bounded_by": found["bound"], "drive_probes": rows}
    return replace(transceiver, modulator=transceiver.modulator.at_drive(found["drive_db"])), summary


def planned_searches(config: Config, count: int) -> Iterator[PlannedRequest]:
    if config.compare.aclr_db is not None:
        probes, confirming = count * TYPICAL_PROBES, count * _TYPICAL_CONFIRMATIONS * CONFIRMING_CAPTURES
        yield PlannedRequest(qam_frames(config, PROBE_FRAMES), probes, dropped=probes)
        yield PlannedRequest(qam_frames(config, config.compare.frames_per_capture), confirming, dropped=confirming)


def _search(bench: Bench, limit: EmissionLimit, name: str, transceiver: Transceiver, confirms: bool) -> dict[str, Any]:
    # Only training gives a transmitter a drive of its own.
    modulator = transceiver.modulator
    known_db = modulator.drive_db or -np.inf

    def probed(search: DriveSearch, purpose: str, frames: int, captures: int) -> DriveSearch:
        while (drive_db := search.next_drive_db()) is not None:
            # All drives and setups get the same payloads, so that their differences are not chance.
            seeds = [bench.seed(purpose, index) for index in range(captures)]
            requests = [bench.frames(modulator.at_drive(drive_db), frames, seed) for seed in seeds]
            found = all_found_in(list(bench.measure_each((each, None) for each in requests)))
            emissions = Emissions.pooled([each for each in map(emissions_of, found) if each])
            margin_db = _margin_db(bench, transceiver, found[0]) if confirms and purpose == "drive" else None
            search.probes.append(Probe.of(limit, drive_db, emissions, waveform_of(requests[0]), margin_db))
        return search

    def measure() -> dict[str, Any]:
        stride = stride_for(modulator.shaper)
        near = last = DriveSearch(limit, limit.first_drive_db, _NEAR_DB, stride=stride, known_db=known_db)
        probed(near, "drive", PROBE_FRAMES, 1)
        start = near.best or near.cleanest
        # Short probes may fail for their own uncertainty alone.
        may_pass = start.aclr_db > limit.aclr_db or start.is_limited_by_noise
        if confirms if near.best else may_pass:
            ceiling_db = np.inf if near.best and near.bound == "emissions" else start.drive_db
            confirming = DriveSearch(
                limit, start.drive_db, _CONFIRMED_DB, ceiling_db, stride=SHAPED, earlier=near.probes
            )
            last = probed(confirming, "signal", bench.config.compare.frames_per_capture, CONFIRMING_CAPTURES)
        chosen = last.best or near.cleanest
        return {
            "drive_db": chosen.drive_db,
            "is_confirmed": last.best is not None,
            "is_limited_by_noise": chosen.is_limited_by_noise,
            "bound": near.bound,
            "probes": list(map(asdict, near.probes)),
        }

    return dict(bench.folder.once(f"drive of {name}", measure))


def _margin_db(bench: Bench, transceiver: Transceiver, found: FoundFrames) -> float | None:
    """From the noise at which the BMI falls to what the code needs, by the secant method. None if it never has that."""
    design, link_db = bench.config.design, (found.recorded or found.levels).snr_db
    labels, needed = payload_of(found.request).labels[found.indices], needed_bmi(design.bits, design.code)

    def surplus(snr_db: float) -> float:
        grid = equalise(found.at_snr(snr_db, bench.seed("drive", "noise"))).grid
        return bitwise_information(transceiver.receiver, grid, labels, design.placement) - needed

    snr_db, slope = min(threshold_snr_db(design.bits, design.code) + 1, link_db), _BITS_PER_DB
    bits = surplus(snr_db)
    for _ in range(8):
        if abs(step := float(np.clip(-bits / slope, -6, 6))) < 0.3:
            return link_db - snr_db - step
        if snr_db + step > link_db:
            break
        earlier, snr_db = bits, snr_db + step
        bits = surplus(snr_db)
        slope = max((bits - earlier) / step, 0.01)
    return None
