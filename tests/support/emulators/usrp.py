"""The far side of usrp_module.cpp: a USRP's state, streams and faults.

Sources are files of EttusResearch/uhd.
"""

import math
import os
import socket
import struct
import subprocess
import sys
import threading
import time
from collections import Counter, deque
from pathlib import Path

import numpy as np

from emulators.usrp_profiles import PROFILES
from emulators.world import NOMINAL_RX_GAIN_DB, eventually

_RX_ERRORS = {"timeout": 1, "late": 2, "overflow": 8}
# The codes of fpga/usrp3/lib/vita_200/new_tx_control.v
_TX_EVENTS = {"underflow": 2, "late burst": 8}
_BURST_ACK = 1
_STAMP_ERRORS = {"far stamp": 5000, "stale": -5000}
# Odd sizes, so that short counts are the rule, as they are on the hardware.
_RECV_LIMIT, _SEND_LIMIT = 40_001, 50_021
_ARRAY_SLACK = 2000


def why_unavailable():
    if not (Path(sys.prefix) / "include/uhd/device.hpp").exists() or not (Path(sys.prefix) / "include/boost").exists():
        return "needs conda-forge's uhd and libboost-headers in this environment"
    if [name for _, name in socket.if_nameindex() if name != "lo" and is_up(name)]:
        return "UHD's device search may run only in a network namespace with loopback alone; see .ci/run"
    return None


def is_up(interface):
    return (
        "UP"
        in subprocess.run(
            ["ip", "-brief", "link", "show", interface], capture_output=True, text=True, check=True
        ).stdout
    )


def build_module(folder):
    source, prefix = Path(__file__).with_name("usrp_module.cpp"), sys.prefix
    options = ["-std=c++17", "-shared", "-fPIC", "-O0", f"-I{prefix}/include", f"-L{prefix}/lib", "-luhd"]
    subprocess.run(["g++", source, "-o", folder / "emulated_usrp.so", *options], check=True)
    os.environ |= {"UHD_MODULE_PATH": str(folder), "UHD_LOG_LEVEL": "error", "UHD_LOG_CONSOLE_LEVEL": "error"}


class UsrpArray:
    """Receivers that hear one and the same air, each from the instant at which it was told to start."""

    def __init__(self, world):
        self.world, self.members, self._lock, self._heard = world, [], threading.Lock(), {}

    def hear(self, member, count, start_s):
        rate = member.rate("rx")
        with self._lock:
            if member.captures not in self._heard:
                samples = self.world.hear(2 * len(self.members), count + 2 * _ARRAY_SLACK, member.tuned("rx"), rate)
                self._heard = {member.captures: (start_s, samples)}
            first_s, samples = self._heard[member.captures]
        first = int(np.clip(_ARRAY_SLACK + round((start_s - first_s) * rate), 0, 2 * _ARRAY_SLACK))
        return samples[2 * self.members.index(member) + np.array(member.channels["rx"]), first : first + count]


class EmulatedUsrp:
    """`faults` is a queue with one entry for each capture to come.

    `leftovers` counts the times that an ended burst, still in the queue, went out at a raised gain. Opening takes
    the model's time only if `slow`.
    """

    def __init__(self, world, array=None, options="", unsettled=0, model="B210", slow=False):
        self.profile = PROFILES[model]
        self.nominal_tx_gain_db = self.profile.nominal_tx_gain_db
        self.world, self.array, self.unsettled = world, array or UsrpArray(world), unsettled
        self.array.members.append(self)
        self.values, self.channels, self.counts = {}, {}, Counter()
        self.faults, self._events = deque(), deque()
        self.captures, self.highest_gain_db, self.start_s = 0, -math.inf, None
        self.leftovers, self.loses_acks, self._drained_at, self._was_reset, self._has_room = 0, False, 0.0, True, False
        self._notices, self._command, self._packets = 0, None, deque()
        self._streamed, self._wanted, self._demand = [], 0, threading.Event()
        self.server = world.serve(self._talk)
        self.address = f"type=emulated,port={self.server.port},model={model}{options}"
        self.address += f",opening_s={self.profile.opening_s}" * slow
        world.transmitters.append(self)

    def rate(self, side):
        return self.values[f"{side} {self.channels[side][0]} rate"]

    def tuned(self, side):
        channel = self.channels[side][0]
        return self.values[f"{side} {channel} lo"] + self.values[f"{side} {channel} shift"] * (
            1 if side == "tx" else -1
        )

    @property
    def frequency_hz(self):
        return self.tuned("tx")

    @property
    def is_radiating(self):
        # The gain comes just before the stream, whose thread may be slow to start on a busy machine.
        return self.start_s is not None or any(self.values.get(f"tx {channel} gain") for channel in (0, 1))

    @property
    def is_silent(self):
        return not self.is_radiating and time.monotonic() >= self._drained_at

    def emitted(self, count):
        """What was really streamed, from the instant at which the first USRP started."""
        eventually(lambda: all(unit.start_s for unit in self._transmitting()))
        delay = min(
            round((self.start_s - min(unit.start_s for unit in self._transmitting())) * self.rate("tx")),
            500,
        )
        self._wanted = count
        self._demand.set()
        eventually(lambda: self._have() >= count)
        gains = [
            10 ** ((self.values[f"tx {channel} gain"] - self.nominal_tx_gain_db) / 20)
            for channel in self.channels["tx"]
        ]
        return (
            np.pad(np.concatenate(self._streamed, axis=1), [(0, 0), (delay, 0)])[:, :count] * np.float32(gains)[:, None]
        )

    def _transmitting(self):
        return [unit for unit in self.world.transmitters if isinstance(unit, EmulatedUsrp) and unit.is_radiating]

    def _have(self):
        return sum(part.shape[1] for part in self._streamed)

    def _notice(self, kind, *words):
        if kind == "open":
            self._notices, self._was_reset = 0, True
            self._events.clear()
        elif kind == "set":
            name, text = " ".join(words[:-1]), words[-1]
            self.values[name] = text if text.lstrip("_")[0].isalpha() else float(text)
            self.counts[name] += 1
            if name.startswith("tx") and name.endswith("gain"):
                self.highest_gain_db = max(self.highest_gain_db, self.values[name])
                self.leftovers += self.values[name] > 0 and time.monotonic() < self._drained_at
        elif kind == "streamer":
            self.channels[words[0]] = list(map(int, words[1]))
            self.counts[f"{words[0]} streamer"] += 1
        elif words[0] == "d":
            self._command = (int(words[1]), words[2] == "1", float(words[3]))
        self._notices += 1

    def _rx_gain_db(self, channel):
        return sum(self.values.get(f"rx {channel} {stage}", 0) for stage in ("gain", "digital_gain", "fine_gain"))

    def _record(self):
        """Queue one capture's packets behind whatever was never fetched."""
        (count, untimed, start_s), self._command = self._command, None
        fault, channels, rate = (
            self.faults.popleft() if self.faults else None,
            self.channels["rx"],
            self.rate("rx"),
        )
        if fault == "unplug":
            self.server.unplug()
            raise OSError
        if fault in _TX_EVENTS:
            for unit in self._transmitting():
                unit._events.append((0, _TX_EVENTS[fault], 0))
        delay = self.profile.first_stamp_delay if self._was_reset else self.profile.stamp_delays[len(channels) - 1]
        start_s, self._was_reset = start_s + (delay + _STAMP_ERRORS.get(fault, 0)) / rate, False
        gains_db = np.float32([self._rx_gain_db(channel) - NOMINAL_RX_GAIN_DB for channel in channels])
        samples = self.array.hear(self, count, start_s) * 10 ** (gains_db[:, None] / 20)
        samples[:, : self.unsettled] += 0.5 * samples[:, : self.unsettled].conj()
        np.clip(samples.view(np.float32), -1, 1, out=samples.view(np.float32))
        self.captures += 1
        if fault in ("late", "timeout") or (untimed and len(channels) > 1):
            self._packets.append((samples[:, :0], _RX_ERRORS[fault or "late"], 0))
            return
        step = min(_RECV_LIMIT, count // 3)
        for index, first in enumerate(range(0, count, step)):
            # An overflow ends a recording of a given length (fpga/usrp2/vrt/vita_rx_control.v).
            if index == 1 and fault == "overflow":
                self._packets.append((samples[:, :0], _RX_ERRORS[fault], 0))
                return
            if index != 1 or fault != "gap":
                self._packets.append((samples[:, first : first + step], 0, start_s + first / rate))

    def _talk(self, reader, connection):
        def reply(*numbers, payload=b""):
            connection.sendall(struct.pack(f"{len(numbers)}d", *numbers) + payload)

        is_sender = False
        try:
            for line in reader:
                kind, *words = line.decode().split()
                if kind not in ("recv", "send", "event"):
                    self._notice(kind, *words)
                    continue
                eventually(lambda needed=int(words[0]): self._notices >= needed)
                if kind == "event":
                    reply(*self._next_event(float(words[1])))
                elif kind == "recv":
                    if self._command:
                        self._record()
                    samples, error, time_s = self._packets.popleft() if self._packets else (np.empty((0, 0)), 1, 0)
                    reply(samples.shape[1], error, time_s, payload=samples.tobytes())
                else:
                    is_sender = True
                    self._take(reader, reply, int(words[1]), words[3] == "1", float(words[4]))
        finally:
            self.start_s = None if is_sender else self.start_s

    def _next_event(self, timeout_s):
        """Its code and channel. Each is queued with the time at which it is due."""
        due = self._events[0][0] if self._events else math.inf
        time.sleep(np.clip(due - time.monotonic(), 0, timeout_s))
        return self._events.popleft()[1:] if time.monotonic() >= due else (0, 0)

    def _take(self, reader, reply, offered, ends, start_s):
        """The air does not run in real time, so samples are taken only as a receiver needs them."""
        # With a full queue, `send` may time out, and then the burst has not ended (super_send_packet_handler.hpp).
        if ends and self.start_s and not self._has_room:
            self._has_room = True
            reply(0)
            return
        if not ends and self.start_s and self._have() >= self._wanted:
            self._demand.wait(0.02)
            self._demand.clear()
            reply(0)
            return
        count, channels = min(offered, _SEND_LIMIT), len(self.channels["tx"])
        reply(count)
        data = reader.read(8 * count * channels)
        if ends:
            self._drained_at = time.monotonic() + self.profile.queue_samples / self.rate("tx")
            self.start_s, self._streamed, self._wanted, self._has_room = None, [], 0, False
            # new_tx_control.v: each chain acknowledges when its last sample has gone out.
            if not self.loses_acks:
                self._events.extend((self._drained_at, _BURST_ACK, chain) for chain in self.channels["tx"])
        elif len(data) == 8 * count * channels:
            self._streamed.append(np.frombuffer(data, np.complex64).reshape(channels, count))
            # new_tx_control.v: a packet's time is looked at only when the burst before it is over.
            if not self.start_s and start_s < self._drained_at:
                self._events.appendleft((0, _TX_EVENTS["late burst"], 0))
            self.start_s = self.start_s or start_s
