"""The file that `check` leaves when a real device fails."""

import json
import re
import socket
from pathlib import Path

import pytest
from rigs import radio_config, receiver, transmitter

import testbed

REPORT = Path("run/bug-report.json")
PEER = "k" * 40


def entries(report, device, what):
    return [entry for entry in report["journal"] if entry["device"] == device and what in entry["what"]]


@pytest.mark.long
def test_it_holds_what_was_set_and_seen_and_nothing_private(pair, capsys):
    tx, rx, config = pair
    rx.faults.extend(["overflow", "unplug"])
    with pytest.raises(testbed.RadioError, match="Lost the"):
        testbed.run("check", config | {"link.peers": [PEER]}, out="run")
    assert str(REPORT) in capsys.readouterr().err
    text = REPORT.read_text()
    for secret in (tx.address, rx.address, "127.0.0.1", PEER, "104473b04a06", str(Path.cwd()), "/site-packages"):
        assert secret not in text
    assert not re.search(rf"(\"|port=|:)({tx.server.port}|{rx.server.port})\b|\b{socket.gethostname()}\b", text)

    report = json.loads(text)
    assert {"python", "numpy"} <= report["versions"].keys()
    assert any("Lost the" in error["message"] for error in report["errors"])
    assert report["settings"]["radio"]["tx"]["gain_db"] == tx.nominal_tx_gain_db
    assert re.search(r"(UHD|libiio) \d", entries(report, "rx 0", "opening")[0]["driver"])
    assert entries(report, "rx 0", "opened")[0]["firmware"] in ("v0.32", {"fw": "8.0", "fpga": "16.0"})
    gains = [(float(each["written"]), float(str(each["read"]).split()[0])) for each in entries(report, "tx 0", "gain")]
    assert (tx.nominal_tx_gain_db,) * 2 in gains
    if config["radio.rx"]["backend"] == "usrp":
        first, second, *_ = entries(report, "rx 0", "rx packet")
        assert (first["stamp_samples"], second["error_code"]) == (pytest.approx(40, abs=0.01), "overflow")
    else:
        assert 4 in [entry["flags"] for entry in entries(report, "rx 0", "rx status")]


@pytest.mark.long
def test_a_named_problem_leaves_one_and_a_good_link_or_the_simulator_none(new_pluto, world):
    unit = new_pluto()
    config = radio_config(transmitter(unit), receiver(unit))
    assert testbed.run("check", config)["ok"]
    assert not testbed.run("check", {"sim.snr_db": -20})["ok"]
    assert not list(Path().glob("runs/*/bug-report.json"))
    world.transmitters.clear()
    testbed.run("check", config, out="run")
    report = json.loads(REPORT.read_text())
    assert "no signal" in report["results"]["problems"]
    assert entries(report, "tx 0 and rx 0", "calib_mode")[0]["read"].startswith("manual_tx_quad")


def test_a_serial_number_in_the_drivers_own_error_is_left_out(usrp_module):
    side = {"backend": "usrp", "address": "type=absent,serial=31AB2C3", "gain_db": 0}
    with pytest.raises(testbed.RadioError, match=r"serial: 31AB2C3"):
        testbed.run("check", radio_config(side, side), out="run")
    assert "No devices found" in REPORT.read_text()
    assert "31AB2C3" not in REPORT.read_text()
