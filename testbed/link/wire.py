"""Authenticated, encrypted connections that carry messages of any size and notice when a peer is gone.

A message is a small header and a blob. The blob travels in chunks, so that ZeroMQ's queues stay short.
Nothing is resent here: what was under way when a peer left is dropped.

Whether a peer is there is decided by ZeroMQ's heartbeats, which need no GIL: UHD holds that for seconds while it
opens a device. They close a dead connection but do not tell a listener which one, so it finds out by sending a beat.
"""

import itertools
import math
import socket
import struct
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import zmq
from zmq.auth.thread import ThreadAuthenticator
from zmq.utils.monitor import recv_monitor_message

from testbed.captures.errors import ConfigError
from testbed.captures.schema import Array
from testbed.link.keys import Keys
from testbed.radio.station import MAX_CAPTURE_SAMPLES

# A peer that says nothing for this long is gone. It leaves time to silence a transmitter within 5 s.
SILENCE_S = 3.0
# The same for a peer whose process answers, but not its Python. An X310 may wait 30 s for its reference.
STALL_S = 120.0
CHUNK_BYTES = 2**18
MAX_BLOB_BYTES = 8 * MAX_CAPTURE_SAMPLES

_BEAT_S = 0.25
_QUEUED_CHUNKS = 32
_DOMAIN = "ota-testbed"
_BEAT, _HEADER, _CHUNK = b"B", b"H", b"C"
_BLOB_SIZE = struct.Struct("<Q")
_HANDSHAKE_FAILURES = (zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL, zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL)


@dataclass(eq=False)
class Peer:
    """One connection. A peer that comes back is a new one."""

    route: bytes
    key: str
    heard_at: float = field(default_factory=time.monotonic)
    outbox: deque[Iterator[bytes]] = field(default_factory=deque)
    unsent: bytes | None = _BEAT
    header: bytes | None = None
    blob: Array = field(default_factory=lambda: np.empty(0, np.uint8))
    filled: int = 0


class Handler(Protocol):
    """Called on the wire's own thread, so each must return quickly."""

    def joined(self, peer: Peer) -> None: ...

    def received(self, peer: Peer, header: bytes, blob: Array) -> None: ...

    def left(self, peer: Peer) -> None: ...

    def trouble(self, text: str, refused: bool) -> None:
        """`refused`: this side's call was turned away, as opposed to a stranger's."""


def _frames(header: bytes, blob: memoryview) -> Iterator[bytes]:
    yield _HEADER + _BLOB_SIZE.pack(len(blob)) + header
    for first in range(0, len(blob), CHUNK_BYTES):
        yield _CHUNK + blob[first : first + CHUNK_BYTES]


class Wire:
    """The listening side is the CURVE server. Both sides must know each other's key."""

    def __init__(self, address: str, listens: bool, keys: Keys, handler: Handler) -> None:
        self._address, self._listens, self._keys, self._handler = address, listens, keys, handler
        self._peers: dict[bytes, Peer] = {}
        self._candidates = itertools.cycle(keys.peers)
        self._server_key, self._failures, self._redial_at = next(self._candidates), 0, 0.0
        self._socket: Any = None
        self._monitor: Any = None
        self._closing, self._connected_at, self._disconnected_at = False, -math.inf, -math.inf
        self._thread = threading.Thread(target=self._run, name="link", daemon=True)

    def __enter__(self) -> "Wire":
        with ExitStack() as resources:
            self._context = zmq.Context()
            resources.callback(self._context.term)
            self._wake_out, self._wake_in = (resources.enter_context(end) for end in socket.socketpair())
            self._wake_in.setblocking(False)
            if self._listens:
                authenticator = ThreadAuthenticator(self._context)
                authenticator.start()
                resources.callback(authenticator.stop)
                authenticator.configure_curve_callback(_DOMAIN, self)
            resources.callback(self._hang_up, linger_ms=200)
            self._open()
            self._thread.start()
            self._resources = resources.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing = True
        self._wake()
        self._thread.join()
        self._resources.close()

    def callback(self, domain: str, key: bytes) -> bool:
        """The authenticator's question: may this key come in?"""
        if not (allowed := key.decode() in self._keys.peers):
            self._handler.trouble(f"Refused the key {key.decode()}, which is not in link.peers.", refused=False)
        return allowed

    def send(self, peer: Peer, header: bytes, blob: memoryview | None = None) -> None:
        """From any thread. The blob must not change until it has gone."""
        peer.outbox.append(_frames(header, blob or memoryview(b"")))
        self._wake()

    def _wake(self) -> None:
        with suppress(OSError):
            self._wake_in.send(b"!")

    def _open(self) -> None:
        self._socket = link = self._context.socket(zmq.ROUTER if self._listens else zmq.DEALER)
        link.curve_secretkey, link.curve_publickey = self._keys.secret.encode(), self._keys.public.encode()
        link.maxmsgsize, link.ipv6 = 2 * CHUNK_BYTES, "[" in self._address
        link.sndhwm = link.rcvhwm = _QUEUED_CHUNKS
        link.heartbeat_ivl, link.heartbeat_timeout = round(1000 * _BEAT_S), round(1000 * (SILENCE_S - _BEAT_S))
        link.handshake_ivl = link.connect_timeout = round(1000 * SILENCE_S)
        self._monitor = link.get_monitor_socket(addr=f"inproc://monitor-{time.monotonic_ns()}")
        try:
            if self._listens:
                link.curve_server, link.router_mandatory, link.zap_domain = True, True, _DOMAIN.encode()
                # Without an authenticator, anyone would be let in. Where this draft option exists, nobody is.
                with suppress(zmq.ZMQError):
                    link.setsockopt(zmq.ZAP_ENFORCE_DOMAIN, 1)
                link.bind(self._address)
            else:
                link.curve_serverkey = self._server_key.encode()
                link.connect(self._address)
                link.send(_BEAT)
        except zmq.ZMQError as error:
            verb = "listen on" if self._listens else "connect to"
            raise ConfigError(
                f"Cannot {verb} {self._address}: {error.strerror}. Check the address, or choose another port."
            ) from error

    def _hang_up(self, linger_ms: int = 0) -> None:
        if self._socket is not None:
            self._socket.disable_monitor()
            if self._monitor is not None:
                self._monitor.close(0)
            self._socket.close(linger_ms)
            self._socket = None

    def _drop(self, peer: Peer | None) -> None:
        """A caller starts afresh, so that no half-sent message survives."""
        if peer:
            del self._peers[peer.route]
            self._handler.left(peer)
        if not self._listens:
            self._hang_up()
            self._redial_at = time.monotonic() + _BEAT_S

    def _run(self) -> None:
        beat_at = 0.0
        while True:
            closing = self._closing
            # Every peer gets its turn, so this is a list and not a generator.
            waiting = [self._flush(peer) for peer in list(self._peers.values())]
            if closing:
                return
            if self._socket is None and time.monotonic() >= self._redial_at:
                self._open()
            poller = zmq.Poller()
            for source in filter(None, (self._wake_out, self._socket, self._socket and self._monitor)):
                poller.register(source, zmq.POLLIN)
            ready = dict(poller.poll(1 if any(waiting) else round(1000 * _BEAT_S / 2)))
            if self._wake_out.fileno() in ready:
                self._wake_out.recv(4096)
            if self._socket in ready:
                self._read()
            if self._socket is not None and self._monitor in ready:
                self._on_event(recv_monitor_message(self._monitor)["event"])
            if (now := time.monotonic()) >= beat_at:
                beat_at = now + _BEAT_S
                for peer in list(self._peers.values()):
                    self._beat(peer, now)

    def _beat(self, peer: Peer, now: float) -> None:
        if now - peer.heard_at > STALL_S:
            self._drop(peer)
        # Beats would fill a stalled peer's queue, and then its heartbeats would not be read either.
        elif now - max(peer.heard_at, self._disconnected_at) < SILENCE_S:
            peer.unsent = peer.unsent or _BEAT

    def _flush(self, peer: Peer) -> bool:
        """Returns whether something is left to send."""
        for _ in range(_QUEUED_CHUNKS):
            while peer.unsent is None and peer.outbox:
                if (frame := next(peer.outbox[0], None)) is None:
                    peer.outbox.popleft()
                peer.unsent = frame
            if peer.unsent is None:
                return False
            try:
                parts = [peer.route, peer.unsent] if self._listens else [peer.unsent]
                self._socket.send_multipart(parts, zmq.NOBLOCK, copy=False)
                peer.unsent = None
            except zmq.Again:
                return True
            except zmq.ZMQError:
                self._drop(peer)
                return False
        self._wake()
        return True

    def _on_event(self, event: int) -> None:
        now = time.monotonic()
        if self._listens:
            if event == zmq.EVENT_DISCONNECTED:
                self._disconnected_at = now
            if event == zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL:
                text = (
                    "A caller failed the handshake. If it is yours, its link.peers "
                    f"needs this host's key, {self._keys.public}"
                )
                self._handler.trouble(text, refused=False)
        elif event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            self._handler.trouble(
                f"{self._address} refused this host's key. Add it to link.peers there: {self._keys.public}",
                refused=True,
            )
            self._drop(None)
            self._redial_at += SILENCE_S
        elif event == zmq.EVENT_CONNECTED:
            self._connected_at = now
        elif event in _HANDSHAKE_FAILURES and now - self._connected_at > SILENCE_S - _BEAT_S:
            # It timed out. A listener that is opening a device cannot look up our key, which is no refusal.
            self._drop(None)
        elif event in _HANDSHAKE_FAILURES:
            # The listener's key must be named first, and only trying tells which of the peers it is.
            self._server_key, self._failures = next(self._candidates), self._failures + 1
            if self._failures % (len(self._keys.peers) + 3) == 0:
                text = (
                    f"{self._address} ends every handshake. Its key is not in link.peers "
                    "here, or no testbed listens behind it."
                )
                self._handler.trouble(text, refused=True)
            self._drop(None)
        elif event == zmq.EVENT_DISCONNECTED and self._peers:
            self._drop(self._peers[b""])

    def _read(self) -> None:
        for _ in range(_QUEUED_CHUNKS):
            try:
                parts = self._socket.recv_multipart(zmq.NOBLOCK, copy=False)
            except zmq.Again:
                return
            route, frame = parts[0].bytes if self._listens else b"", parts[-1]
            if route not in self._peers:
                self._peers[route] = Peer(route, frame.get("User-Id") if self._listens else self._server_key)
                self._failures = 0
                self._handler.joined(self._peers[route])
            self._assemble(self._peers[route], frame.buffer)

    def _assemble(self, peer: Peer, frame: memoryview) -> None:
        peer.heard_at, kind, body = time.monotonic(), frame[:1], frame[1:]
        if kind == _BEAT:
            return
        if kind == _HEADER and len(body) >= _BLOB_SIZE.size and _BLOB_SIZE.unpack_from(body)[0] <= MAX_BLOB_BYTES:
            peer.header, peer.filled = bytes(body[_BLOB_SIZE.size :]), 0
            peer.blob = np.empty(_BLOB_SIZE.unpack_from(body)[0], np.uint8)
        elif kind == _CHUNK and peer.header is None:
            return
        elif kind == _CHUNK and peer.filled + len(body) <= peer.blob.size:
            peer.blob.data[peer.filled : peer.filled + len(body)] = body
            peer.filled += len(body)
        else:
            # An empty header, which the handler refuses like any other malformed message.
            peer.header, peer.blob, peer.filled = b"", np.empty(0, np.uint8), 0
        if peer.filled == peer.blob.size:
            header, blob, peer.header, peer.blob = peer.header, peer.blob, None, np.empty(0, np.uint8)
            self._handler.received(peer, header or b"", blob)
