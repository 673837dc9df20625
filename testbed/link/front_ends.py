"""A transmitter or a receiver on another computer, as part of a local station."""

from contextlib import suppress
from typing import Any

from testbed.captures.errors import RadioError
from testbed.link import messages
from testbed.link.client import Client
from testbed.link.wire import SILENCE_S
from testbed.radio.frontend import Recorded, Sending, Take
from testbed.run_files.changes import ChangedExperiment


def _info(client: Client) -> messages.FrontEndInfo:
    if (info := client.welcome().front_end) is None:
        raise messages.MalformedMessage("The radio host did not describe its radio.")
    return info


class RemoteTransmitter:
    def __init__(self, client: Client) -> None:
        self._client, info = client, _info(client)
        self.channels, self.sample_rate_hz = info.channels, info.sample_rate_hz

    def start(self, sending: Sending) -> dict[str, Any]:
        call = messages.Start(
            request=sending.request,
            center_frequency_hz=sending.center_frequency_hz,
            first_channel=sending.first_channel,
        )
        return self._client.ask(call)[0].values

    def confirm(self) -> None:
        self._client.ask(messages.Confirm())

    def stop(self) -> None:
        call_id, reply = self._client.submit(messages.Stop()), None
        # A host that cannot be reached for this long has silenced itself, and one that has restarted is silent.
        with suppress(RadioError, ChangedExperiment):
            reply, _ = self._client.result(call_id, patience_s=SILENCE_S)
        if reply and reply.problem:
            raise RadioError(reply.problem.text)


class RemoteReceiver:
    def __init__(self, client: Client) -> None:
        self._client, info = client, _info(client)
        self.channels, self.sample_rate_hz = info.channels, info.sample_rate_hz
        self.converter_bits, self.finds_gain = info.converter_bits, info.finds_gain
        self._gain_db: float | None = None

    def gain_range_db(self, center_frequency_hz: float) -> tuple[float, float]:
        reply, _ = self._client.ask(messages.GainRange(center_frequency_hz=center_frequency_hz))
        low, high = messages.values_of(reply, messages.GainRangeValues).range_db
        return low, high

    def set_gain(self, gain_db: float) -> None:
        # Sent with each recording, so that it outlives a restart of the host.
        self._gain_db = float(gain_db)

    def record(self, count: int, take: Take) -> Recorded:
        call = messages.Record(count=count, center_frequency_hz=take.center_frequency_hz, gain_db=self._gain_db)
        reply, blob = self._client.ask(call)
        values = messages.values_of(reply, messages.RecordValues)
        integers = messages.integers_of(reply, blob, self.converter_bits)
        if integers.shape[:2] != (self.channels, count):
            raise messages.MalformedMessage("The radio host answered with another recording than was asked for.")
        return Recorded(integers, values.settings.model_dump(), values.overflow_flagged)
