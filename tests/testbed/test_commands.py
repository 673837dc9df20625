import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import TINY, as_options, cli

import testbed
from testbed.radio.station import LocalStation


@pytest.mark.long
def test_the_demo_writes_a_whole_run_folder_that_redraws():
    done = cli("demo", "--out", "run", *as_options(TINY | {"compare.snr_db": [7.0, 10.0]}))
    assert done.returncode == 0, done.stderr
    results = json.loads(Path("run/results.json").read_text())
    updates = {name: setup["tx_updates"] for name, setup in results["setups"].items()}
    assert updates.items() >= {"qam": 0, "qam-csi": 0, "nn-rx": 0, "sim": 1, "rl": 3, "twin": 1, "wgan": 1}.items()
    assert results["nmse_db"].keys() >= {"bussgang-ls", "blmmse", "stage-one", "two-stage"}
    assert results["seconds"].keys() == results["nmse_db"].keys() | updates.keys() - {"qam", "qam-csi"}
    assert all(name in done.stdout for name in [*updates, *results["nmse_db"]])
    for figure in ("error_rates", "goodput", "constellations", "progress", "learning", "frequency_response", "nmse"):
        assert Path(f"run/figures/{figure}.pdf").read_bytes().startswith(b"%PDF")
    rows = list(csv.DictReader(Path("run/curves/error_rates.csv").read_text().splitlines()))
    assert float(rows[0]["block_error_rate"]) == results["setups"]["qam"]["curve"][0]["block_error_rate"]
    assert testbed.load_config("run/config.toml").training.tx_updates == 3

    page = Path("run/report.html").read_text()
    assert page.count('src="data:image/png') == page.count("src=") == 8
    Path("run/report.html").unlink()
    assert cli("report", "run").returncode == 0
    assert Path("run/report.html").read_text() == page


@pytest.mark.long
def test_init_writes_a_config_that_is_picked_up_and_never_overwritten():
    assert cli("init", "--set", "capture.count=2").returncode == 0
    assert "exists already" in cli("init").stderr
    assert cli("capture").returncode == 0
    assert len(list(Path("runs").glob("*/captures/*.sigmf-meta"))) == 2


def test_a_mistake_gives_a_message_and_no_traceback():
    done = cli("train", "--set", "training.tx_update=3")
    assert (done.returncode, done.stderr) == (
        2,
        "Error: training.tx_update: is not a setting. Did you mean training.tx_updates?\n",
    )


def test_neither_a_finished_run_nor_a_users_files_are_overwritten():
    testbed.run("capture", {"capture.count": 1}, out="run")
    with pytest.raises(testbed.ConfigError, match="never overwritten"):
        testbed.run("capture", out="run")
    with pytest.raises(testbed.ConfigError, match="not empty"):
        testbed.run("capture", out=".")


@pytest.mark.long
def test_the_same_settings_give_the_same_result():
    first = testbed.run("train", TINY | {"training.setup": "wgan"})
    again = testbed.run("train", Path(first["folder"], "config.toml"))
    assert first["setups"] == again["setups"]


@pytest.mark.long
def test_stored_captures_train_and_estimate_without_a_radio(monkeypatch):
    testbed.run("capture", {"capture.count": 3, "capture.frames": 8, "autoencoder.bits_per_symbol": 6}, out="frames")
    testbed.run("capture", {"capture.count": 2, "capture.kind": "sounding", "sim.preset": "epa"}, out="soundings")
    monkeypatch.delattr(LocalStation, "measure")
    for setup in ("nn-rx", "sim", "wgan"):
        results = testbed.run("train", TINY | {"training.setup": setup}, captures="frames")
        assert len(results["constellation"]) == 64
        assert results["setups"][setup].get("bmi_is_predicted", False) == (setup != "nn-rx")
    assert "wgan" in testbed.run("fit", TINY | {"channel_model.kinds": ["wgan"]}, captures="frames")["channel_models"]
    assert testbed.run("onebit", TINY, captures="soundings")["nmse_db"]["blmmse"] < -12
    with pytest.raises(testbed.ConfigError, match="cannot use --captures"):
        testbed.run("train", {"training.setup": "rl"}, captures="frames")
    with pytest.raises(testbed.DataError, match="were sent with 6"):
        testbed.run("train", {"training.setup": "nn-rx", "autoencoder.bits_per_symbol": 4}, captures="frames")
    with pytest.raises(testbed.DataError, match="no soundings"):
        testbed.run("onebit", captures="frames")


LINEAR = {"onebit.methods": ["bussgang-ls", "blmmse"], "onebit.draws": 2}


@pytest.mark.long
@pytest.mark.parametrize(
    ("preset", "snr_db", "expected_db"), [("epa", 0, -7.0), ("epa", 10, -8.4), ("pluto-pair", 10, -9.9)]
)
def test_onebit_through_the_station_meets_the_reference_figures(preset, snr_db, expected_db):
    results = testbed.run("onebit", LINEAR | {"sim.preset": preset, "sim.snr_db": snr_db, "onebit.snr_db": [-10]})
    assert results["nmse_db"]["bussgang-ls"] == pytest.approx(expected_db, abs=1)
    errors = [point["nmse_db"] for point in results["onebit"]["points"] if point["method"] == "bussgang-ls"]
    assert errors[0] > errors[-1]
    assert errors[1:] == sorted(errors[1:], reverse=True)


@pytest.mark.long
def test_an_nmse_near_the_references_own_error_is_flagged():
    settings = {
        "sim.preset": "epa",
        "sim.snr_db": 0,
        "onebit.reference_ratio": 2,
        "onebit.snr_db": [],
        "onebit.pilot_counts": [],
    }
    results = testbed.run("onebit", LINEAR | settings)
    assert [point["near_reference"] for point in results["onebit"]["points"]] == [False, True]
    assert "limited by the reference" in Path(results["folder"], "report.html").read_text()


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "antennas", "bound_db"), [("kuleuven_static_ula16", 16, -7), ("renew_uplink8_take3", 8, -3)]
)
def test_onebit_runs_on_real_arrays(name, antennas, bound_db, data):
    results = testbed.run("onebit", LINEAR, recording=data / f"mimo_channels/{name}.npz")
    assert results["onebit"]["antennas"] == antennas
    assert results["nmse_db"]["blmmse"] < results["nmse_db"]["bussgang-ls"] < bound_db


@pytest.mark.parametrize("experiment", ["fit", "onebit"])
def test_a_file_of_the_wrong_kind_is_named(experiment):
    Path("notes.npz").write_text("not an archive")
    with pytest.raises(testbed.DataError, match=r"Cannot read notes\.npz"):
        testbed.run(experiment, recording="notes.npz")


def test_a_file_name_stays_text_in_the_page(data):
    Path("<b>.npz").symlink_to(data / "mimo_channels/renew_uplink8_take2.npz")
    results = testbed.run("onebit", LINEAR, recording="<b>.npz")
    assert "&lt;b&gt;.npz" in Path(results["folder"], "report.html").read_text()


@pytest.mark.long
def test_recording_never_loads_torch_and_a_users_modules_shadow_nothing():
    for name in ("models", "radio", "captures"):
        Path(f"{name}.py").write_text("raise SystemExit('shadowed')")
    script = "import sys, testbed; testbed.run('capture', {'capture.count': 1}); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_every_exported_name_exists():
    assert sorted(testbed.__all__) == sorted(name for names in testbed._EXPORTS.values() for name in names)
    assert all(getattr(testbed, name) for name in testbed.__all__)
