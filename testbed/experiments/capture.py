"""`testbed capture`: a data set to train on later, anywhere."""

from typing import Any

from testbed.captures.errors import RadioError
from testbed.captures.request import RawWaveform
from testbed.config.schema import Config
from testbed.experiments.bench import Bench, Inputs, PlannedRequest
from testbed.experiments.estimation import soundings
from testbed.experiments.frames import NO_FRAMES, qam_frames
from testbed.experiments.uplink import sources as uplink
from testbed.radio.waveform.constellation import qam
from testbed.radio.waveform.detection import baseband
from testbed.radio.waveform.synchronisation import locate
from testbed.run_files.progress import track

# A dead link is reported after this many captures, not after a night of them.
_PATIENCE = 4


def prepare(config: Config, inputs: Inputs) -> Config:
    if config.capture.kind == "sounding":
        config = soundings.as_array(config)
        soundings.check_sounding(config)
    return uplink.prepare_station(config) if config.capture.kind == "uplink" else config


def planned_requests(config: Config, inputs: Inputs) -> list[PlannedRequest]:
    settings = config.capture
    if settings.kind == "sounding":
        return [soundings.planned_soundings(config, settings.count)]
    if settings.kind == "uplink":
        return [PlannedRequest(uplink.uplink_request(config, config.radio.transmit_channels), settings.count)]
    return [PlannedRequest(qam_frames(config, settings.frames), settings.count)]


def run(bench: Bench) -> dict[str, Any]:
    settings, points = bench.config.capture, qam(bench.config.autoencoder.bits_per_symbol)
    captures = (
        soundings.measure_soundings(bench, settings.count)
        if settings.kind == "sounding"
        else uplink.record(bench, settings.count)
        if settings.kind == "uplink"
        else bench.measure_each(
            (bench.frames(points, settings.frames, bench.seed("data set", index)), f"{index:05d}")
            for index in track(range(settings.count), "Recording")
        )
    )
    sent = found = 0
    airtime_s = 0.0
    for done, capture in enumerate(captures, start=1):
        assert not isinstance(capture.request, RawWaveform)
        located = locate(baseband(capture.samples, capture.request.frame), capture.request)
        sent, found = sent + capture.request.count, found + (int(located.found.sum()) if located else 0)
        airtime_s += capture.airtime_s
        if not found and done >= min(_PATIENCE, settings.count):
            raise RadioError(NO_FRAMES)
    return {"captures": settings.count, "frames_sent": sent, "frames_found": found, "airtime_s": airtime_s}
