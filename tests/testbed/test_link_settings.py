"""A radio host is known by its settings, so one run never holds two links."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import frames, outcome
from hosts import public_key
from interruptions import at_call, interrupt
from rigs import radio_config, receiver, transmitter

import testbed
from testbed.link.station_settings import settings_of
from testbed.report import page
from testbed.run_files.changes import differences
from testbed.run_files.folder import RunFolder

CAPTURE = {"capture.count": 8, "capture.frames": 2}


@pytest.fixture(autouse=True)
def _no_report(monkeypatch):
    monkeypatch.setattr(page, "write_report", lambda *_: None)


@pytest.mark.long
def test_a_host_with_other_settings_is_refused_during_a_run_and_on_resuming(serve, monkeypatch):
    host, link = serve({"sim.taps": [1.0, 0.5]})
    at_call(monkeypatch, RunFolder, "keep", 2, lambda: host.restart({"sim.taps": [1.0, -0.5]}))
    change = r"other settings: sim\.taps was \[1\.0, 0\.5\], and is now \[1\.0, -0\.5\]\."
    with pytest.raises(testbed.ConfigError, match=f"came back with {change}"):
        testbed.run("capture", CAPTURE | link, out="run")
    with pytest.raises(testbed.ConfigError, match=f"run on a station with {change}"):
        testbed.run("capture", CAPTURE | link, out="run")
    # Without the link, this computer's own simulator would stand in.
    with pytest.raises(testbed.ConfigError, match=r"sim\.taps was"):
        testbed.run("capture", CAPTURE, out="run")

    # The host's own seed is never in force.
    host.restart({"seed": 7, "radio.retries": 5})
    results = testbed.run("capture", CAPTURE | link, out="run")
    assert outcome(results) == outcome(testbed.run("capture", CAPTURE | {"sim.taps": [1.0, 0.5]}, out="calm"))
    for path in Path("calm/captures").iterdir():
        assert Path("run/captures", path.name).read_bytes() == path.read_bytes()


@pytest.mark.long
def test_a_remote_front_end_with_another_gain_is_refused_and_stays_silent(serve, plutos):
    tx, rx, _ = plutos
    own = transmitter(tx)
    host, link = serve({"radio.center_frequency_hz": 2.4e9, "link.offer": "transmitter", "radio.tx": own})
    remote = {"backend": "remote", "address": link.pop("link.connect")}
    config = radio_config(remote, receiver(rx)) | link | CAPTURE
    interrupt("capture", config, (RunFolder, "keep", 2))
    change = rf"radio\.tx\.gain_db was {own['gain_db']:.1f}, and is now {own['gain_db'] + 3:.1f}"
    with testbed.open_station(config) as station:
        station.measure(frames(count=1))
        host.restart({"radio.tx": own | {"gain_db": own["gain_db"] + 3}})
        for _ in range(2):
            with pytest.raises(testbed.ConfigError, match=change):
                station.measure(frames(count=1))
    with pytest.raises(testbed.ConfigError, match=f"remote transmitter 1: {change}"):
        testbed.run("capture", config, out="run")
    assert tx.is_silent and tx.highest_gain_db <= own["gain_db"]
    stored = Path("run/run.json").read_text()
    assert "127.0.0.1" not in stored and public_key("host") not in stored


@pytest.mark.long
def test_a_campaign_stops_when_its_host_changes_between_two_points(serve, monkeypatch):
    host, link = serve()
    settings = CAPTURE | link | {"campaign.experiment": "capture", "campaign.sweep.seed": [1, 2], "capture.count": 1}
    monkeypatch.setattr("testbed.campaign.running.write_report", lambda *_: None)
    at_call(monkeypatch, RunFolder, "finish", 1, lambda: host.restart({"radio.rx.gain_db": 3.0}))
    for _ in ("while it runs", "when it is resumed"):
        with pytest.raises(testbed.ConfigError, match=r"radio\.rx\.gain_db was None, and is now 3\.0"):
            testbed.run("campaign", settings, out="run")
    assert not Path("run/failed").exists() and not Path("run/points/00001/captures").exists()
    with pytest.raises(testbed.ConfigError, match="remote_station was True"):
        testbed.run("campaign", {key: settings[key] for key in settings.keys() - link.keys()}, out="run")
    host.restart()
    assert len(testbed.run("campaign", settings, out="run")["points"]) == 2


def test_another_radio_shows_without_its_address():
    def described(address, secret="secret"):
        tx = {"backend": "pluto", "address": address, "gain_db": -30}
        config = testbed.load_config({"radio.center_frequency_hz": 2.4e9, "radio.tx": tx, "link.offer": "transmitter"})
        return settings_of(config, "transmitter", secret)

    first = described("usb:1.2.5")
    (change,) = differences(first, described("usb:1.3.5"))
    assert change.startswith("radio.tx.address was") and "usb" not in change + json.dumps(first)
    assert first == described("usb:1.2.5") != described("usb:1.2.5", "another secret")


def test_a_hosts_response_file_counts_by_its_content():
    def described(name, gain):
        np.savez(name, H=np.full(64, gain + 0j), subcarrier_spacing_hz=31250.0)
        return settings_of(testbed.load_config({"sim.response_file": name}))

    assert described("a.npz", 1) == described("b.npz", 1) != described("a.npz", 2)
