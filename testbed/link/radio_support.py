"""What a local station takes from the application: radios on other computers, and fitted channel models."""

from contextlib import ExitStack
from dataclasses import dataclass

from testbed.config.link import LinkSettings
from testbed.link.client import Client, connected
from testbed.link.front_ends import RemoteReceiver, RemoteTransmitter
from testbed.radio.frontend import LearnedChannel


@dataclass(frozen=True)
class RadioSupport:
    link: LinkSettings
    resources: ExitStack

    def _client(self, address: str, wants: str) -> Client:
        return self.resources.enter_context(connected(self.link, address, listens=False, wants=wants))

    def remote_transmitter(self, address: str) -> RemoteTransmitter:
        return RemoteTransmitter(self._client(address, "transmitter"))

    def remote_receiver(self, address: str) -> RemoteReceiver:
        return RemoteReceiver(self._client(address, "receiver"))

    def learned_channel(self, path: str) -> LearnedChannel:
        from testbed.run_files.weights import load_channel_model

        return load_channel_model(path).sample_at_unit_gain
