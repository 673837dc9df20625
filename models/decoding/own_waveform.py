"""A user's waveform in place of our OFDM payload, behind the same preamble and at the same power."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from testbed.captures.errors import DataError
from testbed.captures.request import CodedFrames, RawWaveform
from testbed.captures.schema import Array
from testbed.radio.waveform.framing import payload_span, waveform_of
from testbed.radio.waveform.numerology import numerology
from testbed.radio.waveform.payload import payload_of
from testbed.radio.waveform.receiver import MAX_NOISE_LEVEL, MIN_NOISE_LEVEL
from testbed.radio.waveform.signals import mean_power
from testbed.radio.waveform.time_domain import receive_payloads


@dataclass(frozen=True)
class OwnWaveform:
    modulate: Callable[[Array], Array]
    """From symbols [frame, data point] to samples [frame, payload sample]."""
    demodulate: Callable[[Array, Array, float], tuple[Array, Array]]
    """From those samples as received, the channel [frame, FFT bin] and the noise power, to equalised symbols and
    the power of their errors, both [frame, data point]."""

    def request(self, coded: CodedFrames) -> tuple[RawWaveform, float]:
        """What to send in place of `coded`, and the factor that gave the user's samples our power."""
        frames, span = waveform_of(coded).reshape(coded.count, -1), payload_span(coded.frame)
        samples = np.asarray(self.modulate(payload_of(coded).symbols))
        if samples.shape != frames[:, span].shape or not 0 < mean_power(samples) < np.inf:
            raise DataError(
                f"modulate must return finite samples of shape {frames[:, span].shape}; got {samples.shape}."
            )
        factor = float(np.sqrt(10 ** (-coded.frame.backoff_db / 10) / mean_power(samples)))
        frames[:, span] = factor * samples
        np.clip(frames.view(np.float32), -1, 1, out=frames.view(np.float32))
        shared = {"seed": coded.seed, "frame": coded.frame, "gain_backoff_db": coded.gain_backoff_db}
        return RawWaveform(samples=frames.ravel(), **shared), factor  # type: ignore[arg-type]

    def receive(self, samples: Array, coded: CodedFrames, factor: float) -> tuple[Array, Array, Array] | None:
        """The places in the request of the frames found, their symbols and their noise levels."""
        if (heard := receive_payloads(samples, coded)) is None:
            return None
        indices, payloads, response, noise_power = heard
        symbols, noise = self.demodulate(payloads, response * factor / numerology(coded.frame).amplitude, noise_power)
        shape = (indices.size, coded.frame.data_points)
        if np.shape(symbols) != shape or np.shape(noise) != shape or not np.isfinite(symbols + np.sign(noise)).all():
            raise DataError(f"demodulate must return finite symbols and noise levels, both of shape {shape}.")
        return (
            indices,
            np.asarray(symbols, np.complex64),
            np.clip(noise, MIN_NOISE_LEVEL, MAX_NOISE_LEVEL, dtype=np.float32),
        )
