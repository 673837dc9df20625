"""The examples run, and the docs name only what exists."""

import json
import re
import runpy
import sys
from pathlib import Path

import pytest
from helpers import ROOT

from testbed.config.docs import settings_page
from testbed.config.loading import all_settings
from testbed.models.autoencoder.setups import SETUPS
from testbed.models.channels.fitting import CHANNEL_MODELS
from testbed.models.onebit.estimators import ESTIMATORS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def example(capsys, monkeypatch):
    tables = [(table, set(table)) for table in (SETUPS, CHANNEL_MODELS, ESTIMATORS)]

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / f"examples/{name}.py"))
        return capsys.readouterr().out

    yield run
    for table, built_in in tables:
        for name in set(table) - built_in:
            del table[name]


def figures(output):
    return {name: float(value) for name, value in re.findall(r"(\S+): (\S+) dB", output)}


@pytest.mark.long
def test_own_demapper(example):
    required = figures(example("own_demapper"))
    assert required["laplacian"] > required["qam-csi"] == pytest.approx(required["rounded"], abs=0.5)


@pytest.mark.long
def test_own_receiver(example):
    required = figures(example("own_receiver"))
    assert required["conv"] == pytest.approx(required["qam-csi"], abs=0.25)


@pytest.mark.long
def test_send_file(example, rng):
    Path("sent.bin").write_bytes(content := rng.bytes(5000) + bytes(5000))
    assert "10000 bytes arrived" in example("send_file", "sent.bin")
    assert Path("received.bin").read_bytes() == content


@pytest.mark.parametrize("name", ["own_receiver", "own_mapper", "send_file"])
def test_an_example_of_learning_fits_on_a_screen(name):
    assert len((ROOT / f"examples/{name}.py").read_text().splitlines()) <= 30


@pytest.mark.long
def test_own_channel_model(example):
    errors = figures(example("own_channel_model"))
    assert errors["polynomial"] <= errors["filter"] < -20


@pytest.mark.long
def test_own_estimator(example):
    errors = figures(example("own_estimator"))
    assert errors["windowed"] < errors["bussgang-ls"] - 3


def test_own_waveform(example):
    assert "chirp.sigmf-meta" in example("own_waveform")


@pytest.mark.long
def test_own_waveform_compared(example):
    """On a flat channel, spreading changes nothing, so the two need about the same SNR."""
    required = figures(example("own_waveform_compared"))
    assert required["spread"] == pytest.approx(required["qam-csi"] + 0.15, abs=0.35)


@pytest.mark.long
def test_adapting_receiver(example):
    assert len(re.findall(r"(19\d|200) of 200", example("adapting_receiver"))) == 3


def test_find_wifi_packets(example, data):
    assert example("find_wifi_packets", data / "wifi_iq/conducted_dot11a_12mbps.dat").count("kHz") == 20


@pytest.mark.long
def test_the_tutorial_runs_and_its_receiver_beats_the_classical_one(no_report, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    cells, names = json.loads((ROOT / "examples/tutorial.ipynb").read_text())["cells"], {}
    for cell in (each for each in cells if each["cell_type"] == "code"):
        exec("".join(cell["source"]), names)
    assert names["results"]["setups"]["mirror"]["gain_over"]["qam-csi"]["db"] > 0.2
    assert Path("tutorial.pdf").stat().st_size


def test_the_settings_page_is_current():
    page = (ROOT / "docs/settings.md").read_text()
    assert page == settings_page(page), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_settings_in_the_docs_exist(page):
    text, keys = page.read_text(), [key for key, _ in all_settings()]
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", text):
        linked = page.parent / (target or page.name)
        assert linked.exists()
        headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
    sections = "|".join({key.split(".")[0] for key in keys} - {"seed"})
    for key in re.findall(rf"(?:`|--set '?)((?:{sections})\.[a-z0-9_.]*[a-z0-9])", text):
        assert any(f"{known}.".startswith(f"{key}.") for known in keys), key
