"""Everything between the transmitter's samples and the receiver's converter."""

from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from testbed.captures.errors import ConfigError
from testbed.captures.request import FrameFormat
from testbed.captures.schema import Array
from testbed.radio.frontend import LearnedChannel, Take
from testbed.radio.simulator import impairments
from testbed.radio.simulator.multipath import Multipath, fixed_taps
from testbed.radio.simulator.settings import SimSettings
from testbed.radio.waveform.numerology import numerology
from testbed.radio.waveform.resampling import REACH, resample
from testbed.radio.waveform.signals import complex_noise, phasor
from testbed.radio.waveform.streams import derive_seed

# Samples computed beyond each end of a block, where filters settle.
_SETTLING = 256
# The transmitter works on overlapping blocks, since short FFTs stay in cache.
_BLOCK, _BLOCKS_AT_ONCE = 8192, 4


@dataclass(frozen=True)
class Emission:
    waveform: Array
    """[antenna, sample], repeated without end."""
    center_frequency_hz: float
    gain_db: float
    """Relative to the gain at which `sim.snr_db` holds."""
    position: int | None = None
    """The waveform's sample at which recording begins. By default it is random."""


class Air:
    """A pure function from emissions to received samples."""

    def __init__(
        self,
        sim: SimSettings,
        center_frequency_hz: float,
        sample_rate_hz: float,
        shape: tuple[int, int],
        seed: int,
        model: LearnedChannel | None = None,
    ) -> None:
        """`shape` is (receive antennas, transmit antennas)."""
        self.sim, self.sample_rate_hz, self.shape, self._seed = sim, sample_rate_hz, shape, seed
        if model and shape != (1, 1):
            raise ConfigError(
                "sim.model_file is the channel between two antennas. List one channel in radio.tx and radio.rx."
            )
        if sim.user_clocks_ppm and len(sim.user_clocks_ppm) != shape[1]:
            raise ConfigError(f"sim.user_clocks_ppm needs one value for each of the {shape[1]} transmit channels.")
        self._center_frequency_hz, self._model = center_frequency_hz, model
        # Taps have a gain of 1 over the signal's band, which narrows with the oversampling.
        self._multipath = cache(partial(Multipath, sim, sample_rate_hz, shape, seed))
        self._multipath(1)
        plan = numerology(FrameFormat())
        self._signal_power = 10 ** (-plan.frame.backoff_db / 10)
        self._noise_power = plan.amplitude**2 / 10 ** (sim.snr_db / 10)

    def receive(self, emission: Emission | None, count: int, take: Take, with_noise: bool = True) -> Array:
        """[receive antenna, sample] in front of the converter, at a receive gain of 0 dB."""
        # Separate streams keep each draw the same when another impairment is switched on or off.
        noise_rng, *signal_rngs = np.random.default_rng([self._seed, take.seed]).spawn(4)
        # Only one part in so many of the noise falls into the signal's band.
        noise_power = self._noise_power * take.oversampling
        shape = self.shape[0], count
        samples = complex_noise(shape, noise_power, noise_rng) if with_noise else np.zeros(shape, np.complex64)
        if emission is not None:
            delay_rng, channel_rng, phase_rng = signal_rngs
            if self._model:
                emission = self._through_model(self._model, emission, count, take, delay_rng)
            for users, ppm in self._clocks(emission.waveform):
                rngs = delay_rng, deepcopy(channel_rng), phase_rng
                samples += self._propagate(emission, users, ppm, count, take, *rngs)
        if self.sim.interferer_db != "off" and with_noise:
            time_s = np.arange(count) / self.sample_rate_hz
            offset_hz = self._center_frequency_hz + self.sim.interferer_offset_hz - take.center_frequency_hz
            is_on = (time_s * 100 % 1 < self.sim.interferer_duty) & (abs(offset_hz) < self.sample_rate_hz / 2)
            samples += (
                is_on * phasor(offset_hz * time_s) * (self._signal_power * 10 ** (self.sim.interferer_db / 10)) ** 0.5
            )
        total_power = self.shape[1] * self._signal_power + noise_power
        samples = self._mix(samples) * float(np.sqrt(10 ** (self.sim.level_dbfs / 10) / total_power))
        return np.asarray(1j * samples.conj() if self.sim.swap_iq else samples)

    def _through_model(
        self, model: LearnedChannel, emission: Emission, count: int, take: Take, rng: np.random.Generator
    ) -> Emission:
        waveform, position, length = emission.waveform, emission.position, take.frame_length
        frames = waveform if waveform.shape[1] % length else waveform.reshape(-1, length)
        if model.moves:
            # Such a channel does not repeat with the waveform, so all that will be recorded goes through it.
            length = frames.shape[1]
            first, position = divmod(int(rng.integers(frames.size)) if position is None else position, length)
            frames = frames.take(range(first - 1, first + count // length + 3), axis=0, mode="wrap")
            position += length
        received = model.sample_at_unit_gain(frames, derive_seed(self._seed, take.seed))
        return replace(emission, waveform=received.reshape(1, -1), position=position)

    def _clocks(self, waveform: Array) -> list[tuple[slice, float]]:
        """The transmit antennas on each clock that runs, with its offset in ppm."""
        if not self.sim.user_clocks_ppm:
            return [(slice(None), self.sim.clock_offset_ppm)]
        return [
            (slice(user, user + 1), self.sim.clock_offset_ppm + ppm)
            for user, ppm in enumerate(self.sim.user_clocks_ppm)
            if waveform[user].any()
        ]

    def _mix(self, samples: Array) -> Array:
        """The faults of a quadrature mixer, which both radios have."""
        if self.sim.iq_image_db != "off":
            samples = impairments.iq_imbalance(samples, self.sim.iq_image_db)
        if self.sim.dc_db != "off":
            samples = samples + (self._signal_power * 10 ** (self.sim.dc_db / 10)) ** 0.5
        return samples

    def _transmit(
        self, waveform: Array, first: int, count: int, gain_db: float, offset: float, oversampling: int
    ) -> Array:
        """[antenna, count] from the waveform's sample `first` on, as far as a receiver at this offset lets it in."""
        sim, margin = self.sim, _SETTLING + len(self.sim.amplifier_memory or [])
        size = min(_BLOCK, fft.next_fast_len(count + 2 * margin))
        hop = size - 2 * margin
        repeated = np.tile(waveform, 2 + (count + size) // waveform.shape[1])[:, (first - margin) % waveform.shape[1] :]
        blocks = sliding_window_view(repeated, size, axis=1)[:, :count:hop]
        sent = np.empty((*blocks.shape[:2], hop), np.complex64)
        for start in range(0, blocks.shape[1], _BLOCKS_AT_ONCE):
            some = slice(start, start + _BLOCKS_AT_ONCE)
            samples: Array = self._mix(blocks[:, some]) * 10 ** (gain_db / 20)
            if sim.amplifier_memory or sim.amplifier_saturation_db != "off" or offset:
                spectra = self._amplify(fft.fft(samples), oversampling)
                samples = fft.ifft(impairments.keep_in_band(spectra, offset), overwrite_x=True)
            sent[:, some] = samples[..., margin:-margin]
        return sent.reshape(len(sent), -1)[:, :count]

    def _amplify(self, spectra: Array, oversampling: int) -> Array:
        sim = self.sim
        if sim.amplifier_memory:
            spectra = spectra * fft.fft(fixed_taps(sim.amplifier_memory, oversampling), spectra.shape[-1])
        if sim.amplifier_saturation_db == "off":
            return spectra
        saturation_power = self._signal_power * 10 ** (sim.amplifier_saturation_db / 10)
        return impairments.amplify(spectra, saturation_power, sim.amplifier_smoothness, sim.amplifier_phase_rad)

    def _propagate(
        self, emission: Emission, users: slice, ppm: float, count: int, take: Take, *rngs: np.random.Generator
    ) -> Array:
        sim, (delay_rng, channel_rng, phase_rng) = self.sim, rngs
        speed = 1 + ppm * 1e-6
        carrier_hz = emission.center_frequency_hz * speed + sim.carrier_offset_hz
        offset = (carrier_hz - take.center_frequency_hz) / self.sample_rate_hz

        # The receiver's sample 0 hears the transmitter's sample `first + fraction`.
        first = int(delay_rng.integers(emission.waveform.shape[1])) if emission.position is None else emission.position
        fraction = delay_rng.random() * sim.fractional_delay
        multipath = self._multipath(take.oversampling)
        history = multipath.length - 1
        lead = int(history * speed) + REACH + 1
        span = lead + int(count * speed) + REACH + 2
        sent = self._transmit(emission.waveform[users], first - lead, span, emission.gain_db, offset, take.oversampling)
        if speed != 1 or fraction:
            times = np.linspace(
                lead + fraction - speed * history, lead + fraction + speed * (count - 1), history + count
            )
            sent = np.stack([resample(antenna, times) for antenna in sent])
        else:
            sent = sent[:, lead - history : lead + count]

        frame_starts = np.arange(-first % take.frame_length, (count - 1) * speed, take.frame_length) / speed
        received = multipath.apply(sent, frame_starts.astype(int), channel_rng, users)
        if offset or sim.random_phase or sim.phase_noise_hz:
            start, linewidth = phase_rng.random() * sim.random_phase, sim.phase_noise_hz / self.sample_rate_hz
            received *= impairments.carrier(count, start, offset, linewidth, phase_rng)
        return received
