import subprocess
import sys
from pathlib import Path

import numpy as np

import testbed
from testbed.radio.waveform.numerology import numerology
from testbed.radio.waveform.payload import payload_of

ROOT = Path(__file__).resolve().parents[2]
COMMAND = [sys.executable, "-m", "testbed"]

# Enough to pass through every stage, and no more.
TINY = {
    "autoencoder.hidden_units": 16,
    "training.tx_updates": 3,
    "training.frames_per_update": 4,
    "training.offline_steps": 4,
    "training.tuning_captures": 1,
    "training.warmup_steps": 4,
    "training.receiver_steps": 4,
    "channel_model.captures": 1,
    "channel_model.steps": 4,
    "channel_model.held_out_captures": 1,
    "compare.blocks": 64,
    "onebit.draws": 2,
    "onebit.snr_db": [0.0],
    "onebit.pilot_counts": [],
    "onebit.networks.stage_one_steps": 2,
    "onebit.networks.stage_two_steps": 2,
}


def db(ratio):
    return 10 * np.log10(ratio)


def power(values):
    return np.mean(np.abs(values) ** 2)


def noise(rng, *shape):
    return ((rng.normal(size=shape) + 1j * rng.normal(size=shape)) / np.sqrt(2)).astype(np.complex64)


def frames(bits=4, **options):
    return testbed.CodedFrames(constellation=testbed.qam(bits), **options)


def awgn_grid(points, snr_db, count, rng):
    """Information bits [block, k], labels, and the equalised part of a grid that no synchroniser has touched."""
    request, level = testbed.CodedFrames(constellation=points, count=count, seed=1), 10 ** (-snr_db / 10)
    payload, is_data = payload_of(request), numerology(request.frame).is_data
    symbols = level**0.5 * noise(rng, count, 1, *is_data.shape)
    symbols[:, 0, is_data] += payload.symbols
    rest = dict.fromkeys(("values", "known", "noise", "samples", "channel"))
    grid = testbed.Grid(is_data=is_data, equalised=symbols, equalised_noise=np.full(symbols.shape, level, "f4"), **rest)
    return payload.information.reshape(-1, request.code.information_bits), payload.labels, grid


def measure(request, preset="awgn", settings=None, **sim):
    with testbed.open_station({"sim": {"preset": preset} | sim, "radio.retune": False} | (settings or {})) as station:
        return station.measure(request)


def outcome(results):
    return {key: value for key, value in results.items() if key not in ("started_utc", "folder", "seconds")}


def as_options(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


def cli(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)


def quadrature_bmi(points, snr_db):
    """The BMI of a constellation on AWGN, by Gauss-Hermite quadrature."""
    points, level = np.asarray(points), 10 ** (-snr_db / 10)
    points = points @ [1, 1j] if points.ndim == 2 else points
    bits = int(np.log2(points.size))
    nodes, weights = np.polynomial.hermite.hermgauss(16)
    offsets, weights = (
        ((nodes[:, None] + 1j * nodes) * level**0.5).ravel(),
        np.outer(weights, weights).ravel() / np.pi,
    )
    likelihood = np.exp(-(np.abs(points[:, None, None] + offsets[:, None] - points) ** 2) / level)
    labels = (np.arange(points.size)[:, None] >> np.arange(bits)) & 1
    same = [(likelihood * (bit[:, None, None] == bit)).sum(axis=-1) for bit in labels.T]
    return bits + sum((np.log2(part / likelihood.sum(axis=-1)) @ weights).mean() for part in same)


def drifted(points, amount):
    """Points whose I and Q gains have drifted apart, by up to 35% each way."""
    return testbed.normalise(points.real * (1 + 0.35 * amount) + 1j * points.imag * (1 - 0.35 * amount))


def self_training_errors(weights, constellations, snr_db):
    """Block errors [frozen or adapting, capture], with one capture for each constellation sent."""
    receivers, errors = [testbed.Receiver(weights, adapt) for adapt in (False, True)], []
    with testbed.open_station({"sim.preset": "awgn", "sim.snr_db": snr_db}) as station:
        for seed, points in enumerate(constellations):
            capture = station.measure(testbed.CodedFrames(constellation=points, seed=seed))
            sent, decoded = payload_of(capture.request).information, [each.decode(capture) for each in receivers]
            errors.append([200 - (each.bits == sent[each.indices]).all(axis=-1).sum() for each in decoded])
    return np.transpose(errors)
