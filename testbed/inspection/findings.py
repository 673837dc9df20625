"""Examining a recording, and putting what was found into words and into a run folder."""

from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from testbed.captures.files import write_csv
from testbed.captures.recordings.recording import Recording
from testbed.captures.recordings.sigmf_layout import entries
from testbed.captures.request import FrameFormat
from testbed.config.schema import Config
from testbed.inspection.survey import Survey, choose_stretches, frames_in, survey
from testbed.radio.waveform.detection import Frame
from testbed.radio.waveform.signals import decibels
from testbed.run_files.folder import RunFolder

Rows = list[tuple[str, str]]

# Hashing takes about 2 s for this.
QUICK_CHECKSUM_BYTES = 2**30
_SHOWN = 16
_VALIDATED_ENTRIES = 200


@dataclass(frozen=True)
class Findings:
    rows: Rows
    results: dict[str, Any]


def _breaches(metadata: dict[str, Any]) -> list[str]:
    from jsonschema import Draft202012Validator
    from sigmf.schema import get_schema

    some = {key: value[:_VALIDATED_ENTRIES] if isinstance(value, list) else value for key, value in metadata.items()}
    errors = islice(Draft202012Validator(get_schema()).iter_errors(some), 3)
    return [f"{'/'.join(map(str, error.path)) or 'top level'}: {error.message[:100]}" for error in errors]


def metadata_rows(metadata: dict[str, Any]) -> Rows:
    """SigMF's plain fields, a digest of its lists, and where it departs from the schema."""
    if "global" not in metadata:
        return []
    segments, annotations = entries(metadata, "captures"), entries(metadata, "annotations")
    fields = metadata["global"] | (segments[0] if segments else {})
    rows = [
        (key[:40], str(value)[:300])
        for key, value in fields.items()
        if not isinstance(value, dict | list) and key not in ("core:sha512", "core:sample_start")
    ][: 2 * _SHOWN]
    if len(segments) > 1:
        rows.append(("Capture segments", str(len(segments))))
    if annotations:
        labels = Counter(
            str(each.get("core:label") or each.get("core:comment") or "unlabelled")[:40] for each in annotations
        )
        rows.append(
            ("Annotations", f"{len(annotations)}: " + ", ".join(f"{n} x {k}" for k, n in labels.most_common(5)))
        )
    with suppress(RecursionError):
        rows += [("Breaks the schema", breach) for breach in _breaches(metadata)]
    return rows


def _levels(found: Survey) -> list[dict[str, float] | None]:
    """None for a silent channel."""
    return [
        {"level_dbfs": 10 * np.log10(power), "peak_dbfs": 20 * np.log10(peak), "dc_dbfs": decibels(abs(dc) ** 2)}
        if varies
        else None
        for power, peak, dc, varies in zip(found.power, found.peak, found.dc, found.varies, strict=True)
    ]


def _level_rows(levels: list[dict[str, float] | None]) -> Rows:
    words = "{level_dbfs:.1f} dBFS; the largest I or Q {peak_dbfs:.1f} dBFS, DC {dc_dbfs:.1f} dBFS"
    rows = [
        (f"Level of channel {index}", words.format(**level) if level else "silent: all examined samples are the same")
        for index, level in enumerate(levels[:_SHOWN])
    ]
    if any(level and level["peak_dbfs"] > 0 for level in levels):
        rows.append(("Note", "Values exceed 1.0, so they are not on a converter's scale, or the datatype is wrong."))
    return rows


def _frame_format(recording: Recording, config: Config) -> FrameFormat:
    """A capture of the testbed knows its own."""
    with suppress(KeyError, TypeError, ValueError):
        return FrameFormat.model_validate(recording.metadata["global"]["testbed:request"]["frame"])
    return config.frame


def _frame_rows(frames: list[Frame], rate_hz: float | None, is_whole: bool) -> Rows:
    def words(offset: float, snr_db: float) -> str:
        turning = f"{offset * rate_hz / 1e3:+.2f} kHz" if rate_hz else f"{offset:+.5f} cycles a sample"
        return f"carrier offset {turning}, SNR {snr_db:.1f} dB"

    rows = [("Frames found", f"{len(frames)}{'' if is_whole else ' in the examined stretches'}")]
    if frames:
        rows.append(("Their median", words(*np.median([(each.cfo_hz, each.snr_db) for each in frames], axis=0))))
    return rows + [(f"At sample {each.start}", words(each.cfo_hz, each.snr_db)) for each in frames[:5]]


def _write_frames(path: Path, frames: list[Frame], rate_hz: float | None) -> None:
    offset, scale = ("cfo_hz", rate_hz) if rate_hz else ("cfo_cycles_per_sample", 1)
    rows = [{"start": at.start, offset: f"{at.cfo_hz * scale:.7g}", "snr_db": f"{at.snr_db:.2f}"} for at in frames]
    write_csv(path, rows)


def inspect(recording: Recording, config: Config, out: Path | None, whole: bool = False) -> Findings:
    samples, rate_hz, is_real = recording.stored, recording.sample_rate_hz, recording.datatype[0] == "r"
    channels, length = samples.shape
    found = survey(samples, choose_stretches(samples, whole))
    levels, is_whole = _levels(found), found.examined == length
    searches = any(levels) and not is_real
    frames = frames_in(samples, found.stretches, _frame_format(recording, config)) if searches else []
    coverage = f"all {length:,} samples"
    if not is_whole:
        count, size = len(found.stretches), len(found.stretches[0])
        coverage = f"{100 * found.examined / length:.2g}% of it, in {count} even stretches of {size:,} samples"

    rows = [
        ("File", str(recording.path)),
        ("Format", f"{recording.format}, {recording.datatype}"),
        ("Samples", f"{length:,} on {channels} channel{'s' * (channels > 1)}"),
        (
            "Sample rate",
            f"{rate_hz:,.10g} Hz" + (" at first" if recording.rate_changes else f", so {length / rate_hz:.6g} s")
            if rate_hz
            else "not in the file; give --sample-rate to see seconds and hertz",
        ),
    ]
    if recording.center_frequency_hz:
        rows.append(("Centre frequency", f"{recording.center_frequency_hz:,.12g} Hz"))
    rows += metadata_rows(recording.metadata)
    rows += [("Note", note) for note in dict.fromkeys(recording.notes)]
    rows += [("Warning", warning) for warning in recording.warnings]
    rows += [("Examined", coverage + "; --whole examines all and verifies any checksum" * (not is_whole))]
    rows += _level_rows(levels)
    why_not = "not searched for, since the samples are " + ("real" if any(levels) else "silent")
    rows += _frame_rows(frames, rate_hz, is_whole) if searches else [("Frames", why_not)]

    with ExitStack() as resources:
        folder = RunFolder("inspect", config, {"recording": str(recording.path)}, out, resources)
        folder.note_source(f"the recording {recording.path.name}")
        if frames:
            _write_frames(sheet := folder.path / "frames.csv", frames, rate_hz)
            rows.append(("All frames", str(sheet)))
        if any(levels):
            from testbed.inspection.spectrogram import draw

            draw(picture := folder.path / "figures/spectrogram.png", recording, found, frames, coverage)
            rows.append(("Spectrogram", str(picture)))
        described = {key: getattr(recording, key) for key in ("format", "datatype", "notes", "warnings")}
        results = described | {
            "sample_rate_hz": rate_hz,
            "center_frequency_hz": recording.center_frequency_hz,
            "channels": channels,
            "samples": length,
            "samples_examined": found.examined,
            "levels": levels,
            "frames_found": len(frames) if searches else None,
        }
        return Findings(rows, folder.finish(results))


def as_text(rows: Rows) -> str:
    """A file's own text must not move the cursor or recolour the terminal."""
    width = max(len(name) for name, _ in rows)
    lines = (f"{name:<{width}}  {value}" for name, value in rows)
    return "\n".join("".join(each if each.isprintable() else " " for each in line) for line in lines)
