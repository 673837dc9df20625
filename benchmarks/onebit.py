"""The accuracy, time and memory of `ep`: `python benchmarks/onebit.py [epa|bits|measured|radios|scaling]...`."""

import os

os.environ.setdefault("OMP_NUM_THREADS", "1")

import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

import testbed
from testbed.models.onebit.estimators import run_estimator
from testbed.models.onebit.scoring import nmse
from testbed.models.onebit.settings import Context, Prior
from testbed.radio.waveform.quantiser import Quantiser

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
from helpers import ROOT, db, noise
from sounding_model import epa_channel, orthogonal_pilots, samples_through, signs_through

DRAWS = 24


def compare(name, draw_channel, snrs_db, bits=1, draws=DRAWS):
    """`ep` beside full EP that is told the covariance and the noise."""
    cells = []
    for snr_db in snrs_db:
        errors = []
        for draw in range(draws):
            rng = np.random.default_rng([2027, draw, snr_db + 100])
            channel, covariance = draw_channel(rng)
            pilots = orthogonal_pilots(rng, len(channel)) * channel.any(axis=(0, 1))
            clean, deviation = samples_through(channel, pilots), 10 ** (-snr_db / 20)
            received = clean + deviation * noise(rng, *clean.shape)
            quantiser = Quantiser.with_gain_control(bits, received)
            samples, thresholds = quantiser(received), quantiser.thresholds
            context = Context(Prior(covariance, deviation**2, deviation), thresholds=thresholds)
            told = run_estimator("full-ep", samples, pilots, context)
            untold = testbed.estimate_channel(samples, pilots, thresholds=thresholds)
            errors.append([nmse(untold, channel), nmse(told, channel)])
        cells.append("{:.1f} / {:.1f}".format(*db(np.mean(errors, axis=0))))
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def epa():
    for rate in (20e6, 0.96e6):
        compare(
            f"EPA, {rate / 1e6:g} MS/s", lambda rng, rate=rate: epa_channel(rng, 4, 16, 64, rate), range(-10, 21, 5)
        )


def bits():
    for width in (1, 2, 3, 4):
        compare(f"{width}", epa_channel, (0, 10, 20, 30), width, draws=8)


def centred(responses):
    """The middle 64 subcarriers in FFT order, at a mean power of 1, and the covariance of those very links."""
    spare = responses.shape[-1] - 64
    part = (
        responses[..., spare // 2 : spare // 2 + 64]
        if spare >= 0
        else np.pad(responses, [(0, 0), (0, 0), ((1 - spare) // 2, -spare // 2)])
    )
    channel = np.fft.ifftshift(part, axes=-1) / np.sqrt(np.mean(np.abs(part[..., part.any(axis=(0, 1))]) ** 2))
    links = channel.reshape(-1, 64).astype(complex)
    return channel, links.T @ links.conj() / len(links)


def measured():
    def some(rng, responses):
        users, antennas = (
            np.sort(rng.permutation(have)[:most]) for have, most in zip(responses.shape, (4, 16), strict=False)
        )
        return responses[users][:, antennas]

    picks = {
        "kuleuven_static_ula16": lambda rng, responses: responses[:, rng.integers(240)],
        "kuleuven_ula64": some,
        "kuleuven_ura64": some,
        "espargos_static32": some,
        "renew_uplink8_take2": lambda _, responses: np.insert(responses, 26, 0, axis=-1),
        # 20 MHz slices stand in for antennas, and scenes for users.
        "vna_indoor_siso": lambda rng, responses: some(rng, responses[:, 0].reshape(4, 50, 200)[..., :192:3]),
    }
    for name, pick in picks.items():
        responses = np.load(ROOT.parent / f"shared/data/mimo_channels/{name}.npz")["H"]
        compare(name, lambda rng, pick=pick, responses=responses: centred(pick(rng, responses)), (0, 10))


def radios():
    """Through the station, synchronised from the signs, at 0, 10, 20 and 30 dB."""
    common = {"onebit": {"methods": ["ep"], "draws": DRAWS, "snr_db": [0, 10, 20], "pilot_counts": []}}
    for channel in ("epa", "flat"):
        for preset in ("awgn", "pluto-pair"):
            sim = {"preset": preset, "channel": channel, "redraw": "capture"}
            with tempfile.TemporaryDirectory() as out:
                results = testbed.run("onebit", common | {"sim": sim, "onebit.all_subcarriers": False}, out=out)
            cells = (f"{point['nmse_db']:.1f}" for point in results["onebit"]["points"])
            print(f"| {channel}, {preset} | {' | '.join(cells)} |", flush=True)


def scaling():
    rng = np.random.default_rng(0)
    for users, antennas, size in ((1, 1, 64), (4, 16, 64), (4, 64, 64), (4, 256, 64), (16, 64, 1024), (16, 256, 1024)):
        channel, _ = epa_channel(rng, users, antennas, size, 20e6)
        pilots = orthogonal_pilots(rng, users, max(20, 2 * users), size)
        signs = signs_through(rng, channel, pilots, 10)
        for method in ("ep", "two-stage") if antennas == 16 else ("ep",):
            times = []
            for _ in range(5 if size == 64 else 1):
                started = time.process_time()
                estimate = testbed.estimate_channel(signs, pilots, method)
                times.append(time.process_time() - started)
            tracemalloc.start()
            testbed.estimate_channel(signs, pilots)
            peak = f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB" if method == "ep" else ""
            tracemalloc.stop()
            shape = f"{users} x {antennas} x {size}"
            print(
                f"| {method} | {shape} | {min(times):.3f} s | {peak} | {db(nmse(estimate, channel)):.1f} dB |",
                flush=True,
            )


if __name__ == "__main__":
    for name in sys.argv[1:] or ["epa", "bits", "measured", "radios", "scaling"]:
        globals()[name]()
