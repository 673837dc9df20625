"""The air between emulated radios."""

import itertools
import socket
import socketserver
import threading
import time

import numpy as np

import testbed
from testbed.radio.frontend import Take
from testbed.radio.simulator.air import Air, Emission

# At this receive gain, and each kind's nominal transmit gain, the link is as the simulator's settings say.
NOMINAL_RX_GAIN_DB = 30
_LEAD = 4096


class World:
    """Each transmitting unit offers `is_radiating`, `frequency_hz` and `emitted(count)`, [channel, sample]."""

    def __init__(self, **sim):
        self.sim = testbed.load_config({"sim": {"preset": "pluto-pair"} | sim}).sim
        self.transmitters = []
        self._seeds = itertools.count()
        self._servers = []

    def hear(self, antennas, count, frequency_hz, rate_hz):
        seed = next(self._seeds)
        position = _LEAD + int(np.random.default_rng(seed).integers(20000))
        active = [unit for unit in self.transmitters if unit.is_radiating]
        emission, users = None, 1
        if active:
            waveform = np.concatenate([unit.emitted(position + int(count * 1.03) + 2 * _LEAD) for unit in active])
            emission, users = Emission(waveform, active[0].frequency_hz, 0.0, position), len(waveform)
        # The simulator lowers its receiver's gain for more users; a radio does not.
        signal, noise = 1, 64 / 52 / 10 ** (self.sim.snr_db / 10)
        level = ((users * signal + noise) / (signal + noise)) ** 0.5
        return level * Air(self.sim, 2.4e9, rate_hz, (antennas, users), 0).receive(
            emission, count, Take(frequency_hz, seed)
        )

    def serve(self, talk):
        server = LoopbackServer(talk)
        self._servers.append(server)
        return server

    def close(self):
        for server in self._servers:
            server.unplug()


class LoopbackServer(socketserver.ThreadingTCPServer):
    """Calls `talk(reader, connection)` in a thread for each connection."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, talk):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self._talk, self._connections = self.server_address[1], talk, set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def finish_request(self, connection, _):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._connections.add(connection)
        try:
            with connection.makefile("rb") as reader:
                self._talk(reader, connection)
        except OSError:
            pass
        finally:
            self._connections.discard(connection)

    @property
    def is_in_use(self):
        return bool(self._connections)

    def drop_connections(self):
        for connection in list(self._connections):
            try:
                connection.shutdown(socket.SHUT_RDWR)
            except OSError:
                continue

    def unplug(self):
        self.shutdown()
        self.server_close()
        self.drop_connections()


def eventually(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return True
