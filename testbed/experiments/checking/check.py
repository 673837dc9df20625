"""`testbed check`: how good the link is, and what to change if it is not."""

from typing import Any

import numpy as np

from testbed.captures.capture import Capture
from testbed.captures.errors import RadioError
from testbed.captures.request import CodedFrames, FrameFormat, RawWaveform, Request, Sounding
from testbed.captures.schema import Array
from testbed.config.schema import Config
from testbed.experiments.bench import Bench, Inputs
from testbed.experiments.checking.advice import advise
from testbed.experiments.comparison.error_counting import Tally
from testbed.models.transceiver.chain import exact_transceiver
from testbed.radio import diagnosis
from testbed.radio.integrity import clipped_shares
from testbed.radio.station import CLIPPING, RejectedCapture, StationInfo, short_sounding
from testbed.radio.waveform.constellation import qam
from testbed.radio.waveform.detection import without_dc
from testbed.radio.waveform.receiver import Reception, receive
from testbed.radio.waveform.signals import decibels, mean_power, power
from testbed.radio.waveform.sounding import receive_sounding

IDLE_SAMPLES = 2**17

_FRAMES = 100
_MAX_SAMPLES = 2**20
_MAX_USERS = 64
_PLOTTED_SYMBOLS = 3000


def prepare(config: Config, inputs: Inputs) -> Config:
    return config


def frame_count(frame: FrameFormat) -> int:
    return max(2, min(_FRAMES, _MAX_SAMPLES // frame.length))


def array_soundings(users: int, in_step: bool, antennas: int, **options: Any) -> list[Sounding]:
    """Coded frames use only the first channels, so these look at the others."""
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


def _measure(bench: Bench, request: Request, name: str) -> Capture:
    try:
        # Never taken from an earlier try in this folder: the link may have been mended since.
        capture = bench.measure(request)
    except RejectedCapture as error:
        capture = clipped_capture(error)
        bench.note(capture, error.faults)
        return capture
    bench.folder.keep(capture, name)
    return capture


def run(bench: Bench) -> dict[str, Any]:
    config = bench.config
    request = bench.frames(qam(config.autoencoder.bits_per_symbol), frame_count(config.frame), bench.seed("check"))
    capture = _measure(bench, request, "frames")
    idle = _measure(bench, RawWaveform(samples=np.zeros(IDLE_SAMPLES, np.complex64), seed=bench.seed("idle")), "idle")
    results, reception = link_figures(capture, idle.samples[0], config, bench.station.info)
    if reception:
        results |= _array(bench, len(capture.samples), results["frames_found"] < request.count)
    problems = advise(results, config, capture.settings.sample_rate_hz)
    return results | {"problems": problems, "ok": not problems}


def link_figures(
    capture: Capture, idle: Array, config: Config, station: StationInfo
) -> tuple[dict[str, Any], Reception | None]:
    """What `advise` needs, from a capture of coded frames and [sample] recorded with the transmitter off."""
    settings, samples, request = capture.settings, capture.samples, capture.request
    assert isinstance(request, CodedFrames)
    rate, reception = settings.sample_rate_hz, receive(samples, request)

    tally = Tally()
    decoded = exact_transceiver(request.constellation).decode(reception, request, config.autoencoder)
    tally.count(request, decoded)
    interference = diagnosis.find_interference(idle)
    heard, quiet = mean_power(without_dc(samples[0])), mean_power(without_dc(idle))
    frequencies, density = diagnosis.spectrum(samples[0])
    results: dict[str, Any] = {
        "frames_sent": request.count,
        "frames_found": request.count - tally.lost_frames,
        "blocks": tally.blocks.trials,
        "block_errors": tally.blocks.errors,
        "block_error_rate": tally.blocks.rate,
        "level_dbfs": [decibels(level) for level in power(samples).mean(axis=1)],
        "clipped_share": float(clipped_shares(capture.integers, settings.converter_bits).max()),
        "max_clipped_share": station.max_clipped_share,
        "rx_gain_db": settings.receiver["gain_db"],
        "rise_db": decibels(heard / (quiet + 1e-20)),
        "interference_db": interference and decibels(interference.power / max(heard - quiet, 1e-3 * heard, 1e-20)),
        "interference_offset_hz": interference
        and interference.frequency
        and interference.frequency * rate + settings.retune_hz,
        "plots": {
            "offset_hz": (frequencies * rate + settings.retune_hz).tolist(),
            "sending_db": (10 * np.log10(density)).tolist(),
            "idle_db": (10 * np.log10(diagnosis.spectrum(idle)[1])).tolist(),
        },
    }
    results |= _quality(capture, request, reception) if reception else _why_none(capture, request)
    if results["cfo_hz"] is not None:
        results["cfo_ppm"] = 1e6 * results["cfo_hz"] / (settings.center_frequency_hz - settings.retune_hz)
    if reception:
        symbols = reception.symbols.ravel()[:_PLOTTED_SYMBOLS]
        results["plots"]["symbols"] = np.round(np.c_[symbols.real, symbols.imag].astype(float), 3).tolist()
    return results, reception


def _quality(capture: Capture, request: CodedFrames, reception: Reception) -> dict[str, Any]:
    rate, echoes = capture.settings.sample_rate_hz, diagnosis.echoes(capture.samples, reception, request)
    return {
        "snr_db": reception.levels.snr_db,
        "evm_db": decibels(diagnosis.error_vector_power(reception, request)),
        "cfo_hz": reception.timing.offset * rate + capture.settings.retune_hz,
        "compression_db": decibels(diagnosis.compression(reception, request)),
        "delay_spread_s": echoes.spread / rate,
        "echoes_beyond_prefix": echoes.beyond_prefix,
        "echo_span_samples": echoes.span,
    }


def _why_none(capture: Capture, request: CodedFrames) -> dict[str, Any]:
    offset = diagnosis.far_offset(capture.samples, request)
    return {
        "snr_db": None,
        "cfo_hz": offset and offset * capture.settings.sample_rate_hz + capture.settings.retune_hz,
        "mirrored": diagnosis.is_mirrored(capture.samples, request),
    }


def _array(bench: Bench, antennas: int, loses_frames: bool) -> dict[str, Any]:
    info, rows = bench.station.info, []
    options = {"frame": bench.config.frame, "seed": bench.seed("array")}
    for request in array_soundings(info.transmit_channels, info.transmits_in_step, antennas, **options):
        capture = _measure(bench, request, f"array-user{request.first_user:02d}" if request.first_user else "array")
        try:
            sounded = receive_sounding(capture.samples, request)
            used = sounded.reference[0, 0] != 0
            rows.append(power(sounded.reference[..., used]).mean(axis=-1) / sounded.noise_power)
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
