"""The block error rate that a channel model predicts, beside the one measured on the same frames."""

from typing import Any

import numpy as np

from testbed.captures.capture import Capture
from testbed.captures.request import CodedFrames
from testbed.captures.schema import Array
from testbed.experiments.bench import Bench, with_noise
from testbed.experiments.comparison.error_counting import Tally, pooled
from testbed.experiments.frames import frames_request
from testbed.models.channels.fitting import ChannelModel
from testbed.models.transceiver.chain import exact_transceiver
from testbed.radio.station import capture_length
from testbed.radio.waveform.framing import waveform_of
from testbed.radio.waveform.receiver import receive

# A few captures can only tell rates apart where errors are plentiful.
_INFORMATIVE_RATE = 0.3
_STEP_DB = 0.5

Heard = list[tuple[CodedFrames, Array]]


def _block_errors(bench: Bench, heard: Heard, snr_db: float) -> dict[str, Any]:
    levels = [reception.levels for request, samples in heard if (reception := receive(samples, request))]
    added, tally = pooled(levels).noise_to_reach(snr_db) if levels else 0.0, Tally()
    for index, (request, samples) in enumerate(heard):
        reception = receive(with_noise(samples, added, bench.seed("prediction", index)), request)
        tally.count(
            request, exact_transceiver(request.constellation).decode(reception, request, bench.config.autoencoder)
        )
    return {"snr_db": snr_db, "block_error_rate": tally.blocks.rate, "interval": tally.blocks.interval()}


def measured_errors(bench: Bench, captures: list[Capture]) -> dict[str, Any]:
    """At the first SNR, from the training SNR upwards, at which most blocks decode."""
    heard, snr_db = (
        [(frames_request(capture), capture.samples[:1]) for capture in captures],
        bench.config.training_snr_db,
    )
    for step in range(40):
        if (errors := _block_errors(bench, heard, snr_db + step * _STEP_DB))["block_error_rate"] < _INFORMATIVE_RATE:
            break
    return errors


def predicted_errors(bench: Bench, model: ChannelModel, captures: list[Capture], snr_db: float) -> dict[str, Any]:
    heard = []
    for index, request in enumerate(map(frames_request, captures)):
        period = model.sample(waveform_of(request).reshape(request.count, -1), seed=index).ravel()
        heard.append((request, np.resize(np.roll(period, request.frame.length // 2), (1, capture_length(request)))))
    return _block_errors(bench, heard, snr_db)
