"""`testbed check`: how good the link is, and what to change if it is not."""

import zlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from testbed.captures.capture import Capture
from testbed.captures.errors import RadioError
from testbed.captures.request import CodedFrames, FrameFormat, RawWaveform, Request, Sounding
from testbed.captures.schema import Array
from testbed.config.schema import Config
from testbed.experiments.bench import Bench, Inputs, PlannedRequest
from testbed.experiments.checking.advice import advise, advise_on_levels
from testbed.experiments.checking.signal_figures import has_multipath, pooled_emissions, signal_figures
from testbed.experiments.counting.error_counting import Tally
from testbed.experiments.counting.transceiving import outcomes_of
from testbed.experiments.frames import qam_frames
from testbed.models.transceiver.chain import exact_transceiver
from testbed.radio import diagnosis
from testbed.radio.integrity import clipped_shares
from testbed.radio.station import CLIPPING, RejectedCapture, share_a_clock, short_sounding
from testbed.radio.waveform.detection import baseband
from testbed.radio.waveform.levels import levels_of, rounding_noise
from testbed.radio.waveform.oversampling import decimated
from testbed.radio.waveform.receiver import Reception, receive
from testbed.radio.waveform.signals import decibels, mean_power, power
from testbed.radio.waveform.sounding import receive_sounding
from testbed.radio.waveform.synchronisation import locate
from testbed.run_files.progress import say

IDLE_SAMPLES = 2**17

_USUAL_FRAME = FrameFormat()
_FRAMES = 100
_MAX_SAMPLES = 2**20
_MAX_USERS = 64
_PLOTTED_SYMBOLS = 3000


def prepare(config: Config, inputs: Inputs) -> Config:
    return config


def frame_count(frame: FrameFormat, antennas: int) -> int:
    return max(2, min(_FRAMES, _MAX_SAMPLES // (frame.radio_length * antennas)))


def array_soundings(users: int, in_step: bool, antennas: int, **options: Any) -> list[Sounding]:
    """Coded frames use only the first transmit channel, so these look at each pair of channels."""
    if users == antennas == 1:
        return []
    if in_step:
        return [short_sounding(min(users, _MAX_USERS), **options)]
    return [short_sounding(1, first_user=user, **options) for user in range(min(users, _MAX_USERS))]


def clipped_capture(error: RejectedCapture) -> Capture:
    """Clipped samples are no use for anything else, but they are what a diagnosis is there to see."""
    if error.capture is None or CLIPPING not in error.faults:
        raise error
    return error.capture


def planned_requests(config: Config, inputs: Inputs) -> list[PlannedRequest]:
    radio, antennas = config.radio, config.radio.receive_channels
    soundings = array_soundings(radio.transmit_channels, share_a_clock(radio, config.sim), antennas, frame=config.frame)
    idle = silence(IDLE_SAMPLES, like=config.frame)
    requests: list[Request] = [qam_frames(config, frame_count(config.frame, antennas)), idle, *soundings]
    return list(map(PlannedRequest, requests))


def planned_diagnosis(config: Config) -> list[PlannedRequest]:
    return [replace(each, dropped=each.count) for each in planned_requests(config, Inputs())]


def silence(samples: int, seed: int = 0, like: FrameFormat = _USUAL_FRAME) -> RawWaveform:
    """The simulator's noise depends on the oversampling, and a station's first probes on the back-off too."""
    frame = FrameFormat(oversampling=like.oversampling, backoff_db=like.backoff_db)
    return RawWaveform(samples=np.zeros(samples, np.complex64), frame=frame, seed=seed)


def _measure(bench: Bench, request: Request, keep_as: str | None) -> Capture:
    try:
        # Never taken from an earlier try in this folder: the link may have been mended since.
        capture = bench.measure(request)
    except RejectedCapture as error:
        capture = clipped_capture(error)
        bench.note(capture, error.faults)
        return capture
    if keep_as:
        bench.folder.keep(capture, keep_as)
    return capture


def run(bench: Bench, keeps: bool = True) -> dict[str, Any]:
    config = bench.config

    def measure(request: Request, name: str) -> Capture:
        return _measure(bench, request, name if keeps else None)

    request = qam_frames(config, frame_count(config.frame, bench.station.info.receive_channels), bench.seed("check"))
    capture, idle = measure(request, "frames"), measure(silence(IDLE_SAMPLES, bench.seed("idle"), config.frame), "idle")
    results, reception = link_figures(capture, idle.samples[0], config, bench.station.info.max_clipped_share)
    if reception:
        results |= _array(bench, measure, len(capture.samples), results["frames_found"] < request.count)
    problems = advise(results, config, capture.settings.sample_rate_hz)
    return results | {"problems": problems, "ok": not problems}


def diagnose(bench: Bench, stored: Capture | None = None) -> dict[str, str]:
    """The `problems` that `check` would name, for another experiment's results. They are said at once, too.

    It measures the link and keeps no capture, or judges a `stored` capture without opening a station.
    """
    # One folder may serve two simulated links, as the demo's does.
    step = f"problems of {zlib.crc32(bench.config.sim.model_dump_json().encode())}"
    problems: dict[str, str] = bench.folder.once(
        step, lambda: _problems_in(stored, bench.config) if stored else run(bench, keeps=False)["problems"]
    )
    for name, remedy in problems.items():
        say(f"Problem: {name}. {remedy}")
    return problems


def _problems_in(capture: Capture, config: Config) -> dict[str, str]:
    request, limit = capture.request, config.radio.max_clipped_share
    if isinstance(request, CodedFrames):
        return advise(link_figures(capture, None, config, limit)[0], config, capture.settings.sample_rate_hz)
    # Without coded frames, only the levels can be judged.
    figures = _converter(capture, limit) | {"evm_db": None, "interference_db": None}
    if not isinstance(request, RawWaveform) and (located := locate(baseband(capture.samples, request.frame), request)):
        levels = levels_of(capture, located)
        figures["evm_db"] = decibels((levels.noise + levels.distortion) / levels.signal)
        figures["interference_db"] = decibels(levels.interference / levels.signal)
    return advise_on_levels(figures)


def _converter(capture: Capture, max_clipped_share: float) -> dict[str, Any]:
    settings = capture.settings
    return {
        "level_dbfs": [decibels(level) for level in power(capture.samples).mean(axis=1)],
        "rounding_dbfs": decibels(rounding_noise(settings.converter_bits)),
        "clipped_share": float(clipped_shares(capture.integers, settings.converter_bits).max()),
        "max_clipped_share": max_clipped_share,
        "rx_gain_db": settings.receiver.get("gain_db"),
    }


def _silence(capture: Capture, idle: Array) -> dict[str, Any]:
    settings, rounding = capture.settings, rounding_noise(capture.settings.converter_bits)
    frame = capture.request.frame
    interference = diagnosis.find_interference(decimated(idle, frame.oversampling), rounding)
    heard, quiet = (max(mean_power(baseband(each, frame)), rounding) for each in (capture.samples[0], idle))
    return {
        "rise_db": decibels(heard / quiet),
        "interference_db": interference and decibels(interference.power / max(heard - quiet, 1e-3 * heard)),
        "interference_offset_hz": interference
        and interference.frequency
        and interference.frequency * settings.sample_rate_hz / frame.oversampling + settings.retune_hz,
    }


def link_figures(
    capture: Capture, idle: Array | None, config: Config, max_clipped_share: float
) -> tuple[dict[str, Any], Reception | None]:
    """What `advise` needs, from a capture of coded frames and any [sample] recorded with the transmitter off."""
    settings, samples, request = capture.settings, capture.samples, capture.request
    assert isinstance(request, CodedFrames)
    rate, reception, tally = settings.sample_rate_hz, receive(samples, request), Tally()
    tally.count(outcomes_of(reception, request, [exact_transceiver(request.constellation)], config)[0])
    frequencies, density = diagnosis.spectrum(samples[0])
    results: dict[str, Any] = _converter(capture, max_clipped_share) | {
        "frames_sent": request.count,
        "frames_found": request.count - tally.lost_frames,
        "blocks": tally.blocks.trials,
        "block_errors": tally.blocks.errors,
        "block_error_rate": tally.blocks.rate,
        "plots": {
            "offset_hz": (frequencies * rate + settings.retune_hz).tolist(),
            "sending_db": (10 * np.log10(density)).tolist(),
        },
    }
    results |= _quality(capture, request, reception) if reception else _why_none(capture, request)
    found = [reception] if reception else []
    results |= signal_figures(request, rate, pooled_emissions(found), bool(found) and has_multipath(found))
    if idle is not None:
        results |= _silence(capture, idle)
        results["plots"]["idle_db"] = (10 * np.log10(diagnosis.spectrum(idle)[1])).tolist()
    if results["cfo_hz"] is not None:
        results["cfo_ppm"] = 1e6 * results["cfo_hz"] / (settings.center_frequency_hz - settings.retune_hz)
    if reception:
        symbols = reception.symbols.ravel()[:_PLOTTED_SYMBOLS]
        results["plots"]["symbols"] = np.round(np.c_[symbols.real, symbols.imag].astype(float), 3).tolist()
    return results, reception


def _quality(capture: Capture, request: CodedFrames, reception: Reception) -> dict[str, Any]:
    rate, echoes = (
        capture.settings.sample_rate_hz / request.frame.oversampling,
        diagnosis.echoes(capture.samples, reception, request),
    )
    levels = levels_of(capture, reception)
    return {
        "snr_db": levels.snr_db,
        "interference_db": decibels(levels.interference / levels.signal),
        "evm_db": decibels(diagnosis.error_vector_power(reception, request)),
        "cfo_hz": reception.timing.offset * rate + capture.settings.retune_hz,
        "compression_db": decibels(diagnosis.compression(reception, request)),
        "delay_spread_s": echoes.spread / rate,
        "doppler_hz": motion.doppler * rate if (motion := reception.estimate.motion) and motion.is_fading else None,
        "echoes_beyond_prefix": echoes.beyond_prefix,
        "echo_span_samples": echoes.span,
    }


def _why_none(capture: Capture, request: CodedFrames) -> dict[str, Any]:
    offset = diagnosis.far_offset(capture.samples, request)
    return {
        "snr_db": None,
        "evm_db": None,
        "interference_db": None,
        "rise_db": 0.0,
        "cfo_hz": offset and offset * capture.settings.sample_rate_hz + capture.settings.retune_hz,
        "mirrored": diagnosis.is_mirrored(capture.samples, request),
    }


def _array(
    bench: Bench, measure: Callable[[Request, str], Capture], antennas: int, loses_frames: bool
) -> dict[str, Any]:
    info, rows = bench.station.info, []
    options = {"frame": bench.config.frame, "seed": bench.seed("array")}
    for request in array_soundings(info.transmit_channels, info.transmits_in_step, antennas, **options):
        capture = measure(request, f"array-user{request.first_user:02d}" if request.first_user else "array")
        try:
            # Decimated samples no longer show the converter's steps.
            factor = request.frame.oversampling
            step = 2.0 ** (1 - capture.settings.converter_bits) if factor == 1 else 0.0
            sounded = receive_sounding(decimated(capture.samples, factor), request, step)
            used = sounded.reference[0, 0] != 0
            noise = np.maximum(sounded.noise_power, rounding_noise(capture.settings.converter_bits))
            rows.append(power(sounded.reference[..., used]).mean(axis=-1) / noise)
        except RadioError:
            # A sounding needs all of its frames, so on a poor link its loss says nothing of one channel.
            if loses_frames:
                return {}
            rows.append(np.zeros((request.users, antennas)))
    if not rows:
        return {}
    snr = np.concatenate(rows)
    return {
        "snr_db_by_user": list(map(decibels, snr.mean(axis=1))),
        "snr_db_by_antenna": list(map(decibels, snr.mean(axis=0))),
    }
