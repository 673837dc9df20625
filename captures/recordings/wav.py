"""IQ WAV files, as SDR#, HDSDR, SDRuno and SDR++ write them: I on the left, Q on the right."""

import warnings

import numpy as np

from testbed.captures.recordings.contents import HELD_BYTES
from testbed.captures.recordings.numbers import Numbers
from testbed.captures.recordings.recording import Reading, Recording
from testbed.captures.recordings.samples import Piece
from testbed.captures.schema import Array

MAX_UNMAPPED_BYTES = 2**30


def _read(reading: Reading) -> tuple[int, Array]:
    from scipy.io import wavfile

    with warnings.catch_warnings(record=True) as remarks:
        warnings.simplefilter("always")
        try:
            return wavfile.read(reading.path, mmap=True)
        except ValueError as error:
            if "mmap" not in str(error):
                raise
            is_cut = "container size" not in str(error)
        if is_cut:
            reading.damage("was cut: its header promises more samples than it holds")
        if reading.path.stat().st_size > MAX_UNMAPPED_BYTES:
            raise ValueError("a WAV file that is cut or has 24 bits cannot be mapped, and this one is over 1 GiB")
        try:
            rate_hz, values = wavfile.read(reading.path)
        except ValueError as error:
            raise ValueError("it was cut inside a sample") from error
    if not is_cut and any("EOF" in str(remark.message) for remark in remarks):
        reading.damage("was cut: it is shorter than its header says")
    return rate_hz, values


def read_wav(reading: Reading) -> Recording:
    rate_hz, values = _read(reading)
    tracks = np.atleast_2d((np.array(values) if values.nbytes <= HELD_BYTES else values).T)
    if len(tracks) > 2:
        reading.notes.append(f"Its {len(tracks)} tracks are {'real' if len(tracks) % 2 else 'pairs of I and Q'}.")
    real, imag = (tracks, None) if len(tracks) % 2 else (tracks[::2], tracks[1::2])
    return reading.recording("WAV", [Piece(Numbers(real, imag, values.dtype))], sample_rate_hz=float(rate_hz))
