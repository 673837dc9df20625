import tomllib
from pathlib import Path

import numpy as np
import pytest
from campaigns import cheap
from helpers import ROOT, TINY

import testbed
from testbed.campaign.plan import make_plan
from testbed.campaign.running import dry_run
from testbed.commands.options import load
from testbed.config.docs import example_config
from testbed.models.autoencoder.setups import SETUPS
from testbed.radio.station import LocalStation

pytestmark = pytest.mark.usefixtures("no_figures")
SWEEP = {"sim.snr_db": [5, 10], "seed": [1, 2], "sim.preset": ["awgn", "office"]}
RING = {"compare.constellation_files": ["ring.npy"]}
PLUTOS = {"radio.center_frequency_hz": 2.4e9, "radio.tx.gain_db": -40} | {
    f"radio.{side}.{key}": value
    for side in ("tx", "rx")
    for key, value in (("backend", "pluto"), ("address", "ip:127.0.0.1:1"))
}


@pytest.mark.parametrize(
    ("text", "overrides"),
    [
        ('[campaign.sweep]\n"sim.snr_db" = [5, 10]\nseed = [1, 2]\n"sim.preset" = ["awgn", "office"]', []),
        ('[campaign]\nsweep = {"SIM.snr_dB" = [5, 10], Seed = [1, 2]}', ["campaign.sweep.sim.preset=[awgn, office]"]),
        ("[campaign.sweep]\nsim.snr_db = [5, 10]\nseed = [1, 2]", ['campaign.sweep."sim.preset"=["awgn","office"]']),
        (
            "[campaign.sweep.sim]\nsnr_db = [1]",
            [
                "campaign.sweep.sim.snr_db=[5,10]",
                "campaign.sweep.seed=[1,2]",
                "campaign.sweep.'sim.preset'=[awgn,office]",
            ],
        ),
        (
            "campaign.sweep.frame.prefix = [8]",
            ['campaign.sweep={"sim.snr_db"=[5,10], seed=[1,2], "sim.preset"=["awgn","office"]}'],
        ),
    ],
    ids=range(5),
)
def test_a_sweep_reads_the_same_however_it_is_typed(text, overrides):
    Path("config.toml").write_text(text)
    assert list(load(None, overrides).campaign.sweep.items()) == list(SWEEP.items())


def test_words_and_numbers_mix_on_the_command_line():
    assert load(None, ["campaign.sweep.sim.dc_db=[off, -20]"]).campaign.sweep == {"sim.dc_db": ["off", -20]}


def test_init_keeps_a_sweep():
    text = example_config(testbed.load_config({"campaign.sweep": SWEEP}))
    assert testbed.load_config(tomllib.loads(text)).campaign.sweep == SWEEP


def test_swept_paths_are_relative_to_the_file():
    Path("lab").mkdir()
    Path("lab/sweep.toml").write_text('campaign.sweep.sim.response_file = ["a.npz"]')
    assert testbed.load_config("lab/sweep.toml").campaign.sweep == {"sim.response_file": [f"{Path.cwd()}/lab/a.npz"]}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (cheap({"sim.snr": [1]}), r"Did you mean sim\.snr_db"),
        (cheap({"sim.snr_db": 5}), "sim.snr_db needs a list"),
        (cheap({"sim.snr_db": []}), "sim.snr_db needs a list"),
        (cheap({"sim.snr_db": [5, 5.0]}), "twice"),
        (cheap({"training.snr_db": [None, 5]}), "may list only"),
        (cheap({"sim.snr_db": [5, 10, 999]}), "point with sim.snr_db = 999 cannot run"),
        (cheap({"autoencoder.bits_per_symbol": [4, 2], "frame.payload_symbols": [27, 7]}), "= 2, .* = 7 cannot run"),
        (cheap({"training.setup": ["qam", "wgna"]}, experiment="train"), "Did you mean 'wgan'"),
        (cheap({"capture.frames": [2, 4096]}) | {"frame.payload_symbols": 256}, "would exceed"),
        (cheap({"sim.response_file": ["absent.npz"]}), r"absent\.npz"),
        (cheap({"campaign.repeats": [1, 2]}), "would change nothing"),
        (cheap({"sim.snr_db": [1, 2]}) | PLUTOS, "would change nothing"),
        (cheap({"radio.tx.gain_db": [1, 2]}) | {"link.connect": "tcp://127.0.0.1:1"}, "radio host has its own"),
        (cheap({}, scheduler="tcp://127.0.0.1:1") | PLUTOS, "need a radio"),
        (cheap({}, experiment="campaign"), "campaign.experiment"),
        (cheap({}, positions=["a", "a"]), "twice"),
        (cheap({"seed": range(1000), "capture.count": range(1, 1001)}), "1,000,000 points, and the limit is 100,000"),
    ],
)
def test_a_campaign_with_one_impossible_point_is_refused_before_any_work(settings, message):
    with pytest.raises(testbed.TestbedError, match=message):
        testbed.run("campaign", settings)
    assert not list(Path().iterdir())


def test_points_go_through_positions_then_passes_then_the_sweep():
    config = testbed.load_config(cheap({"seed": [0, 1]}, repeats=2, positions=["near", "far"]))
    points = make_plan(config, {}).points
    assert [(point.position, point.repeat, point.settings["seed"]) for point in points] == [
        (position, repeat, seed) for position in ("near", "far") for repeat in (0, 1) for seed in (0, 1)
    ]
    assert [point.seed for point in points[:2]] == [0, 1]
    assert len({point.seed for point in points[:4]}) == 4


def test_a_dry_run_opens_no_radio_and_writes_nothing():
    lines = dry_run(testbed.load_config(cheap({"radio.tx.gain_db": [-40, -30, -20]}) | PLUTOS), {}, Path("run"))
    assert lines[2:4] == ["2: radio.tx.gain_db = -20", "3 points of capture, all valid."]
    assert "Airtime" in lines[4]
    assert not list(Path().iterdir())


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("campaign*.toml")), ids=lambda path: path.name)
def test_every_point_of_the_examples_is_valid(path):
    assert len(make_plan(testbed.load_config(path), {}).points) > 1


@pytest.mark.parametrize(
    ("experiment", "settings"),
    [
        ("capture", {"capture.count": 3}),
        ("capture", {"capture.count": 2, "capture.kind": "sounding", "sim.user_clocks_ppm": [0, 5, -5]}),
        ("check", {"radio.tx.channels": [0, 1], "sim.user_clocks_ppm": [0, 5]}),
        ("train", {"training.setup": "wgan"}),
        ("compare", {"compare.setups": ["qam", "qam-csi", "rl", "own"], "compare.snr_db": [6.0, 12.0]} | RING),
        ("onebit", {"onebit.methods": ["bussgang-ls"]}),
    ],
)
def test_estimates_match_what_each_experiment_records_and_stores(experiment, settings, monkeypatch):
    for name in ("own", "ring"):
        monkeypatch.setitem(SETUPS, name, None)
    np.save("ring.npy", np.exp(2j * np.pi * np.arange(16) / 16))
    single_carrier = testbed.OwnWaveform(
        lambda x: np.resize(x.T, (2160, len(x))).T, lambda y, *_: (y[:, :1296], np.ones((len(y), 1296)))
    )
    testbed.register_setup("own", waveform=single_carrier)
    config = testbed.load_config(TINY | settings | {"campaign.experiment": experiment, "sim.preset": "awgn"})
    measure, airtimes_s = LocalStation.measure, []

    def timed(*arguments):
        airtimes_s.append((capture := measure(*arguments)).airtime_s)
        return capture

    monkeypatch.setattr(LocalStation, "measure", timed)
    results = testbed.run("campaign", config, out="run")
    assert not results["failed"]
    cost = make_plan(config, {}).points[0].cost
    assert cost.airtime_s == pytest.approx(sum(airtimes_s), rel=0.02)
    assert cost.disk_bytes == pytest.approx(sum(path.stat().st_size for path in Path("run").rglob("*")), rel=0.1)
