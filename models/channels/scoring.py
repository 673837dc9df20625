"""How well a channel model predicts data that it was not fitted to."""

from typing import Any

import numpy as np
from scipy import fft, signal

from testbed.captures.schema import Array
from testbed.models.channels.fitting import ChannelModel
from testbed.models.trainer import SamplePairs
from testbed.radio.waveform.signals import decibels, mean_power, power

_DRAWS = 16
_MAX_SAMPLES = 2**17
_BINS = 64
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


def score(model: ChannelModel, held_out: SamplePairs) -> dict[str, Any]:
    """Powers are in dB relative to the received signal's."""
    frames = max(1, _MAX_SAMPLES // held_out.sent.shape[1])
    sent, received = held_out.sent[:frames, :_MAX_SAMPLES], held_out.received[:frames, :_MAX_SAMPLES]
    draws = np.stack([model.sample(sent, seed) for seed in range(_DRAWS)])
    # The ends depend on samples that the model was not given.
    lag, margin = int(model.lag), model.settings.memory
    first, last = margin + max(lag, 0), sent.shape[1] - margin + min(lag, 0)
    sent, received, draws = sent[:, first - lag : last - lag], received[:, first:last], draws[..., first:last]

    level = mean_power(received - received.mean())
    generated_noise = float(power(draws - draws.mean(axis=0)).mean()) * _DRAWS / (_DRAWS - 1)
    mean_error = mean_power(draws.mean(axis=0) - received) - generated_noise / _DRAWS
    frequencies, measured = frequency_response(sent, received)
    _, generated = frequency_response(sent, draws[0])
    return {
        "lag": lag,
        "mean_error_db": decibels(mean_error / level),
        "generated_noise_db": decibels(generated_noise / level),
        "response_error_db": decibels(mean_power(generated - measured) / mean_power(measured)),
        "response": {
            "frequency": frequencies.tolist(),
            "measured_db": [decibels(gain) for gain in power(measured)],
            "generated_db": [decibels(gain) for gain in power(generated)],
            "measured_deg": np.angle(measured, deg=True).tolist(),
            "generated_deg": (np.angle(measured, deg=True) + np.angle(generated * measured.conj(), deg=True)).tolist(),
        },
    }
