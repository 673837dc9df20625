"""DFT-spread OFDM against our OFDM, with the same code, preamble, bandwidth and power."""

import numpy as np

import testbed

SIZE, PREFIX, ADVANCE = 64, 16, 8
PILOTS = np.array([-21, -7, 7, 21])
DATA = np.setdiff1d(np.arange(-26, 27), [0, *PILOTS])


def modulate(symbols):
    spread = np.fft.fft(symbols.reshape(len(symbols), -1, DATA.size), norm="ortho")
    grid = np.zeros((*spread.shape[:2], SIZE), complex)
    grid[..., DATA], grid[..., PILOTS] = spread, [1, 1, 1, -1]
    bodies = np.fft.ifft(grid, norm="ortho")
    return np.concatenate([bodies[..., -PREFIX:], bodies], axis=-1).reshape(len(symbols), -1)


def demodulate(samples, response, noise_power):
    windows = samples.reshape(len(samples), -1, SIZE + PREFIX)[..., PREFIX - ADVANCE : -ADVANCE]
    matched = np.fft.fft(np.roll(windows, -ADVANCE, axis=-1), norm="ortho") * response[:, None].conj()
    # The carrier's phase wanders within a frame, and following it is the waveform's own job.
    pilots = matched[..., PILOTS] @ [1, 1, 1, -1]
    smoothed = pilots @ 0.7 ** np.abs(np.subtract.outer(*2 * [np.arange(pilots.shape[1])]))
    gains = np.abs(response[:, None, DATA]) ** 2
    equalised = matched[..., DATA] * np.exp(-1j * np.angle(smoothed))[..., None] / (gains + noise_power)
    bias = (gains / (gains + noise_power)).mean(axis=-1, keepdims=True)
    symbols = (np.fft.ifft(equalised, norm="ortho") / bias).reshape(len(samples), -1)
    return symbols, np.broadcast_to(1 / bias[:, 0] - 1, symbols.shape)


testbed.register_setup("spread", waveform=testbed.OwnWaveform(modulate, demodulate))
results = testbed.run(
    "compare", {"sim.preset": "awgn", "compare.setups": ["qam-csi", "spread"], "compare.blocks": 1000}
)
for name, setup in results["setups"].items():
    print(f"{name}: {setup['required_snr_db']:.2f} dB")
