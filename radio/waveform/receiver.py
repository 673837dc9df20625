"""From a capture of coded frames to equalised symbols. The payload that was sent is never looked at."""

from dataclasses import dataclass, replace

import numpy as np

from testbed.captures.request import CodedFrames
from testbed.captures.schema import Array
from testbed.radio.waveform.denoising import denoise_responses, noise_by_subcarrier
from testbed.radio.waveform.detection import without_dc
from testbed.radio.waveform.framing import frame_pilots, headers
from testbed.radio.waveform.levels import Levels, levels_at
from testbed.radio.waveform.numerology import TRAINING_SYMBOLS, numerology
from testbed.radio.waveform.signals import mean_power, phasor, power
from testbed.radio.waveform.synchronisation import Timing, locate
from testbed.radio.waveform.tracking import residual_drift, smooth_phase

# A subcarrier this far below the noise carries nothing; the bound keeps arithmetic finite.
MAX_NOISE_LEVEL = 1e4
MIN_NOISE_LEVEL = 1e-6

_TRAINING, _PAYLOAD = slice(TRAINING_SYMBOLS), slice(TRAINING_SYMBOLS, None)


@dataclass(frozen=True)
class _Heard:
    """Subcarrier values [frame, symbol, subcarrier] without drift. Known symbols are divided out."""

    indices: Array
    timing: Timing
    levels: Levels
    training: Array
    pilots: Array
    data: Array
    noise: Array
    """[used subcarrier]"""
    drift: Array
    """[FFT window]: the common phase that was taken out as drift, in radians."""


@dataclass(frozen=True)
class _Clue:
    """Noisy looks at the channel, with the weight that each deserves beside a pilot's 1."""

    windows: slice
    places: slice | Array
    weighted: Array
    """[frame, symbol, subcarrier]: the look times its weight."""
    weights: Array
    """Broadcasts to that."""


@dataclass(frozen=True)
class Reception:
    """The frames found, in order of time."""

    indices: Array
    """[frame]: each one's place in the request."""
    symbols: Array
    """[frame, data point], equalised without bias. The MMSE estimate is `symbols / (1 + noise)`."""
    noise: Array
    """[frame, data point]: the power of each symbol's error."""
    response: Array
    """[frame, used subcarrier]"""
    phases: Array
    """[frame, FFT window]: the common phase that was removed, in radians."""
    timing: Timing
    levels: Levels
    heard: _Heard


def receive(samples: Array, request: CodedFrames) -> Reception | None:
    """Synchronise and equalise the first channel of [channel, sample]. None if no frame is found."""
    samples = without_dc(samples[:1])
    if (located := locate(samples, request)) is None:
        return None
    timing = replace(located.timing, starts=located.timing.starts[located.found])
    plan, indices = timing.plan, located.indices[located.found]
    levels, idle = levels_at(samples, located.timing)
    spectra = timing.spectra(samples, plan.windows)[0]

    training = training_looks(spectra, request, indices)
    pilots = spectra[:, _PAYLOAD].take(plan.used[plan.pilots], axis=-1) * frame_pilots(request)[indices].conj()
    data = spectra[:, _PAYLOAD].take(plan.used[plan.data], axis=-1)

    elapsed = (plan.windows - plan.windows[_TRAINING].mean()) / plan.frame.symbol_length
    steady = np.concatenate([training[:, 1:, plan.pilots], pilots], axis=1)
    carrier_drift, timing_drift = residual_drift(steady, plan.used[plan.pilots])
    undrift = phasor(-elapsed[:, None] * (carrier_drift + timing_drift * plan.used))
    training *= undrift[_TRAINING]
    pilots *= undrift[_PAYLOAD, plan.pilots]
    data *= undrift[_PAYLOAD, plan.data]
    heard = _Heard(
        indices, timing, levels, training, pilots, data, noise_by_subcarrier(idle), 2 * np.pi * carrier_drift * elapsed
    )

    known = _known_clues(heard)
    phases = _common_phases(heard, known, _response(heard, known[:1], np.zeros((len(data), plan.windows.size))))
    return _equalise(heard, _response(heard, known[:1], phases), phases)


def training_looks(spectra: Array, request: CodedFrames, indices: Array) -> Array:
    """[frame, training symbol, used subcarrier], with what was sent divided out."""
    plan = numerology(request.frame)
    training = spectra[:, _TRAINING].take(plan.used, axis=-1)
    training[:, :2] *= plan.long_training
    training[:, 2:] *= headers(request)[indices].conj()
    return np.asarray(training)


def refine(reception: Reception, means: Array, variances: Array) -> Reception:
    """Estimate phase and channel again, with a decoder's beliefs [frame, data point] as further pilots.

    A belief must not rest on its own received symbol, or it would only confirm the old estimate.
    """
    heard, shape = reception.heard, reception.heard.data.shape
    # What the decoder does not know of a symbol is noise to the estimate.
    trust = 1 / (1 + variances / reception.noise)
    decoded = _Clue(
        _PAYLOAD,
        heard.timing.plan.data,
        heard.data * (trust * means.conj()).reshape(shape),
        (trust * power(means)).reshape(shape),
    )
    clues = [*_known_clues(heard), decoded]
    phases = _common_phases(heard, clues, reception.response)
    return _equalise(heard, _response(heard, clues, phases), phases)


def _known_clues(heard: _Heard) -> list[_Clue]:
    one = np.ones((1, 1, 1), np.float32)
    return [
        _Clue(_TRAINING, slice(None), heard.training, one),
        _Clue(_PAYLOAD, heard.timing.plan.pilots, heard.pilots, one),
    ]


def _common_phases(heard: _Heard, clues: list[_Clue], response: Array) -> Array:
    shape = (len(response), heard.drift.size)
    correlations, strengths = np.zeros(shape, complex), np.zeros(shape)
    matched, gains = (response / heard.noise)[:, None], (power(response) / heard.noise)[:, None]
    for clue in clues:
        correlations[:, clue.windows] += np.vecdot(matched[..., clue.places], clue.weighted)
        strengths[:, clue.windows] += (gains[..., clue.places] * clue.weights).sum(axis=-1)
    return smooth_phase(correlations, strengths)


def _response(heard: _Heard, clues: list[_Clue], phases: Array) -> Array:
    shape, unturn = (len(phases), heard.noise.size), phasor(-phases / (2 * np.pi))[:, None]
    sums, weights = np.zeros(shape, np.complex64), np.zeros(shape, np.float32)
    for clue in clues:
        sums[:, clue.places] += (unturn[..., clue.windows] @ clue.weighted)[:, 0]
        weights[:, clue.places] += np.broadcast_to(clue.weights, clue.weighted.shape).sum(axis=1)
    # Scaled so that all frames are equally noisy, as the denoiser assumes.
    scales = 1 / np.sqrt((1 / weights).mean(axis=1, keepdims=True))
    timing = heard.timing
    return np.asarray(
        denoise_responses(sums / weights * scales, heard.noise.mean(), timing.plan, timing.advance) / scales
    )


def _equalise(heard: _Heard, response: Array, phases: Array) -> Reception:
    plan, unturn = heard.timing.plan, phasor(-phases[:, _PAYLOAD, None] / (2 * np.pi))
    pilot_errors = heard.pilots * unturn - response[:, None, plan.pilots]
    distortion = max(0.0, mean_power(pilot_errors) - float(heard.noise[plan.pilots].mean()))
    gains = power(response[:, plan.data]) + np.float32(1e-10 * heard.levels.signal + 1e-30)
    symbols = heard.data * unturn
    symbols *= (response[:, plan.data].conj() / gains)[:, None]
    # Distortion arises in the transmitter or scales with the signal, so equalising leaves it flat.
    error_power = heard.noise[plan.data] / gains + distortion / (mean_power(response[:, plan.pilots]) + 1e-30)
    error_power = error_power.clip(MIN_NOISE_LEVEL, MAX_NOISE_LEVEL).astype(np.float32)
    noise, levels = np.tile(error_power, plan.frame.payload_symbols), replace(heard.levels, distortion=distortion)
    return Reception(
        heard.indices,
        symbols.reshape(len(phases), -1),
        noise,
        response,
        phases + heard.drift,
        heard.timing,
        levels,
        heard,
    )
