"""Regenerates the figures in docs/amplifier.md: `python benchmarks/amplifier.py [NAME ...]`.

`measured` takes the recordings of amplifiers from the folder named in AMPLIFIER_RECORDINGS.
"""

import contextlib
import os
import re
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))

import hosts
from emulators.pluto import EmulatedPluto
from emulators.world import World
from rigs import radio_config, receiver, transmitter

import testbed
from testbed.radio.simulator.frontends import SimTransmitter
from testbed.report.drawing import GUIDE, panels, save, style_of

PRESET = {"sim.preset": "amplifier"}
DENSE = {"autoencoder.bits_per_symbol": 6, "code.rate": "3/4"}
SETUPS = ["qam-csi", "qam-dpd", "waveform"]
SHORT = {
    "training.amplifier_steps": 240,
    "training.tuning_captures": 4,
    "training.receiver_steps": 150,
    "compare.blocks": 600,
    "compare.frames_per_capture": 25,
}


def strong_probes(setups):
    """The ACLR of each probe from a decibel below plain QAM's drive upwards. Weaker ones show only the link's floor."""
    weakest_db, usual_db = setups["qam-csi"]["backoff_db"] + 1, testbed.FrameFormat().backoff_db
    for setup in setups.values():
        yield from (row["aclr_db"] for row in setup["drive_probes"] if row["backoff_db"] < weakest_db)
        for key, rows in setup.get("history", {}).items():
            if re.fullmatch("probing.*/aclr_db", key):
                drives = setup["history"][key.replace("aclr", "drive")]
                yield from (row[1] for row, drive in zip(rows, drives, strict=True) if usual_db - drive[1] < weakest_db)


def compare(title, limit_db, settings, setups=SETUPS):
    started = time.monotonic()
    results = testbed.run("compare", {"compare.aclr_db": limit_db, "compare.setups": setups} | settings)
    print(f"{title}, {limit_db} dB: {time.monotonic() - started:.0f} s, in {results['folder']}")
    for name, setup in results["setups"].items():
        figures = [
            f"{key} {setup[key] or np.nan:.2f}" for key in ("margin_db", "backoff_db", "aclr_db", "papr_db", "evm_db")
        ]
        gains = [
            f"{gain['db']:+.2f} {np.round(gain['interval_db'] or [], 2)} over {other}"
            for other, gain in setup["gain_over"].items()
            if other in SETUPS[:2]
        ]
        print(f"  {name}: {', '.join(figures)}, bounded by the {setup['drive_bounded_by']}; {'; '.join(gains)}")
    probed = list(strong_probes(results["setups"]))
    print(
        f"  {sum(each < limit_db for each in probed)} of {len(probed)} probes broke the limit; worst {min(probed):.1f}"
    )
    print(f"  problems: {list(results['problems'])}", flush=True)
    return results


def draw_for_readme(results):
    labels = {
        "qam-csi": "QAM at its best back-off",
        "waveform-sim": "Learned without the link",
        "qam-dpd": "Clipping and predistortion",
        "waveform": "Learned from the link",
    }
    figure, (panel,) = panels(1, (8.0, 3.4))
    for name, label in labels.items():
        setup, plain = results["setups"][name], results["setups"]["qam-csi"]
        rows = [row for row in setup["curve"] if row["block_errors"]]
        losses = [setup["margin_db"] - plain["margin_db"] + setup["required_snr_db"] - row["snr_db"] for row in rows]
        panel.semilogy(losses, [row["block_error_rate"] for row in rows], label=label, **style_of(name))
    panel.axhline(0.01, **GUIDE)
    panel.set(xlabel="Path loss beyond what plain QAM can bear, dB", ylabel="Block error rate")
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    save(figure, Path(__file__).parents[1] / "docs/gain.png")


def points_16():
    draw_for_readme(compare("16 points", 45, PRESET, [*SETUPS, "waveform-sim"]))


def seeds():
    for seed in (1, 2):
        compare(f"16 points, seed {seed}", 45, PRESET | {"seed": seed})


def points_64():
    compare("64 points", 45, PRESET | DENSE)


def loose_limit():
    compare("16 points", 30, PRESET | SHORT)
    compare("64 points", 30, PRESET | DENSE | SHORT)


def plutos():
    """The real driver in a radio host of its own, against emulated units with the preset's amplifier between them."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.chdir(stack.enter_context(tempfile.TemporaryDirectory())))
        # The emulated air spreads its noise over the radio's whole band, of which the signal takes a quarter.
        stack.callback((world := World(preset="amplifier", snr_db=49.0)).close)
        radios = radio_config(transmitter(EmulatedPluto(world)), receiver(EmulatedPluto(world)))
        address = hosts.free_address()
        served = hosts.link_settings("host", ["trainer"], listen=address) | radios | {"radio.sample_rate_hz": 8e6}
        stack.callback((host := hosts.Process("host", ["serve"], served)).kill)
        host.says("Offering")
        trainer = hosts.link_settings("trainer", ["host"], connect=address) | {"frame.oversampling": 4}
        compare("emulated Plutos", 45, trainer | SHORT)


def measured(limit_db=40):
    """Each recording's peak is put at full scale, and a limiter keeps the twin from ever seeing more."""
    shares, start = [], SimTransmitter.start

    def start_limited(transmitter, sending):
        excess = np.maximum(np.abs(sending.samples), 1)
        shares.append(np.mean(excess > 1))
        return start(transmitter, replace(sending, samples=sending.samples / excess))

    SimTransmitter.start = start_limited
    for path in sorted(Path(os.environ["AMPLIFIER_RECORDINGS"]).glob(os.environ.get("AMPLIFIER_FILES", "*pa*.npz"))):
        with tempfile.TemporaryDirectory() as folder, np.load(path) as recording:
            sent, received = recording["x"][:40_000], recording["y"][:40_000]
            np.savez(scaled := Path(folder) / "pair.npz", x=sent / np.abs(sent).max(), y=received)
            fitted = testbed.run("fit", {"channel_model.kinds": ["twin"]}, recording=scaled, out=Path(folder) / "fit")
            link = {"sim.model_file": str(next(Path(fitted["folder"]).glob("weights/*"))), "sim.snr_db": 55.0}
            shares.clear()
            try:
                compare(path.stem, limit_db, link | {"frame.oversampling": 4, "radio.sample_rate_hz": 8e6} | SHORT)
            except testbed.TestbedError as error:
                print(f"{path.stem}: {error}")
            print(f"  the limiter cut {np.mean(shares):.1e} of the samples", flush=True)
    SimTransmitter.start = start


if __name__ == "__main__":
    for name in sys.argv[1:] or ["points_16", "points_64", "loose_limit", "plutos"]:
        globals()[name]()
