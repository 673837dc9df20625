"""What each setup's signal is like on the air, measured just before its errors are counted."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np

from testbed.captures.errors import RadioError
from testbed.captures.schema import Array
from testbed.config.schema import Config
from testbed.experiments.bench import Bench
from testbed.experiments.checking.signal_figures import has_multipath, pooled_emissions, signal_figures
from testbed.experiments.drives import CONFIRMING_CAPTURES, within_limit
from testbed.experiments.frames import NO_FRAMES, found_in, qam_frames
from testbed.models.amplifier.drive_search import PROBE_FRAMES
from testbed.models.transceiver.chain import Transceiver
from testbed.models.transceiver.modulator import Modulator
from testbed.radio.diagnosis import error_vector_power
from testbed.radio.waveform.emissions import BINS_PER_SUBCARRIER, MIN_OCCUPIED_SHARE, OVERSAMPLING, Emissions
from testbed.radio.waveform.framing import coded_frames, waveform_of
from testbed.radio.waveform.levels import pooled
from testbed.radio.waveform.receiver import Reception, equalise
from testbed.radio.waveform.sample_pairs import received_frames, sent_frames
from testbed.radio.waveform.signals import decibels, mean_power, power

_CURVE_EDGES_DB = np.arange(-15, 12.1, 0.75)
_LEAST_CURVE_SAMPLES = 30


@dataclass(frozen=True)
class Signal:
    figures: dict[str, Any]
    level: float
    """As in `Levels.signal`."""
    is_ranked: bool


def signal_captures(config: Config) -> int:
    return 1 if config.compare.aclr_db is None else CONFIRMING_CAPTURES


def by_signal(transceivers: Mapping[str, Transceiver], names: Iterable[str]) -> list[list[str]]:
    """Those of the named setups together that send the same."""
    senders: dict[tuple[str, float], list[str]] = {}
    for name in names:
        modulator = transceivers[name].modulator
        senders.setdefault((modulator.sha256, modulator.drive_db), []).append(name)
    return list(senders.values())


def measure_signals(bench: Bench, transceivers: Mapping[str, Transceiver], frames: int) -> dict[str, Signal]:
    sees_neighbours, signals = bench.config.frame.oversampling >= OVERSAMPLING, dict[str, Signal]()
    is_multipath = sees_neighbours and bench.folder.once("multipath", lambda: _has_multipath(bench))
    for names in by_signal(transceivers, transceivers):
        measure = partial(_measure, bench, transceivers[names[0]].modulator, frames, is_multipath)
        signals |= dict.fromkeys(names, Signal(**bench.folder.once(f"signal of {names[0]}", measure)))
    return signals


def limit_problems(signals: Mapping[str, Signal], limit_db: float | None) -> dict[str, str]:
    broken = [
        f"{name} has an ACLR of {each.figures['aclr_db']:.1f} dB, with {each.figures['occupied_share']:.1%} of its "
        "power in the channel"
        for name, each in signals.items()
        if not each.is_ranked
    ]
    rule = f"The limit is {limit_db} dB and {MIN_OCCUPIED_SHARE:.0%}. A setup that breaks it is not ranked."
    return {"limit broken": f"{'; '.join(broken)}. {rule}"} if broken else {}


def _has_multipath(bench: Bench) -> bool:
    plain = within_limit(bench)
    found = found_in(plain.measure(qam_frames(plain.config, PROBE_FRAMES, bench.seed("multipath"))))
    return found is not None and has_multipath([equalise(found)])


def _measure(bench: Bench, modulator: Modulator, frames: int, is_multipath: bool) -> dict[str, Any]:
    """Under a limit, on the payloads that confirmed the drive. So only a change in the link can break it now."""
    frames = bench.config.compare.frames_per_capture if bench.limit else frames
    limit, seeds = bench.limit, (bench.seed("signal", index) for index in range(signal_captures(bench.config)))
    requests = [bench.frames(modulator, frames, seed) for seed in seeds]
    captures = list(bench.measure_each((each, None) for each in requests))
    receptions = [equalise(found) for each in captures if (found := found_in(each))]
    if limit and not receptions:
        raise RadioError(NO_FRAMES)
    emissions, rate_hz = pooled_emissions(receptions), captures[0].settings.sample_rate_hz
    errors = [error_vector_power(each, each.found.request, modulator.values(each.found.request)) for each in receptions]
    figures = signal_figures(requests[0], rate_hz, emissions, is_multipath) | {
        "evm_db": decibels(float(np.mean(errors))) if errors else None,
        "tx_clipped_share": float(np.mean([np.abs(waveform_of(each).view(np.float32)) >= 1 for each in requests])),
    }
    if emissions:
        figures |= {"spectrum": _spectrum(emissions, rate_hz), "gain_and_phase": _curves(receptions[0], modulator)}
    if not (limit and emissions):
        return asdict(Signal(figures, 0.0, True))
    level = pooled([each.found.recorded or each.found.levels for each in receptions]).signal
    is_within = emissions.aclr_db >= limit.aclr_db and emissions.occupied_share >= MIN_OCCUPIED_SHARE
    return asdict(Signal(figures, level, is_within))


def _spectrum(emissions: Emissions, rate_hz: float) -> dict[str, Any]:
    """At 256 frequencies, relative to the mean density within the channel."""
    frame = emissions.frame
    frequencies = np.fft.fftfreq(emissions.sending.size, 1 / rate_hz)
    frequencies, sending, floor = (
        np.fft.fftshift(each).reshape(256, -1).mean(axis=1)
        for each in (frequencies, emissions.sending, emissions.floor)
    )
    inside = emissions.sending[1 : 26 * BINS_PER_SUBCARRIER * frame.fft_size // 64].mean()
    return {
        "offset_hz": frequencies.round().tolist(),
        "density_db": (10 * np.log10(sending / inside + 1e-20)).round(2).tolist(),
        "floor_db": round(decibels(float(np.median(floor)) / inside), 2),
        "spacing_hz": rate_hz / frame.oversampling,
    }


def _curves(reception: Reception, modulator: Modulator) -> dict[str, Any]:
    """Gain and phase against the input's power: of the amplifier alone, and of shaper and amplifier together."""
    request, received = reception.found.request, received_frames(reception)
    unshaped = coded_frames(request, modulator.values(request))[reception.indices, 0]
    return {"amplifier": _curve(sent_frames(reception), received), "chain": _curve(unshaped, received)}


def _curve(sent: Array, received: Array) -> dict[str, list[float]]:
    """The input is relative to its mean, and the gain to that of the weakest inputs."""
    powers = power(sent).ravel()
    bins = np.digitize(10 * np.log10(powers / mean_power(sent) + 1e-20), _CURVE_EDGES_DB)
    products = (received * sent.conj()).ravel()
    counts, energy, real, imag = (
        np.bincount(bins, each, _CURVE_EDGES_DB.size + 1)[1:-1] for each in (None, powers, products.real, products.imag)
    )
    filled = counts >= _LEAST_CURVE_SAMPLES
    gains = (real + 1j * imag)[filled] / energy[filled]
    gains /= gains[:8].mean()
    return {
        "input_db": (10 * np.log10(energy[filled] / counts[filled] / mean_power(sent))).round(2).tolist(),
        "gain_db": (20 * np.log10(np.abs(gains) + 1e-20)).round(3).tolist(),
        "phase_deg": np.angle(gains, deg=True).round(2).tolist(),
    }
