"""Silence, noise, NaN and empty captures give errors, not numbers; and a diverged training stores nothing."""

import hashlib
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, TINY, noise

import testbed
from testbed.captures.storage import find_captures, sigmf_paths

QUICK = TINY | {"channel_model.kinds": ["polynomial"], "onebit.methods": ["bussgang-ls"]}
DEAD_INTEGERS = {
    "silence": np.zeros_like,
    "constant": lambda integers: np.full_like(integers, 50),
    "noise": lambda integers: np.random.default_rng(0).normal(0, 100, integers.shape).astype(integers.dtype),
    "cut short": lambda integers: integers[:, :100],
}
DEAD_SAMPLES = {
    "silence": np.zeros_like,
    "constant": lambda samples: np.full_like(samples, 1 + 1j),
    "noise": lambda samples: noise(np.random.default_rng(0), *samples.shape),
    "NaN": lambda samples: samples * np.nan,
    "empty": lambda samples: samples[..., :0],
}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder, pair = tmp_path_factory.mktemp("recorded"), {"radio.tx.channels": [0, 1], "radio.rx.channels": [0, 1]}
    testbed.run("capture", {"capture.count": 3, "capture.frames": 4}, out=folder / "frames")
    testbed.run("capture", {"capture.count": 1, "capture.kind": "sounding"} | pair, out=folder / "soundings")
    return folder


@pytest.fixture
def stored(recorded):
    shutil.copytree(recorded, ".", dirs_exist_ok=True)
    return find_captures(Path())


def spoil(path, change):
    capture = testbed.read_capture(path)
    testbed.write_capture(replace(capture, integers=change(capture.integers)), path)


def assert_no_experiment_gives_figures(message):
    runs = [("train", setup, "frames") for setup in ("qam", "nn-rx", "sim", "twin")]
    for experiment, setup, folder in [*runs, ("fit", "twin", "frames"), ("onebit", "twin", "soundings")]:
        with pytest.raises(testbed.TestbedError, match=message):
            testbed.run(experiment, QUICK | {"training.setup": setup}, captures=folder)
    swept = QUICK | {"campaign.sweep": {"seed": [1]}, "training.setup": "sim"}
    with pytest.raises(testbed.TestbedError, match=message):
        testbed.run("campaign", swept | {"campaign.experiment": "train"}, captures="frames")
    campaign = testbed.run("campaign", swept | {"campaign.experiment": "onebit"}, captures="soundings")
    assert (len(campaign["points"]), len(campaign["failed"])) == (0, 1)
    assert not list(Path().rglob("*.safetensors"))


@pytest.mark.parametrize("kind", DEAD_INTEGERS)
def test_stored_captures_without_frames(stored, kind):
    for path in stored:
        spoil(path, DEAD_INTEGERS[kind])
    assert_no_experiment_gives_figures("frames were found")
    # They can still be shared, for a diagnosis, and the data set says what they are.
    assert {each["frames_found"] for each in testbed.export_run("frames")["captures"]} == {0}


@pytest.mark.parametrize("kind", DEAD_INTEGERS)
def test_a_receiver_decodes_nothing_from_a_capture_without_frames(stored, kind):
    spoil(stored[0], DEAD_INTEGERS[kind])
    receiver = testbed.Receiver(ROOT / "tests/stored/v1/weights/twin.safetensors")
    assert receiver.decode(testbed.read_capture(stored[0])).bits.size == 0


def test_stored_captures_without_samples(stored):
    for meta_path, data_path in map(sigmf_paths, stored):
        meta = json.loads(meta_path.read_text())
        meta["global"]["core:sha512"] = hashlib.sha512().hexdigest()
        meta_path.write_text(json.dumps(meta))
        data_path.write_bytes(b"")
    assert_no_experiment_gives_figures(r"00000\.sigmf-meta.*no samples")
    with pytest.raises(testbed.DataError, match="no samples"):
        testbed.export_run("frames")


def test_the_one_dead_capture_of_a_data_set_is_named(stored):
    spoil(stored[1], np.zeros_like)
    with pytest.raises(testbed.DataError, match=r"00001\.sigmf-meta"):
        testbed.run("fit", QUICK | {"channel_model.captures": 2}, captures="frames")


def test_a_capture_holds_nothing_but_the_converters_integers(stored):
    capture = testbed.read_capture(stored[0])
    for integers in (capture.integers * np.nan, capture.integers[0], capture.integers[:, :0], capture.samples):
        with pytest.raises(testbed.DataError, match="capture holds"):
            replace(capture, integers=integers)
    wide = testbed.write_capture(replace(capture, integers=capture.integers.astype(int)), "wide")
    assert np.array_equal(testbed.read_capture(wide).samples, capture.samples)


@pytest.mark.parametrize("kind", DEAD_SAMPLES)
def test_no_channel_is_fitted_to_dead_samples(kind, rng):
    received = DEAD_SAMPLES[kind](sent := noise(rng, 4, 2000))
    np.savez("pair.npz", x=sent, y=received)
    np.save("sent.npy", sent.ravel())
    np.save("received.npy", received.ravel())
    for fit in (
        lambda: testbed.fit_channel_model(sent, received),
        lambda: testbed.run("fit", QUICK, recording="pair.npz"),
        lambda: testbed.fit_recordings(*map(testbed.read_recording, ("sent.npy", "received.npy")), QUICK),
    ):
        with pytest.raises(testbed.DataError):
            fit()


def test_a_channel_far_below_the_noise_is_still_fitted(rng):
    sent = noise(rng, 4, 2000)
    assert testbed.fit_channel_model(sent, 0.2 * np.roll(sent, 3) + noise(rng, 4, 2000), "polynomial").lag == 3


@pytest.fixture
def pilots(rng):
    return np.tile(np.eye(2), 10)[..., None] * np.exp(2j * np.pi * rng.random((20, 64)))


def signs_of(samples):
    return np.sign(samples.real) + 1j * np.sign(samples.imag)


@pytest.mark.parametrize("kind", DEAD_SAMPLES)
def test_no_channel_is_estimated_from_dead_signs(kind, pilots, rng):
    dead = DEAD_SAMPLES[kind](noise(rng, 16, 20, 64))
    with pytest.raises(testbed.DataError, match="signs"):
        testbed.estimate_channel(signs_of(dead), pilots)
    np.savez("raw.npz", rx=dead.reshape(4, -1), lts_start=[0, 200])
    with pytest.raises(testbed.DataError, match=r"raw\.npz"):
        testbed.run("onebit", QUICK, recording="raw.npz")


@pytest.mark.parametrize(("antennas", "symbols", "snr_db"), [(16, 20, -15), (1, 20, -10), (1, 4, -20), (16, 2, -20)])
def test_faint_pilots_are_not_taken_for_noise(antennas, symbols, snr_db, pilots, rng):
    sent = np.fft.ifft(pilots[:, :symbols].sum(axis=0), norm="ortho") * 10 ** (snr_db / 20)
    signs = signs_of(sent + noise(rng, antennas, symbols, 64))
    assert testbed.estimate_channel(signs, pilots[:, :symbols], "bussgang-ls").shape == (2, antennas, 64)


@pytest.mark.parametrize(
    ("experiment", "setup", "rate"),
    [
        ("train", "nn-rx", "training.rx_learning_rate"),
        ("train", "rl", "training.tx_learning_rate"),
        ("train", "wgan", "channel_model.learning_rate"),
        ("fit", "wgan", "channel_model.learning_rate"),
    ],
)
def test_a_training_that_diverges_but_stays_finite_says_so_and_stores_nothing(experiment, setup, rate):
    settings = {"training.setup": setup, "channel_model.kinds": [setup], "autoencoder.hidden_units": 128, rate: 10}
    with pytest.raises(testbed.TrainingError, match=f"diverged.*{rate}"):
        testbed.run(experiment, TINY | settings, out="run")
    assert not [*Path("run").glob("weights/*"), *Path("run").glob("results.json")]


@pytest.mark.long
@pytest.mark.parametrize("settings", [{"sim.snr_db": 1}, {"autoencoder.demapper": "prior-fed"}], ids=str)
def test_neither_a_poor_link_nor_a_short_training_counts_as_diverged(settings):
    assert testbed.run("train", TINY | settings | {"training.setup": "nn-rx"})["bmi"] < 1.5
