"""How well a channel model predicts data that it was not fitted to."""

from typing import Any

import numpy as np
import torch
from scipy import fft, signal

from testbed.captures.schema import Array
from testbed.models.channels.filters import ridge_solve, tap_equations
from testbed.models.channels.fitting import ChannelModel
from testbed.models.trainer import SamplePairs
from testbed.radio.waveform.signals import decibels, mean_power, power

_MAX_DRAWS = 32
_MAX_SAMPLES = 2**20
_BINS = 64
_WINDOW, _PROJECTIONS = 8, 128
_TAP_REACH = 8
_STRONG_TAPS_DB = 12.0
# A response is shown where the sent spectrum is within this of its peak.
_OCCUPIED_DB = -6.0


def split_pairs(pairs: SamplePairs, held_out: float) -> tuple[SamplePairs, SamplePairs]:
    """The first part for fitting and the rest for scoring: whole frames if there are several."""
    axis = 0 if len(pairs.sent) >= 5 else 1
    length = pairs.sent.shape[axis]
    cut = [min(max(round(length * (1 - held_out)), 1), length - 1)]
    sent, received = np.split(pairs.sent, cut, axis), np.split(pairs.received, cut, axis)
    return SamplePairs(sent[0], received[0]), SamplePairs(sent[1], received[1])


def frequency_response(sent: Array, received: Array) -> tuple[Array, Array]:
    """Frequencies in cycles a sample, and the mean response there, by Welch's method."""
    options: dict[str, Any] = {
        "nperseg": min(_BINS, sent.shape[1]),
        "return_onesided": False,
        "detrend": False,
    }
    frequencies, cross = signal.csd(sent, received - received.mean(), **options)
    frequencies, cross = fft.fftshift(frequencies), fft.fftshift(cross.mean(axis=0))
    spectrum = fft.fftshift(signal.welch(sent, **options)[1].mean(axis=0))
    occupied = spectrum > spectrum.max() * 10 ** (_OCCUPIED_DB / 10)
    return frequencies[occupied], cross[occupied] / spectrum[occupied]


def sliced_wasserstein(sent: Array, measured: Array, generated: Array) -> float:
    """Between the two outputs for the same inputs, as clouds of short windows of input and output together.

    It is in units of the outputs' rms value, and above 0 even for a perfect model of a random channel.
    """
    rng = np.random.default_rng(0)
    directions = rng.standard_normal((4 * _WINDOW, _PROJECTIONS))
    directions /= np.linalg.norm(directions, axis=0)

    def projected(received: Array) -> Array:
        both = np.stack([sent / mean_power(sent) ** 0.5, received], axis=-1)[:, : sent.shape[1] // _WINDOW * _WINDOW]
        return np.sort(both.astype(np.complex64).view(np.float32).reshape(-1, 4 * _WINDOW) @ directions, axis=0)

    return float(np.sqrt(2 * np.mean((projected(measured) - projected(generated)) ** 2)))


def _tap_scores(sent: Array, measured: Array, generated: Array) -> dict[str, Any]:
    """Each frame's taps, estimated alike from both. A collapsed model has taps that do not vary."""
    reach = min(_TAP_REACH, sent.shape[1] // 8)
    sizes = [
        ridge_solve(*tap_equations(torch.tensor(sent), torch.tensor(each - each.mean()), reach), 1e-2)
        .abs()
        .flip(1)
        .numpy()
        for each in (measured, generated)
    ]
    powers = [10 * np.log10((each**2).mean(axis=0) + 1e-20) for each in sizes]
    strong = powers[0] > powers[0].max() - _STRONG_TAPS_DB
    spreads = [
        decibels(each.var(axis=0).sum() / (each**2).mean(axis=0).sum()) if len(each) > 1 else None for each in sizes
    ]
    return {
        "tap_power_error_db": float(np.abs(powers[1] - powers[0])[strong].max()),
        "measured_tap_spread_db": spreads[0],
        "generated_tap_spread_db": spreads[1],
        "taps": {
            "delay": list(range(-reach, reach + 1)),
            "measured_db": powers[0].tolist(),
            "generated_db": powers[1].tolist(),
        },
    }


def score(model: ChannelModel, held_out: SamplePairs) -> dict[str, Any]:
    """Powers are in dB relative to the received signal's."""
    frames = max(1, _MAX_SAMPLES // held_out.sent.shape[1])
    sent, received = held_out.sent[:frames, :_MAX_SAMPLES], held_out.received[:frames, :_MAX_SAMPLES]
    # Enough that the draws' own noise leaves no mark on their mean's error.
    count = max(2, min(_MAX_DRAWS, _MAX_SAMPLES // sent.size))
    draws = np.stack([model.sample(sent, seed) for seed in range(count)])
    # The ends depend on samples that the model was not given.
    lag, margin = int(model.lag), min(model.settings.twin_memory, sent.shape[1] // 8)
    first, last = margin + max(lag, 0), sent.shape[1] - margin + min(lag, 0)
    sent, received, draws = sent[:, first - lag : last - lag], received[:, first:last], draws[..., first:last]

    level = mean_power(received - received.mean())
    generated_noise = float(power(draws - draws.mean(axis=0)).mean()) * count / (count - 1)
    mean_error = mean_power(draws.mean(axis=0) - received) - generated_noise / count
    frequencies, measured = frequency_response(sent, received)
    _, generated = frequency_response(sent, draws[0])
    return {
        "lag": lag,
        "doppler": model.doppler,
        "mean_error_db": decibels(mean_error / level),
        "generated_noise_db": decibels(generated_noise / level),
        "response_error_db": decibels(mean_power(generated - measured) / mean_power(measured)),
        "sliced_wasserstein": sliced_wasserstein(sent, received / level**0.5, draws[0] / level**0.5),
        **_tap_scores(sent, received, draws[0]),
        "response": {
            "frequency": frequencies.tolist(),
            "measured_db": [decibels(gain) for gain in power(measured)],
            "generated_db": [decibels(gain) for gain in power(generated)],
            "measured_deg": np.angle(measured, deg=True).tolist(),
            "generated_deg": (np.angle(measured, deg=True) + np.angle(generated * measured.conj(), deg=True)).tolist(),
        },
    }
