"""Regenerates the autoencoder's figures in docs/autoencoder.md: `python benchmarks/figures.py [NAME ...]`."""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))

from helpers import ROOT, drifted, quadrature_bmi, self_training_errors

import testbed

EVERY_BLOCK = {"compare.blocks": 20_000, "compare.enough_errors": 10**9}
LEARNED = {"compare.setups": ["qam-csi", "rl", "twin"]}


def compare(title, settings, versus=("qam-csi", "rl")):
    setups = testbed.run("compare", settings)["setups"]
    for name, setup in setups.items():
        gains = [
            f"{gain['db']:+.2f} {np.round(gain['interval_db'] or [], 2)} over {other}"
            for other, gain in setup["gain_over"].items()
            if other in versus
        ]
        required = np.round([setup["required_snr_db"] or np.nan, *(setup["required_snr_interval_db"] or [])], 2)
        print(
            f"{title}, {name}: {required[0]} dB {required[1:]}; {'; '.join(gains)}; BMI {setup['bmi']:.3f}", flush=True
        )


def reinforcement(bits, snr_db):
    for seed in range(10):
        results = testbed.run("train", {"seed": seed, "sim.preset": "awgn", "autoencoder.bits_per_symbol": bits})
        print(
            f"{2**bits} points, seed {seed}: BMI {quadrature_bmi(results['constellation'], snr_db):.4f} by quadrature, "
            f"{results['bmi']:.3f} as received; {results['tx_updates']} updates, "
            f"{results['airtime_s']:.1f} s of airtime",
            flush=True,
        )


def gains(preset, bits, snr_db, **settings):
    settings |= {"sim.preset": preset, "autoencoder.bits_per_symbol": bits, "compare.snr_db": snr_db}
    compare(f"{preset}, {2**bits} points", LEARNED | EVERY_BLOCK | settings)


def receiver():
    for refine, snr_db in ((False, [7.1, 7.35]), (True, [6.8, 7.05])):
        settings = {"sim.preset": "pluto-pair", "compare.setups": ["qam-csi"], "compare.snr_db": snr_db}
        compare(f"pluto-pair, refine = {refine}", EVERY_BLOCK | settings | {"autoencoder.refine": refine})


def amplifiers():
    settings = {"channel_model.max_samples": 40_000, "channel_model.kinds": ["polynomial", "twin"]}
    for path in sorted((ROOT.parent / "shared/data/io_pairs").glob("*.npz")):
        if path.stem != "wifi_symbols":
            models = testbed.run("fit", settings, recording=path)["channel_models"]
            print(
                f"{path.stem}:",
                ", ".join(f"{kind} {each['mean_error_db']:.2f} dB" for kind, each in models.items()),
                flush=True,
            )


def fading(rician_k_db, snr_db):
    """The twin as the simulator's channel, against the channel that it was fitted to."""
    channel = {"sim.preset": "random-taps", "sim.rician_k_db": rician_k_db}
    fitted = testbed.run("fit", channel | {"channel_model.kinds": ["twin"], "channel_model.held_out_captures": 8})
    print(
        f"K = {rician_k_db}:",
        {key: round(value, 2) for key, value in fitted["channel_models"]["twin"].items() if "tap_" in key},
    )
    settings = EVERY_BLOCK | {"compare.setups": ["qam-csi"], "compare.snr_db": snr_db, "compare.blocks": 20_000}
    compare("measured", settings | channel)
    compare("predicted", settings | {"sim.model_file": f"{fitted['folder']}/weights/twin-channel.safetensors"})


def retraining():
    weights = (
        f"{testbed.run('train', {'sim.preset': 'awgn', 'training.setup': 'nn-rx'})['folder']}/weights/nn-rx.safetensors"
    )
    for name, amounts, snr_db in (("drifting", np.linspace(0, 1, 60), 8.0), ("steady", np.zeros(60), 6.8)):
        errors = self_training_errors(weights, [drifted(testbed.qam(4), amount) for amount in amounts], snr_db)
        print(
            f"{name}, block errors in the last {20 * 200} blocks: frozen "
            f"{errors[0, -20:].sum()}, adapting {errors[1, -20:].sum()}"
        )


FIGURES = {
    "rl-16": lambda: reinforcement(4, 6.4),
    "rl-64": lambda: reinforcement(6, 10.6),
    "awgn-16": lambda: gains("awgn", 4, [6.45, 6.7, 6.95], **{"compare.blocks": 6000}),
    "awgn-64": lambda: gains("awgn", 6, [10.55, 10.8, 11.05, 11.3], **{"compare.blocks": 4000}),
    "awgn-256": lambda: gains(
        "awgn", 8, [14.2, 14.5, 14.8, 15.1, 15.4], **{"compare.blocks": 4000, "compare.enough_errors": 200}
    ),
    "office": lambda: compare("office", {}),
    "random-taps": lambda: gains("random-taps", 4, [13.5, 15.0]),
    "receiver": receiver,
    "amplifiers": amplifiers,
    "rayleigh": lambda: fading("off", [13.5, 15.0]),
    "rician": lambda: fading(6.0, [13.0, 14.5]),
    "retraining": retraining,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or FIGURES:
        FIGURES[name]()
