"""Calling a radio host, through cuts and restarts: what has no answer yet is sent again."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from testbed.captures.errors import ConfigError, RadioError, TestbedError
from testbed.captures.schema import Array
from testbed.config.link import LinkSettings
from testbed.link.keys import load_keys
from testbed.link.messages import Bye, Call, Hello, MalformedMessage, Problem, Prompt, Reply, Welcome, decode, encode
from testbed.link.wire import SILENCE_S, STALL_S, Peer, Wire
from testbed.radio.frontend import StreamFault
from testbed.run_files.changes import ChangedExperiment, differences
from testbed.run_files.progress import say, say_seldom

# Long enough for the host to notice that an earlier holder was killed.
_BUSY_PATIENCE_S = SILENCE_S + 1
_POLL_S = 0.25


def error_of(problem: Problem) -> TestbedError:
    if problem.kind == "stream":
        return StreamFault(problem.text)
    return (ConfigError if problem.kind == "config" else RadioError)(problem.text)


class Client:
    def __init__(self, link: LinkSettings, address: str, listens: bool, hello: Hello) -> None:
        self._address, self._patience_s, self._hello = address, link.patience_s, hello
        self.wire = Wire(address, listens, load_keys(link), self)
        self._changed = threading.Condition()
        self._peers: list[Peer] = []
        self._host: Peer | None = None
        self._first: tuple[str, Welcome] | None = None
        self._problem: Problem | None = None
        # How the host differs from what it first was. While it does, nothing that it says counts.
        self._changes: list[str] = []
        self._unanswered: dict[int, tuple[bytes, memoryview | None]] = {}
        self._replies: dict[int, tuple[Reply, Array]] = {}
        self._last_id = 0

    def welcome(self) -> Welcome:
        self._wait(lambda: self._first is not None, self._patience_s)
        assert self._first is not None
        return self._first[1]

    def submit(self, call: Call) -> int:
        with self._changed:
            self._last_id += 1
            self._unanswered[self._last_id] = message = encode(call.model_copy(update={"id": self._last_id}))
            if self._host:
                self.wire.send(self._host, *message)
            return self._last_id

    def result(self, call_id: int, patience_s: float | None = None) -> tuple[Reply, Array]:
        try:
            self._wait(lambda: call_id in self._replies, self._patience_s if patience_s is None else patience_s)
            return self._replies[call_id]
        finally:
            self.forget(call_id)

    def forget(self, call_id: int) -> None:
        with self._changed:
            self._unanswered.pop(call_id, None)
            self._replies.pop(call_id, None)

    def ask(self, call: Call, patience_s: float | None = None) -> tuple[Reply, Array]:
        reply, blob = self.result(self.submit(call), patience_s)
        if reply.problem:
            raise error_of(reply.problem)
        return reply, blob

    def say_bye(self) -> None:
        for peer in list(self._peers):
            self.wire.send(peer, *encode(Bye()))

    def _wait(self, done: Callable[[], bool], patience_s: float) -> None:
        """Patience runs only while no host is there."""
        absent_since, busy_since = time.monotonic(), None
        with self._changed:
            while not done():
                if self._changes:
                    raise ChangedExperiment(
                        f"The radio host at {self._address} came back with other settings: {'; '.join(self._changes)}. "
                        "Restore them there and resume, or start a new run."
                    )
                now, problem, self._problem = time.monotonic(), self._problem, None
                if problem:
                    busy_since = busy_since or now
                    if problem.kind != "busy" or now - busy_since > (patience_s if self._first else _BUSY_PATIENCE_S):
                        raise error_of(problem)
                    self._changed.wait(_POLL_S)
                    for peer in self._peers if self._host is None else []:
                        self.wire.send(peer, *encode(self._hello))
                elif self._host:
                    absent_since, busy_since = now, None
                # A host that is connected but has not welcomed us yet is opening its devices.
                elif now - absent_since > max(patience_s, STALL_S if self._peers and not self._first else 0):
                    raise RadioError(
                        f"No radio host answered at {self._address} for {patience_s:g} s. Start `testbed serve` there, "
                        "or check the network. A run resumes with the same command and --out."
                    )
                elif now - absent_since > 2:
                    say_seldom(f"Waiting for the radio host at {self._address}")
                if not done():
                    self._changed.wait(_POLL_S)

    def joined(self, peer: Peer) -> None:
        with self._changed:
            self._peers.append(peer)
            self._greet(peer)

    def _greet(self, peer: Peer) -> None:
        # One run never mixes two hosts' radios.
        if self._first is None or peer.key == self._first[0]:
            self.wire.send(peer, *encode(self._hello))

    def received(self, peer: Peer, header: bytes, blob: Array) -> None:
        message: Any
        try:
            message = decode(header, blob)
        except MalformedMessage as error:
            message = Reply(problem=Problem(kind="protocol", text=str(error)))
        with self._changed:
            if isinstance(message, Prompt):
                self._host = None if peer is self._host else self._host
                self._greet(peer)
            elif isinstance(message, Hello):
                self._problem = Problem(
                    kind="config", text="The other side is a trainer too. Run `testbed serve` there."
                )
            elif isinstance(message, Welcome):
                self._on_welcome(peer, message)
            elif isinstance(message, Reply) and self._host in (None, peer) and not self._changes:
                if message.id is None:
                    self._problem = message.problem
                elif self._unanswered.pop(message.id, None):
                    self._replies[message.id] = message, blob
            self._changed.notify_all()

    def _on_welcome(self, peer: Peer, welcome: Welcome) -> None:
        self._first = self._first or (peer.key, welcome)
        key, first = self._first
        if peer.key != key:
            self.wire.send(peer, *encode(Bye()))
            return
        self._changes = differences(first.settings, welcome.settings) or differences(dict(first), dict(welcome))
        if self._changes:
            self._host = None
        elif peer is not self._host:
            self._host, self._problem = peer, None
            for message in self._unanswered.values():
                self.wire.send(peer, *message)

    def left(self, peer: Peer) -> None:
        with self._changed:
            self._peers.remove(peer)
            if peer is self._host:
                self._host = None
                say(f"Lost the radio host at {self._address}; reconnecting.")

    def trouble(self, text: str, refused: bool) -> None:
        with self._changed:
            # Once a host has been reached, a failed handshake is more likely a tunnel with nothing behind it.
            if refused and self._first is None:
                self._problem = Problem(kind="radio", text=text)
                self._changed.notify_all()
            else:
                say_seldom(text)


@contextmanager
def connected(link: LinkSettings, address: str, listens: bool, **hello: Any) -> Iterator[Client]:
    client = Client(link, address, listens, Hello(session=secrets.token_hex(16), **hello))
    with client.wire:
        try:
            yield client
        finally:
            client.say_bye()
