"""Recordings that a channel model makes up, which a receiver takes as it takes real ones."""

import numpy as np

from testbed.captures.request import CodedFrames
from testbed.captures.schema import Array
from testbed.models.channels.fitting import ChannelModel
from testbed.radio.waveform.framing import waveform_of
from testbed.radio.waveform.streams import derive_seed


def generated_samples(model: ChannelModel, request: CodedFrames, antennas: int = 1) -> Array:
    """[antenna, sample], from the middle of the last frame until each frame has come whole."""
    length = request.frame.radio_length
    frames = waveform_of(request).reshape(request.count, -1).take(range(-1, request.count + 1), axis=0, mode="wrap")
    draws = [model.sample(frames, derive_seed(request.seed, antenna)).ravel() for antenna in range(antennas)]
    return np.stack(draws)[:, length // 2 :]
