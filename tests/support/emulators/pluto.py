"""An iiod that real libiio talks to, with a real unit's attributes and the hardware's bad habits.

The functions that comments name are in drivers/iio/adc/ad9361.c of analogdevicesinc/linux.
"""

import math
import time
from collections import deque

import numpy as np

from emulators.pluto_context import ADC, DAC, PHY, boot_values, context_xml
from emulators.world import NOMINAL_RX_GAIN_DB
from testbed.captures.capture import to_integers

TX_GAIN = (PHY, "OUTPUT", "voltage0", "hardwaregain")
RX_GAIN = (PHY, "INPUT", "voltage0", "hardwaregain")
RX_MODE = (PHY, "INPUT", "voltage0", "gain_control_mode")
RX_LO = (PHY, "OUTPUT", "altvoltage0", "frequency")
TX_LO = (PHY, "OUTPUT", "altvoltage1", "frequency")
POWERDOWN = (PHY, "OUTPUT", "altvoltage1", "powerdown")
RATE = (PHY, "INPUT", "voltage0", "sampling_frequency")
LOOPBACK = (PHY, "DEBUG", "loopback")
FIR = (PHY, "INPUT", "out", "voltage_filter_fir_en")
CALIBRATION_MODE = (PHY, "calib_mode")
STATE = (PHY, "ensm_mode")
EINVAL, EPIPE, EBUSY = -22, -32, -16


class EmulatedPluto:
    """`faults` is a queue with one entry for each capture to come.

    `calibrations` has the transmit LO of each quadrature calibration, whose tone goes on the air at any gain.
    """

    nominal_tx_gain_db = -20

    def __init__(self, world, channels=1, firmware="v0.32"):
        self.values = boot_values(channels, firmware)
        self._xml = context_xml(self.values, firmware)
        self.world, self.channels = world, channels
        self.faults, self.log, self.ignored, self.calibrations = deque(), [], set(), []
        self._auto_calibrated_hz = self.frequency_hz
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
        return self.waveform is not None and self.values[POWERDOWN] == "0" and self.values[STATE] == "fdd"

    @property
    def is_silent(self):
        # Without a buffer, the DAC plays its tones (dds_buffer_state_set in cf_axi_dds_buffer_stream.c).
        tones = [value for key, value in self.values.items() if key[0] == DAC and key[-1] == "scale"]
        lowest = (self._gains("OUTPUT") == -89.75).all()
        return lowest and DAC not in self.buffers and self.values[POWERDOWN] == "1" and not any(map(float, tones))

    def emitted(self, count):
        gains = 10 ** ((self._gains("OUTPUT")[self.buffers[DAC]] - self.nominal_tx_gain_db) / 20)
        return (self.waveform[:, np.arange(count) % self.waveform.shape[1]] * gains[:, None]).astype(np.complex64)

    def _write(self, key, text):
        """The error number, or 0."""
        name = key[-1]
        # The status register: 4 is an overflow and 1 an underflow, and writing a bit clears it.
        if name == "direct_reg_access":
            words = [int(word, 0) for word in text.split()]
            self.status[key[0]] &= ~words[1] if words[1:] else -1
            return 0
        if self._refuses(key, text):
            return EINVAL
        if name == "hardwaregain":
            # ad9361_set_tx_atten cuts the attenuation to quarters of a dB; ad9361_phy_write_raw cuts RX to whole dB.
            step = 0.25 if key[1] == "OUTPUT" else 1
            text = f"{math.trunc(float(text) / step) * step:.6f} dB"
        if name == "frequency":
            # ad9361_to_clk halves it, so that it fits the kernel's clocks.
            text = str(int(text) & ~1)
        self.log.append((key, text))
        is_automatic = (
            name == "hardwaregain" and self.values.get((*key[:-1], "gain_control_mode"), "manual") != "manual"
        )
        if key not in self.ignored and not is_automatic:
            self._store(key, text)
        return 0

    def _refuses(self, key, text):
        name = key[-1]
        # ad9361_phy_store, ad9361_phy_lo_write and ad9361_phy_write_raw each begin with this test.
        if self.values[STATE] == "sleep" and key[0] == PHY and key not in (STATE, LOOPBACK):
            return True
        # They parse these as integers.
        if name in ("frequency", "sampling_frequency", "rf_bandwidth") and not text.isdigit():
            return True
        # ad9361_set_rf_port, on a unit whose `adi,*-rf-port-input-select-lock-enable` are set, as a Pluto's are.
        if name == "rf_port_select":
            return text != self.values[key]
        # ad9361_phy_write_raw and ad9361_set_tx_atten, whatever the firmware says of the range.
        if name == "hardwaregain" and key[1] == "OUTPUT":
            return not -89.75 <= float(text) <= 0
        if not (limits := self.values.get((*key[:-1], f"{name}_available"), "")).startswith("["):
            return False
        low, _, high = map(float, limits.strip("[]").split())
        # The FIR filter decimates by 4, which is how pyadi-iio reaches the lowest rates.
        return not (low / 4 if key == RATE and self.values[FIR] == "1" else low) <= float(text) <= high

    def _store(self, key, text):
        name, earlier = key[-1], self.values[key]
        if key == CALIBRATION_MODE:
            self._calibrate_as_told(text)
            return
        self.values[key] = text
        if key == RATE:
            self.values |= {each: str(self.round_rate(int(text))) for each in self.values if each[-1] == name}
        # All three end in ad9361_update_rf_bandwidth, which calibrates in any mode but this one.
        updates_bandwidth = key == RATE or ((key == FIR or name == "rf_bandwidth") and text != earlier)
        if updates_bandwidth and not self.values[CALIBRATION_MODE].startswith("manual_tx_quad"):
            self.calibrations.append(self.frequency_hz)
        # ad9361_tx_rfpll_rate_change
        is_far = abs(self.frequency_hz - self._auto_calibrated_hz) > 100e6
        if key == TX_LO and is_far and self.values[CALIBRATION_MODE] == "auto":
            self._auto_calibrated_hz = self.frequency_hz
            self.calibrations.append(self.frequency_hz)
        # ad9361_rx_rfpll_rate_change loads the band's gain table.
        for index in range(self.channels) if key == RX_LO else []:
            self.values[PHY, "INPUT", f"voltage{index}", "hardwaregain_available"] = (
                "[-1 1 73]" if int(text) < 1.3e9 else "[-3 1 71]"
            )
        if name == "hardwaregain" and key[1] == "OUTPUT":
            self.highest_gain_db = max(self.highest_gain_db, self.number(key))

    def _calibrate_as_told(self, text):
        """ad9361_phy_store drops a word that it does not know without an error."""
        if text not in self.values[PHY, "calib_mode_available"].split():
            return
        if text == "tx_quad":
            self.calibrations.append(self.frequency_hz)
        elif text in ("auto", "manual", "manual_tx_quad"):
            # ad9361_phy_show appends the last calibration's phase to one of them.
            self.values[CALIBRATION_MODE] = f"{text} 21" if text == "manual_tx_quad" else text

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
