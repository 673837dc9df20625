"""List the 802.11a/n packets in a raw int16 recording at 20 MS/s: `python find_wifi_packets.py FILE`."""

import sys

import numpy as np

import testbed

samples = np.fromfile(sys.argv[1], "<i2").astype(np.float32).view(np.complex64)
for frame in testbed.find_frames(samples, sample_rate_hz=20e6):
    print(f"sample {frame.start}: {frame.cfo_hz / 1e3:+.1f} kHz, {frame.snr_db:.0f} dB")
