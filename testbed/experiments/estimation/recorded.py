"""Another testbed's recording as the input of `onebit`: measured channels, or raw samples."""

from pathlib import Path

import numpy as np

from testbed.captures.errors import ConfigError, DataError
from testbed.captures.recordings.arrays import read_arrays
from testbed.captures.request import FrameFormat
from testbed.config.loading import load_config, with_array, with_defaults
from testbed.config.onebit import PAPER_USERS
from testbed.config.schema import Config
from testbed.radio.simulator.measured import read_response
from testbed.radio.waveform.numerology import numerology
from testbed.radio.waveform.signals import mean_power
from testbed.radio.waveform.sounding import Sounded, SymbolTiming, least_squares


def through_measured_channels(config: Config, path: Path) -> Config:
    """The simulator with a file's responses as its channel, one measured point on each subcarrier."""
    if not config.radio.is_simulated or config.link.address:
        raise ConfigError(
            f"The channels in {path} can only be played through the simulator. Remove radio.*.backend and link.*."
        )
    response, frequencies = read_response(str(path), config.sim.arrays)
    spacing_hz = float(np.median(np.diff(np.sort(frequencies))))
    defaults = {
        "sim.preset": "awgn",
        "sim.redraw": "capture",
        "radio.sample_rate_hz": min(config.frame.fft_size * spacing_hz, float(np.ptp(frequencies)) / 0.8125),
        "onebit.all_subcarriers": frequencies.size >= config.frame.fft_size,
    }
    config = load_config(with_defaults(config, defaults), {"sim.response_file": path.absolute()})
    return with_array(config, min(len(response), PAPER_USERS), response.shape[2])


def read_training_symbols(path: Path, config: Config) -> Sounded:
    """Raw samples `rx` [antenna, sample] in which each user sends the 802.11 long training symbol twice.

    `lts_start` [user] is where each user's first one begins. That one is the pilot, the second the reference.
    """
    arrays, plan = read_arrays(path), numerology(FrameFormat())
    names = config.sim.arrays
    samples = arrays.require(names.samples or "rx", "--samples-name (sim.arrays.samples)")
    samples = np.atleast_2d(samples).astype(np.complex64)
    starts = arrays.require(names.starts or "lts_start", "--starts-name (sim.arrays.starts)").ravel().real
    size = plan.frame.fft_size
    if samples.ndim != 2 or not starts.size or starts.min() < 0 or starts.max() + 2 * size > samples.shape[1]:
        raise DataError(f"In {path}, rx must be [antenna, sample] and hold {2 * size} samples from each lts_start.")
    pilots = (np.eye(starts.size)[..., None] * plan.spread(plan.long_training)).astype(np.complex64)
    is_pilot = np.arange(2 * starts.size) < starts.size
    alignment = SymbolTiming(np.concatenate([starts, starts + size]), 0.0 * is_pilot, 0.0, plan.frame.prefix / 4, size)
    first, second = (least_squares(alignment.only(half).spectra(samples), pilots) for half in (is_pilot, ~is_pilot))
    noise = mean_power((first - second)[..., plan.used]) / 2
    signal = mean_power(second[..., plan.used]) - noise
    if not signal > noise > 0:
        raise DataError(f"{path} shows no repeated training symbol at lts_start. Check those positions.")
    return Sounded(samples, np.tile(pilots, (1, 2, 1)), is_pilot, alignment, second, noise / signal, signal, noise)


def prepare_recording(config: Config, path: Path) -> Config:
    """Measured channels come back as `sim.response_file`. Raw samples leave the settings as they are."""
    names = config.sim.arrays
    if names.samples or names.starts or (not names.response and "rx" in read_arrays(path)):
        read_training_symbols(path, config)
        return config
    return through_measured_channels(config, path)
