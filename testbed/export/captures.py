"""Captures for those who cannot rebuild from a request what was sent."""

import io
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from testbed.captures.capture import Capture, Readback
from testbed.captures.files import write_whole
from testbed.captures.request import CodedFrames, RawWaveform, Request, Sounding, UplinkFrame
from testbed.captures.schema import Array
from testbed.captures.storage import read_capture, write_capture
from testbed.radio.waveform.detection import baseband
from testbed.radio.waveform.framing import frame_pilots, is_sounding_pilot, payload_span, sounding_symbols, waveform_of
from testbed.radio.waveform.numerology import TRAINING_SYMBOLS, numerology
from testbed.radio.waveform.payload import block_layout, payload_of
from testbed.radio.waveform.synchronisation import locate
from testbed.radio.waveform.uplink_symbols import uplink_payload
from testbed.run_files.redaction import Redactor


def _framing(request: Request, senders: Iterable[dict[str, Any]]) -> CodedFrames | Sounding | UplinkFrame | None:
    """Format version 1 stored a user's waveform raw, behind the preamble and header of the frames it stands for."""
    if not isinstance(request, RawWaveform):
        return request
    header = slice(payload_span(request.frame).start)
    shared = {key: getattr(request, key) for key in ("seed", "frame", "gain_backoff_db")}
    for sender in senders:
        with suppress(ValueError):
            coded = CodedFrames(count=request.samples.shape[1] // request.frame.length, **shared, **sender)
            if np.array_equal(waveform_of(coded)[:, header], request.samples[:, header]):
                return coded
    return None


def _sent_arrays(request: Request, framing: CodedFrames | Sounding | UplinkFrame | None) -> dict[str, Array]:
    """The data set's README describes each."""
    arrays, plan = {"waveform": waveform_of(request)}, numerology(request.frame)
    if not isinstance(request, RawWaveform):
        factor, drive_db = request.frame.oversampling, request.drive_db if isinstance(request, CodedFrames) else 0.0
        arrays |= {
            "symbol_starts": plan.windows[TRAINING_SYMBOLS:] * factor,
            "amplitude": np.array(plan.amplitude * factor**0.5 * 10 ** (drive_db / 20)),
        }
    if isinstance(request, Sounding):
        grid = np.pad(sounding_symbols(request), [(request.first_user, 0), (0, 0), (0, 0)])
        arrays |= {"grid": grid, "is_pilot": is_sounding_pilot(request)}
    if isinstance(request, UplinkFrame):
        bits, grid = uplink_payload(request)
        is_pilot = np.arange(grid.shape[1]) < request.pilot_symbols
        arrays |= {"grid": plan.spread(grid), "is_pilot": is_pilot, "bits": bits.astype(np.uint8)}
    if isinstance(request, CodedFrames):
        numbers, shape = np.broadcast_to(plan.used, plan.is_pilot.shape), (request.frame.payload_symbols, -1)
        symbols = slice(None) if request.frame.pilots == "scattered" else 0
        arrays |= {
            "pilots": frame_pilots(request),
            "data_subcarriers": numbers[~plan.is_pilot].reshape(shape)[symbols],
            "pilot_subcarriers": numbers[plan.is_pilot].reshape(shape)[symbols],
        }
    if isinstance(framing, CodedFrames):
        payload, layout = payload_of(framing), block_layout(framing.code, framing.bits_per_symbol)
        codewords = layout.checks.encode(payload.information.reshape(-1, layout.checks.k))
        arrays |= {
            "bits": payload.information.astype(np.uint8),
            "codewords": codewords.reshape(len(payload.information), -1, layout.checks.n).astype(np.uint8),
            "interleaver": np.argsort(layout.bit_of_slot)[: layout.checks.n],
            "labels": payload.labels,
        }
        if framing.mapper_is_table:
            arrays |= {"symbols": payload.symbols, "constellation": framing.constellation}
    return arrays


def _annotations(capture: Capture, request: CodedFrames | Sounding | UplinkFrame | None) -> list[dict[str, Any]]:
    """Where the receiver finds each frame. Recording starts anywhere in the period that the transmitter repeats."""
    if request is None or (located := locate(baseband(capture.samples, request.frame), request)) is None:
        return []
    factor = request.frame.oversampling
    return [
        {
            "core:sample_start": (first := max(0, round(start * factor))),
            "core:sample_count": min(request.frame.radio_length, capture.integers.shape[1] - first),
            "core:label": "frame",
            "testbed:frame_index": index,
            "testbed:cfo_hz": round(located.timing.offset * capture.settings.sample_rate_hz / factor, 2),
        }
        for start, index in zip(
            located.timing.starts[located.found].tolist(), located.indices[located.found].tolist(), strict=True
        )
    ]


def _device(readback: dict[str, Any]) -> str:
    """Of one front end, or of several that act as one."""
    if readback.get("devices"):
        return "; ".join(dict.fromkeys(map(_device, readback["devices"])))
    return ", ".join(str(readback[key]) for key in ("backend", "model", "firmware", "driver") if readback.get(key))


def export_capture(
    source: Path, target: Path, fields: dict[str, Any], senders: list[dict[str, Any]], redactor: Redactor
) -> dict[str, Any]:
    """Write the capture, with what was sent beside it. Returns its row of the index.

    `senders` are the `constellation` and `code` of each setup of its run.
    """
    capture = read_capture(source)
    framing = _framing(capture.request, senders)
    settings = Readback.model_validate(redactor.value(capture.settings.model_dump(mode="json")))
    devices = {"transmitter": "; ".join(map(_device, settings.transmitters)), "receiver": _device(settings.receiver)}
    sent, annotations = target.with_suffix(".sent.npz"), _annotations(capture, framing)
    fields = fields | {
        "core:hw": f"Transmitter: {devices['transmitter'] or 'off'}. Receiver: {devices['receiver']}.",
        "testbed:sent": sent.name,
    }
    write_capture(replace(capture, settings=settings), target, fields, annotations)
    np.savez(file := io.BytesIO(), allow_pickle=False, **_sent_arrays(capture.request, framing))
    write_whole(sent, file.getbuffer())
    return {
        "kind": capture.request.kind,
        "time_utc": settings.time_utc,
        "sample_rate_hz": settings.sample_rate_hz,
        "center_frequency_hz": settings.center_frequency_hz,
        "channels": capture.integers.shape[0],
        "samples": capture.integers.shape[1],
        "converter_bits": settings.converter_bits,
        "frames_sent": framing and framing.count,
        "frames_found": framing and len(annotations),
        **devices,
    }
