"""Captures for those who cannot rebuild from a request what was sent."""

import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from testbed.captures.capture import Capture, Readback
from testbed.captures.files import write_whole
from testbed.captures.request import CodedFrames, RawWaveform, Request
from testbed.captures.schema import Array
from testbed.captures.storage import read_capture, write_capture
from testbed.experiments.frame_data import held_out_count
from testbed.export.redaction import Redactor
from testbed.radio.waveform.detection import without_dc
from testbed.radio.waveform.framing import frame_pilots, is_sounding_pilot, sounding_symbols, waveform_of
from testbed.radio.waveform.numerology import TRAINING_SYMBOLS, numerology
from testbed.radio.waveform.payload import block_layout, payload_of
from testbed.radio.waveform.synchronisation import locate


def splits_of(paths: list[Path], experiment: str | None) -> list[str]:
    """For the captures of one run, in name order: what the run did with each, or what `train --captures` would."""
    if experiment in ("capture", None):
        held_out = held_out_count(len(paths)) if len(paths) > 1 else 0
        return ["train"] * (len(paths) - held_out) + ["test"] * held_out
    # Nothing is ever tuned on the captures that a run holds out: they only score it.
    return [
        "test" if path.parent.name in ("evaluation", "soundings") or path.name.startswith("held-out-") else "train"
        for path in paths
    ]


def sent_arrays(request: Request) -> dict[str, Array]:
    """The data set's README describes each."""
    arrays = {"waveform": waveform_of(request)}
    if isinstance(request, RawWaveform):
        return arrays
    plan = numerology(request.frame)
    arrays["symbol_starts"] = plan.windows[TRAINING_SYMBOLS:]
    arrays["amplitude"] = np.array(plan.amplitude)
    if not isinstance(request, CodedFrames):
        return arrays | {"grid": sounding_symbols(request), "is_pilot": is_sounding_pilot(request)}
    payload, layout = payload_of(request), block_layout(request.code, request.bits_per_symbol)
    codewords = layout.checks.encode(payload.information.reshape(-1, layout.checks.k))
    return arrays | {
        "bits": payload.information.astype(np.uint8),
        "codewords": codewords.reshape(request.count, -1, layout.checks.n).astype(np.uint8),
        "interleaver": np.argsort(layout.bit_of_slot)[: layout.checks.n],
        "labels": payload.labels,
        "symbols": payload.symbols,
        "constellation": request.constellation,
        "pilots": frame_pilots(request),
        "data_subcarriers": plan.used[plan.data],
        "pilot_subcarriers": plan.used[plan.pilots],
    }


def _annotations(capture: Capture) -> list[dict[str, Any]]:
    """Where the receiver finds each frame. Recording starts anywhere in the period that the transmitter repeats."""
    request = capture.request
    if isinstance(request, RawWaveform) or (located := locate(without_dc(capture.samples), request)) is None:
        return []
    return [
        {
            "core:sample_start": (first := max(0, round(start))),
            "core:sample_count": min(request.frame.length, capture.integers.shape[1] - first),
            "core:label": "frame",
            "testbed:frame_index": index,
            "testbed:cfo_hz": round(located.timing.offset * capture.settings.sample_rate_hz, 2),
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


def export_capture(source: Path, target: Path, fields: dict[str, Any], redactor: Redactor) -> dict[str, Any]:
    """Write the capture, with what was sent beside it. Returns its row of the index."""
    capture = read_capture(source)
    settings = Readback.model_validate(redactor.value(capture.settings.model_dump(mode="json")))
    devices = {"transmitter": "; ".join(map(_device, settings.transmitters)), "receiver": _device(settings.receiver)}
    sent, annotations = target.with_suffix(".sent.npz"), _annotations(capture)
    fields = fields | {
        "core:hw": f"Transmitter: {devices['transmitter'] or 'off'}. Receiver: {devices['receiver']}.",
        "testbed:sent": sent.name,
    }
    write_capture(replace(capture, settings=settings), target, fields, annotations)
    np.savez(file := io.BytesIO(), allow_pickle=False, **sent_arrays(capture.request))
    write_whole(sent, file.getbuffer())
    return {
        "kind": capture.request.kind,
        "time_utc": settings.time_utc,
        "sample_rate_hz": settings.sample_rate_hz,
        "center_frequency_hz": settings.center_frequency_hz,
        "channels": capture.integers.shape[0],
        "samples": capture.integers.shape[1],
        "converter_bits": settings.converter_bits,
        "frames_sent": getattr(capture.request, "count", None),
        "frames_found": None if isinstance(capture.request, RawWaveform) else len(annotations),
        **devices,
    }
