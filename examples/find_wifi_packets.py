"""List the 802.11a/n packets in a raw int16 recording at 20 MS/s: `python find_wifi_packets.py FILE`."""

import sys

import testbed

recording = testbed.read_recording(sys.argv[1], sample_rate_hz=20e6, datatype="ci16_le")
for frame in testbed.find_frames(recording.samples, recording.sample_rate_hz):
    print(f"sample {frame.start}: {frame.cfo_hz / 1e3:+.1f} kHz, {frame.snr_db:.0f} dB")
