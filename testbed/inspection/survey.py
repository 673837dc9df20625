"""Levels, spectra and frames of a recording, in memory that does not grow with its length."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from scipy import fft

from testbed.captures.recordings.samples import Samples
from testbed.captures.request import FrameFormat
from testbed.captures.schema import Array
from testbed.radio.waveform.detection import Frame, find_frames
from testbed.run_files.progress import track

# A recording with more samples than this, over all channels, is examined in stretches.
EXAMINED_SAMPLES = 2**24
_STRETCHES = 256
_BLOCK_SAMPLES = 2**19
_COLUMNS = 1024


@dataclass(frozen=True)
class Survey:
    stretches: list[range]
    """What was examined: one for the whole recording, or several of equal length, evenly spaced."""
    power: Array
    """[channel], the mean."""
    peak: Array
    """[channel], the largest I or Q."""
    dc: Array
    """[channel]"""
    varies: Array
    """[channel]: whether any two samples differ."""
    spectrogram: Array
    """[column, frequency from low to high]: the mean power over the channels, 1 for a full-scale tone."""

    @property
    def examined(self) -> int:
        return sum(map(len, self.stretches))


def choose_stretches(samples: Samples, whole: bool) -> list[range]:
    channels, length = samples.shape
    if whole or samples.size <= EXAMINED_SAMPLES:
        return [range(length)]
    size = max(EXAMINED_SAMPLES // _STRETCHES // channels, min(2**12, EXAMINED_SAMPLES // channels))
    starts = np.linspace(0, length - size, EXAMINED_SAMPLES // channels // size).astype(np.int64).tolist()
    return [range(start, start + size) for start in starts]


def survey(samples: Samples, stretches: list[range]) -> Survey:
    channels, examined = len(samples), sum(map(len, stretches))
    # As many rows as columns for a short recording, so that neither time nor frequency is coarse.
    bins = min(int(np.clip(2 ** (examined.bit_length() // 2), 16, 512)), len(stretches[0]))
    step = max(1, _BLOCK_SAMPLES // channels // bins) * bins
    blocks = [stretch[first : first + step] for stretch in stretches for first in range(0, len(stretch), step)]
    spectra = sum(len(block) // bins for block in blocks)
    columns = min(spectra, _COLUMNS)
    window = np.hanning(bins + 2)[1:-1]
    window /= window.sum()

    energy, peak, total = np.zeros(channels), np.zeros(channels), np.zeros(channels, complex)
    varies, first_values = np.zeros(channels, bool), samples[:, :1]
    image, counts, done = np.zeros((columns, bins)), np.zeros(columns), 0
    for block in track(blocks, "Examining"):
        # In double precision, which holds the square of any value that a wrong datatype may give.
        values = samples[:, block.start : block.stop].astype(complex)
        energy, total = energy + np.vecdot(values, values).real, total + values.sum(axis=1)
        peak = np.maximum(peak, np.abs(values.view(float)).max(axis=1))
        varies |= (values != first_values).any(axis=1)
        count = len(block) // bins
        pieces = values[:, : count * bins].reshape(channels, count, bins)
        places = (done + np.arange(count)) * columns // spectra
        filled, firsts, sizes = np.unique(places, return_index=True, return_counts=True)
        if count:
            image[filled] += np.add.reduceat((np.abs(fft.fft(pieces * window)) ** 2).mean(axis=0), firsts)
        counts[filled] += sizes
        done += count
    spectrogram = fft.fftshift(image / counts[:, None], axes=1)
    return Survey(stretches, energy / examined, peak, total / examined, varies, spectrogram)


def frames_in(samples: Samples, stretches: list[range], frame: FrameFormat) -> list[Frame]:
    """Their offsets are in cycles a sample."""
    if len(stretches[0]) < len(samples):
        return []
    if len(stretches[0]) == samples.shape[1]:
        return find_frames(cast(Array, samples), 1.0, frame)
    return [
        replace(found, start=stretch.start + found.start)
        for stretch in stretches
        for found in find_frames(samples[:, stretch.start : stretch.stop], 1.0, frame)
    ]
