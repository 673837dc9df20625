"""Send a waveform of your own, here a chirp, and store what arrives."""

import numpy as np

import testbed

time = np.arange(4096)
chirp = 0.25 * np.exp(1j * np.pi * 0.8 * (time**2 / time.size - time))

with testbed.open_station({"sim.preset": "office"}) as station:
    capture = station.measure(testbed.RawWaveform(samples=chirp))

# The waveform repeats, and recording starts anywhere in it.
heard = capture.samples[0, : chirp.size]
delay = np.abs(np.fft.ifft(np.fft.fft(heard) * np.fft.fft(chirp).conj())).argmax()
print(f"The chirp begins at sample {delay} of {testbed.write_capture(capture, 'chirp')}")
