"""`testbed serve`: one holder at a time, each call carried out once, and silence when the holder is lost.

Radios are driven on the main thread, where signals arrive. The wire's thread admits and drops peers.
"""

import queue
import threading
from contextlib import ExitStack
from typing import NoReturn

from testbed.captures.errors import ConfigError, RadioError, TestbedError
from testbed.captures.schema import Array, Schema
from testbed.config.schema import Config
from testbed.link.keys import load_keys
from testbed.link.messages import Bye, Call, Hello, MalformedMessage, Problem, Prompt, Reply, decode, encode
from testbed.link.services import SERVICES, Answer, Service
from testbed.link.wire import Peer, Wire
from testbed.radio.frontend import StreamFault
from testbed.radio.interrupts import exit_through_cleanup
from testbed.radio.station import RejectedCapture
from testbed.run_files.progress import say, say_seldom

# Both bound the memory that a peer can make this host hold. A client stays below them.
MAX_PENDING = 8
_KEPT_ANSWER_BYTES = 2**26
_TICK_S = 0.25


class Host:
    def __init__(self, config: Config) -> None:
        link = config.link
        if link.address is None:
            raise ConfigError(
                'serve needs link.listen or link.connect, such as --set link.listen="tcp://0.0.0.0:5555".'
            )
        self._config, self._wire = config, Wire(link.address, bool(link.listen), load_keys(link), self)
        self._lock, self._jobs = threading.Lock(), queue.SimpleQueue[tuple[int, Call | None]]()
        self._holder: Peer | None = None
        self._hello = Hello(session="", wants=link.offer, seed=config.seed)
        # Counts the times that the radio was let go. Work from an earlier term was aborted, and is not answered.
        self._term = 0
        self._pending: set[int] = set()
        self._answers: dict[int, Answer] = {}
        self._service: Service | None = None
        self._opened_for: Hello | None = None
        self._radios = ExitStack()

    def run(self) -> NoReturn:
        link = self._config.link
        with exit_through_cleanup(), self._wire, self._radios:
            self._open(self._hello)
            say(f"Offering a {link.offer}, {'listening on' if link.listen else 'calling'} {link.address}")
            while True:
                self._step()

    def _open(self, hello: Hello) -> Service:
        """Each holder gets a fresh station, as in a local run: its own seed, and gain and offset found anew."""
        if self._service is None or (hello.wants == "station" and hello != self._opened_for):
            self._close()
            self._service, self._opened_for = SERVICES[hello.wants](self._config, hello, self._radios), hello
        return self._service

    def _close(self) -> None:
        self._service = None
        try:
            self._radios.close()
        except RadioError as error:
            say_seldom(str(error))

    def _step(self) -> None:
        try:
            term, call = self._jobs.get(timeout=_TICK_S)
        except queue.Empty:
            term, call = -1, None
        try:
            # Before the test below, so that an abort after that test is not undone.
            if self._service:
                self._service.tick()
            if term != self._term:
                return
            earlier, service = self._service, self._open(self._hello)
            if term != self._term:
                return
            # Radios that were opened afresh may be others, which the holder must hear before the answer.
            if call is None or service is not earlier:
                self._tell(self._holder, service.welcome)
            if call is None:
                return
            reply, integers = service.answer(call)
        # Whatever one call does, the host goes on.
        except Exception as error:
            reply, integers = _failure(error)
            say_seldom(f"Refused or failed: {error}")
            # The device may have been unplugged, so the next call opens it afresh.
            if type(error) is RadioError:
                self._close()
        with self._lock:
            if term != self._term:
                return
            if call:
                reply = reply.model_copy(update={"id": call.id})
                self._pending.remove(call.id)
                self._remember(call.id, (reply, integers))
            self._tell(self._holder, reply, integers)

    def _remember(self, call_id: int, answer: Answer) -> None:
        self._answers[call_id] = answer
        while len(self._answers) > MAX_PENDING or (
            len(self._answers) > 1
            and sum(kept.nbytes for _, kept in self._answers.values() if kept is not None) > _KEPT_ANSWER_BYTES
        ):
            del self._answers[next(iter(self._answers))]

    def _tell(self, peer: Peer | None, message: Schema, integers: Array | None = None) -> None:
        # A peer that never reads gets no more.
        if peer and len(peer.outbox) <= 2 * MAX_PENDING:
            self._wire.send(peer, *encode(message, integers))

    def joined(self, peer: Peer) -> None:
        self._tell(peer, Prompt())

    def received(self, peer: Peer, header: bytes, blob: Array) -> None:
        try:
            message = decode(header, blob)
        except MalformedMessage as error:
            say_seldom(str(error))
            self._tell(peer, Reply(id=error.call_id, problem=Problem(kind="protocol", text=str(error))))
            return
        if isinstance(message, Hello):
            self._admit(peer, message)
        elif isinstance(message, Bye):
            self._release(peer, "has finished")
        elif isinstance(message, Call):
            self._accept(peer, message)
        elif isinstance(message, Prompt):
            say_seldom("The other side is a radio host too. Run `serve` on one side and an experiment on the other.")

    def _admit(self, peer: Peer, hello: Hello) -> None:
        with self._lock:
            if hello.wants != (offer := self._config.link.offer):
                problem = Problem(
                    kind="config", text=f"The radio host offers a {offer}, not a {hello.wants}; see its link.offer."
                )
            elif self._holder and (hello != self._hello or peer.key != self._holder.key):
                problem = Problem(
                    kind="busy", text=f"Another trainer holds the {offer}. Try again when it has finished."
                )
            else:
                if hello != self._hello:
                    self._hello, self._answers = hello, {}
                if peer is not self._holder:
                    say(f"The peer {peer.key} holds the {offer}.")
                self._holder = peer
                self._jobs.put((self._term, None))
                return
        say_seldom(f"Turned away {peer.key}: {problem.text}")
        self._tell(peer, Reply(problem=problem))

    def _accept(self, peer: Peer, call: Call) -> None:
        with self._lock:
            if peer is not self._holder:
                self._tell(peer, Prompt())
            elif call.id in self._answers:
                self._tell(peer, *self._answers[call.id])
            elif call.id in self._pending:
                return
            elif len(self._pending) >= MAX_PENDING:
                self._tell(
                    peer,
                    Reply(
                        id=call.id, problem=Problem(kind="protocol", text=f"More than {MAX_PENDING} calls are waiting.")
                    ),
                )
            else:
                self._pending.add(call.id)
                self._jobs.put((self._term, call))

    def left(self, peer: Peer) -> None:
        self._release(peer, "was lost")

    def _release(self, peer: Peer, how: str) -> None:
        with self._lock:
            if peer is not self._holder:
                return
            self._holder, self._pending, self._term = None, set(), self._term + 1
        try:
            if service := self._service:
                service.abort()
            say(f"The peer {peer.key} {how}. The transmitter is off.")
        except RadioError as error:
            say(str(error))

    def trouble(self, text: str, refused: bool) -> None:
        say_seldom(text)


def _failure(error: Exception) -> Answer:
    if isinstance(error, RejectedCapture):
        problem, capture = Problem(kind="rejected", text=str(error), faults=error.faults), error.capture
        if capture:
            return Reply(problem=problem, readback=capture.settings, channels=len(capture.integers)), capture.integers
    elif isinstance(error, StreamFault):
        problem = Problem(kind="stream", text=error.kind)
    elif isinstance(error, ConfigError):
        problem = Problem(kind="config", text=str(error))
    else:
        problem = Problem(kind="radio", text=str(error) if isinstance(error, TestbedError) else repr(error))
    return Reply(problem=problem), None
