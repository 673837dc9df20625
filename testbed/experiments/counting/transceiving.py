"""Decoding a capture with several setups. The payload that was sent reaches only the count."""

from collections.abc import Sequence

from testbed.captures.request import CodedFrames
from testbed.config.schema import Config
from testbed.experiments.counting.error_counting import Outcome
from testbed.models.transceiver.chain import Transceiver
from testbed.radio.waveform.payload import payload_of
from testbed.radio.waveform.receiver import Reception


def outcomes_of(
    reception: Reception | None, request: CodedFrames, receivers: Sequence[Transceiver], config: Config
) -> list[Outcome]:
    sent, decoded = (
        payload_of(request).information,
        (each.decode(reception, request, config.autoencoder) for each in receivers),
    )
    return [Outcome.of(sent, each.indices, each.bits, request.count) for each in decoded]
