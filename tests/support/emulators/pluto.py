"""An iiod that real libiio talks to, with a real unit's attributes and the hardware's bad habits."""

import copy
import math
import time
import xml.etree.ElementTree as ET
from collections import deque

import numpy as np

from emulators.world import NOMINAL_RX_GAIN_DB
from testbed.captures.capture import to_integers

PHY, DAC, ADC = "iio:device0", "iio:device2", "iio:device3"
TX_GAIN = (PHY, "OUTPUT", "voltage0", "hardwaregain")
RX_GAIN = (PHY, "INPUT", "voltage0", "hardwaregain")
RX_MODE = (PHY, "INPUT", "voltage0", "gain_control_mode")
RX_LO = (PHY, "OUTPUT", "altvoltage0", "frequency")
TX_LO = (PHY, "OUTPUT", "altvoltage1", "frequency")
POWERDOWN = (PHY, "OUTPUT", "altvoltage1", "powerdown")
RATE = (PHY, "INPUT", "voltage0", "sampling_frequency")
LOOPBACK = (PHY, "DEBUG", "loopback")
NOMINAL_TX_GAIN_DB = -20
EINVAL, EPIPE, EBUSY = -22, -32, -16


def _add_second_channel(context):
    for device in context.iter("device"):
        for channel in list(device.findall("channel")):
            scan, name = channel.find("scan-element"), channel.get("id")
            if scan is not None or (device.get("id"), name) == (PHY, "voltage0"):
                twin = copy.deepcopy(channel)
                twin.set("id", f"voltage{int(name[-1]) + (1 if scan is None else 2)}")
                if scan is not None:
                    twin.find("scan-element").set("index", twin.get("id")[-1])
                device.insert(list(device).index(channel) + 1, twin)


class EmulatedPluto:
    """`faults` is a queue with one entry for each capture to come."""

    def __init__(self, world, context_xml, channels=1):
        context = ET.fromstring(context_xml)
        if channels == 2:
            _add_second_channel(context)
        self.values = {}
        for device in context.iter("device"):
            for child in device:
                if child.tag == "channel":
                    for attribute in child.iter("attribute"):
                        key = (
                            device.get("id"),
                            child.get("type").upper(),
                            child.get("id"),
                            attribute.get("name"),
                        )
                        self.values[key] = attribute.attrib.pop("value")
                else:
                    kind = {"attribute": (), "debug-attribute": ("DEBUG",), "buffer-attribute": ("BUFFER",)}[child.tag]
                    self.values[device.get("id"), *kind, child.get("name")] = child.attrib.pop("value")
        self._xml = (context_xml[: context_xml.index("<context ")] + ET.tostring(context, "unicode")).encode()
        self.world, self.channels = world, channels
        self.faults, self.log, self.ignored = deque(), [], set()
        self.status = {ADC: 0, DAC: 0}
        self.buffers, self.waveform, self._last_capture = {}, None, None
        self.round_rate = lambda rate: rate - 1
        self.highest_gain_db, self.timeout_ms, self.captures = -math.inf, None, 0
        self.server = world.serve(self._talk)
        self.address = f"ip:127.0.0.1:{self.server.port}"
        world.transmitters.append(self)

    def number(self, key):
        return float(self.values[key].split()[0])

    def _gains(self, direction):
        return np.array(
            [self.number((PHY, direction, f"voltage{index}", "hardwaregain")) for index in range(self.channels)]
        )

    @property
    def frequency_hz(self):
        return self.number(TX_LO)

    @property
    def is_radiating(self):
        return self.waveform is not None and self.values[POWERDOWN] == "0"

    @property
    def is_silent(self):
        tones = [value for key, value in self.values.items() if key[0] == DAC and key[-1] == "scale"]
        lowest = (self._gains("OUTPUT") == -89.75).all()
        return lowest and DAC not in self.buffers and self.values[POWERDOWN] == "1" and not any(map(float, tones))

    def emitted(self, count):
        gains = 10 ** ((self._gains("OUTPUT")[self.buffers[DAC]] - NOMINAL_TX_GAIN_DB) / 20)
        return (self.waveform[:, np.arange(count) % self.waveform.shape[1]] * gains[:, None]).astype(np.complex64)

    def _write(self, key, text):
        """The error number, or 0."""
        name = key[-1]
        if name == "direct_reg_access":
            words = [int(word, 0) for word in text.split()]
            self.status[key[0]] &= ~words[1] if words[1:] else -1
            return 0
        if name in ("frequency", "sampling_frequency", "rf_bandwidth") and not text.isdigit():
            return EINVAL
        limits = self.values.get((*key[:-1], f"{name}_available"), "")
        if limits.startswith("[") and name != "sampling_frequency":
            low, step, high = map(float, limits.strip("[]").split())
            if not low <= float(text) <= high:
                return EINVAL
            text = f"{round(float(text) / step) * step:.6f} dB" if name == "hardwaregain" else text
        self.log.append((key, text))
        if key in self.ignored or (
            name == "hardwaregain" and key[1] == "INPUT" and self.values[*key[:-1], "gain_control_mode"] != "manual"
        ):
            return 0
        if key == RATE:
            self.values |= {each: str(self.round_rate(int(text))) for each in self.values if each[-1] == name}
            return 0
        self.values[key] = text
        if key == RX_LO:
            for index in range(self.channels):
                self.values[PHY, "INPUT", f"voltage{index}", "hardwaregain_available"] = (
                    "[-1 1 73]" if int(text) < 1.3e9 else "[-3 1 71]"
                )
        if name == "hardwaregain" and key[1] == "OUTPUT":
            self.highest_gain_db = max(self.highest_gain_db, self.number(key))
        return 0

    def _capture(self, count, fault):
        channels = self.buffers[ADC]
        samples = self.world.hear(self.channels, count + 5000, self.number(RX_LO), self.number(RATE))[channels]
        samples *= 10 ** ((self._gains("INPUT")[channels, None] - NOMINAL_RX_GAIN_DB) / 20)
        if fault in ("overflow", "gap"):
            samples = np.delete(samples, slice(count // 2, count // 2 + 4321), axis=1)
        if fault == "stale":
            samples = self._last_capture[:, np.arange(count) % self._last_capture.shape[1]]
        if fault == "burst":
            samples[:, -9000:-8000] *= 100
        self.status[ADC] |= 4 * (fault in ("overflow", "late overflow"))
        for unit in self.world.transmitters if fault == "underflow" else []:
            unit.status[DAC] |= 1
        self._last_capture = samples[:, :count]
        self.captures += 1
        return samples[:, :count]

    def _talk(self, reader, connection):
        def reply(number, payload=b""):
            connection.sendall(b"%d\n" % number + payload)

        opened, queued = None, deque()
        try:
            for line in reader:
                command, *words = line.decode().split() or ["NOTHING"]
                if command == "PRINT":
                    reply(len(self._xml), self._xml + b"\n")
                elif command == "VERSION":
                    connection.sendall(b"0.25.0000000\n")
                elif command in ("TIMEOUT", "SET"):
                    self.timeout_ms = int(words[0]) if command == "TIMEOUT" else self.timeout_ms
                    reply(0)
                elif command == "READ":
                    text = hex(self.status[words[0]]) if words[-1] == "direct_reg_access" else self.values[tuple(words)]
                    reply(len(text), text.encode() + b"\n")
                elif command == "WRITE":
                    text = reader.read(int(words[-1])).decode().strip("\0\n")
                    reply(self._write(tuple(words[:-1]), text) or int(words[-1]))
                elif command == "OPEN":
                    if words[0] in self.buffers:
                        reply(EBUSY)
                        continue
                    opened, mask, cyclic = words[0], words[2], "CYCLIC" in words
                    self.buffers[opened] = [index for index in range(2) if int(mask, 16) >> 2 * index & 1]
                    self.log.append(("open", opened))
                    reply(0)
                elif command == "CLOSE":
                    opened = self._close(opened)
                    reply(0)
                elif command == "WRITEBUF":
                    reply(0)
                    data = reader.read(int(words[1]))
                    parts = np.frombuffer(data, "<i2").astype(np.float32) / 2**15
                    self.waveform = (
                        parts.view(np.complex64).reshape(-1, len(self.buffers[DAC])).T
                        if cyclic and len(data) % 8 == 0
                        else None
                    )
                    # The DAC ran dry until now.
                    self.status[DAC] |= 1
                    reply(len(data))
                elif command == "READBUF":
                    fault = self.faults.popleft() if self.faults else None
                    if fault == "hang":
                        time.sleep(1.5)
                    if fault in ("stall", "unplug"):
                        reply(EPIPE)
                        self.server.unplug() if fault == "unplug" else self.server.drop_connections()
                        return
                    # The kernel fills four buffers at once, and hands them out however old they are.
                    if not queued:
                        queued.extend([self._capture(int(words[1]) // 4 // len(self.buffers[ADC]), fault)] * 4)
                    data = to_integers(queued.popleft().T, 12).tobytes()
                    reply(len(data), mask.encode() + b"\n" + data)
                elif command == "EXIT":
                    return
                elif command != "NOTHING":
                    reply(EINVAL)
        finally:
            self._close(opened)

    def _close(self, device):
        if self.buffers.pop(device, None) is not None:
            self.log.append(("close", device))
            self.waveform = None if device == DAC else self.waveform
