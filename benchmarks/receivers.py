"""Regenerates the figures in docs/receivers.md: `python benchmarks/receivers.py [JOB ...]`."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import testbed

MOBILE = {"sim.preset": "mobile"}
# With this many blocks at two points around it, a fading link's crossing can be known within a few tenths of a decibel.
FADING_BLOCKS = {"compare.blocks": 24_000, "compare.snr_db": [16.0, 18.5]}
# Faults that no preset has.
OTHER_FAULTS = {
    "sim.preset": "pluto-pair",
    "sim.taps": [1.0, 0.0, [-0.3, 0.4], 0.2],
    "sim.iq_image_db": -21.0,
    "sim.amplifier_saturation_db": 2.0,
    "sim.amplifier_smoothness": 3.0,
    "sim.amplifier_phase_rad": 0.4,
    "sim.phase_noise_hz": 100.0,
}


def compare(title, settings, setups):
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        results = testbed.run("compare", settings | {"compare.setups": setups}, out=folder)
    print(f"{title}: {time.monotonic() - started:.0f} s")
    for name, setup in results["setups"].items():
        required = np.round([setup["required_snr_db"] or np.nan, *(setup["required_snr_interval_db"] or [])], 2)
        gain = setup["gain_over"].get("qam-csi")
        gained = f"gains {gain['db']:+.2f} {np.round(gain['interval_db'] or [], 2)}, " if gain else ""
        peak = setup["goodput_bps"] / 1e6
        curve = ", ".join(f"{row['snr_db']:.1f}: {row['goodput_bps'] / 1e6:.3f}" for row in setup["curve"])
        print(f"  {name}: {required} dB, {gained}{setup['airtime_s']:.1f} s of airtime, {peak:.3f} Mbit/s; {curve}")
    sys.stdout.flush()


def mobile():
    compare("mobile", MOBILE | FADING_BLOCKS, ["qam-csi", "true-channel"])


def long_echoes():
    for pilots in ("comb", "scattered"):
        link = {"sim.channel": "etu", "sim.doppler_hz": 500.0, "frame.pilots": pilots}
        compare(f"ETU at 500 Hz, {pilots}", MOBILE | link, ["qam-csi"])


def deep_rx(*presets):
    for preset in presets or (
        "cheap-radio",
        "awgn",
        "pluto-pair",
        "office",
        "amplifier",
        "random-taps",
        "epa",
        "mobile",
    ):
        compare(preset, {"sim.preset": preset}, ["qam-csi", "deep-rx"])


def other_faults():
    compare("other faults", OTHER_FAULTS, ["qam-csi", "deep-rx"])


def twin():
    with tempfile.TemporaryDirectory() as folder:
        fitted = testbed.run("fit", MOBILE | {"channel_model.kinds": ["twin"]}, out=folder)["channel_models"]["twin"]
        print(f"The twin's Doppler shift: {fitted['doppler'] * fitted['sample_rate_hz']:.0f} Hz")
        link = {"sim.model_file": str(Path(folder, "weights/twin-channel.safetensors")), "sim.snr_db": 60.0}
        compare("the twin of mobile", link | FADING_BLOCKS, ["qam-csi"])


def no_pilots():
    points = {"compare.snr_db": [8.0, 12.0, 16.0, 19.0], "compare.blocks": 6000, "compare.precision": 0.0}
    compare("comb", MOBILE | points, ["qam-csi"])
    compare("none", MOBILE | points | {"frame.pilots": "none"}, ["qam-csi", "deep-rx"])


if __name__ == "__main__":
    for job in sys.argv[1:] or ["mobile", "long_echoes", "deep_rx", "other_faults", "twin", "no_pilots"]:
        name, *arguments = job.split(":")
        globals()[name](*arguments)
