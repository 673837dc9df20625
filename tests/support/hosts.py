"""Real `testbed serve` processes, their keys, and a relay that can delay or cut what passes."""

import queue
import socket
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest
import tomli_w
from emulators.world import LoopbackServer, eventually
from helpers import COMMAND

from testbed.link.keys import make_key


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


def public_key(name):
    return make_key(f"{name}.key").public


def link_settings(name, peers, **settings):
    public_key(name)
    link = {
        "key_file": str(Path(f"{name}.key").absolute()),
        "peers": [public_key(peer) for peer in peers],
        "patience_s": 60,
    }
    return {f"link.{key}": value for key, value in (link | settings).items()}


class Process:
    """A testbed command with its own config file and log."""

    def __init__(self, name, arguments, settings, command=COMMAND):
        self._config, self._settings = Path(f"{name}.toml"), settings
        self._command, self._log = [*command, *arguments, "-c", f"{name}.toml"], Path(f"{name}.log")
        self.start()

    def start(self, changes=None):
        self._config.write_text(tomli_w.dumps(self._settings | (changes or {})))
        with self._log.open("a") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self, changes=None):
        """With the first settings and these changes."""
        self.kill()
        self.start(changes)

    @property
    def log(self):
        return self._log.read_text()

    def says(self, text):
        eventually(lambda: text in self.log or self.process.poll() is not None)
        assert text in self.log, self.log
        return True


@pytest.fixture
def start():
    started = []

    def start(*arguments, **options):
        started.append(Process(*arguments, **options))
        return started[-1]

    yield start
    for each in started:
        each.kill()


@pytest.fixture
def serve(start):
    """Starts a listening host, and returns it with the settings of a trainer that it lets in."""

    def serve(settings=None, name="host", **options):
        address = free_address()
        host = start(name, ["serve"], link_settings(name, ["trainer"], listen=address) | (settings or {}), **options)
        assert host.says("Offering")
        return host, link_settings("trainer", [name], connect=address)

    return serve


class Relay:
    """Passes TCP on to `address`, each way after `delay_s`. While `passing` is clear, nothing gets through."""

    def __init__(self, address, delay_s=0.0):
        self._port, self._delay_s = int(address.rpartition(":")[2]), delay_s
        self.passing, self.bytes_out, self.bytes_back, self.seen = threading.Event(), 0, 0, bytearray()
        self.passing.set()
        self.server = LoopbackServer(self._talk)
        self.address = f"tcp://127.0.0.1:{self.server.port}"

    def _talk(self, _, caller):
        with socket.create_connection(("127.0.0.1", self._port)) as callee:
            callee.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._pump, args=(callee, caller, "bytes_back"), daemon=True).start()
            self._pump(caller, callee, "bytes_out")

    def _pump(self, source, target, counter):
        under_way = queue.SimpleQueue()

        def deliver():
            with suppress(OSError):
                for due, data in iter(under_way.get, None):
                    time.sleep(max(0, due - time.monotonic()))
                    self.passing.wait()
                    target.sendall(data)
                self.passing.wait()
                target.shutdown(socket.SHUT_RDWR)

        delivery = threading.Thread(target=deliver, daemon=True)
        delivery.start()
        with suppress(OSError):
            while data := source.recv(2**20):
                setattr(self, counter, getattr(self, counter) + len(data))
                self.seen += data[: max(0, 2**20 - len(self.seen))]
                under_way.put((time.monotonic() + self._delay_s, data))
        under_way.put(None)
        delivery.join()
