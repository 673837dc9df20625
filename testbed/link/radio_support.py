"""What a local station takes from the application: radios on other computers, and fitted channel models."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from testbed.config.link import LinkSettings
from testbed.link.client import Client, connected
from testbed.link.front_ends import RemoteReceiver, RemoteTransmitter
from testbed.radio.frontend import LearnedChannel


@dataclass(frozen=True)
class RadioSupport:
    link: LinkSettings
    resources: ExitStack
    host_settings: dict[str, Any] = field(default_factory=dict)
    """Those of the remote radios opened so far, each key after the radio that it belongs to."""
    _opened: Counter[str] = field(default_factory=Counter)

    def _client(self, address: str, wants: str) -> Client:
        client = self.resources.enter_context(connected(self.link, address, listens=False, wants=wants))
        self._opened[wants] += 1
        radio = f"remote {wants} {self._opened[wants]}"
        self.host_settings.update({f"{radio}: {key}": value for key, value in client.welcome().settings.items()})
        return client

    def remote_transmitter(self, address: str) -> RemoteTransmitter:
        return RemoteTransmitter(self._client(address, "transmitter"))

    def remote_receiver(self, address: str) -> RemoteReceiver:
        return RemoteReceiver(self._client(address, "receiver"))

    def learned_channel(self, path: str) -> LearnedChannel:
        from testbed.run_files.weights import load_channel_model

        return load_channel_model(path)
