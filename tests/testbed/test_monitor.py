"""The live monitor as a process: whom it answers, what it reports, and when it transmits."""

import http.client
import json
import signal
import socket
import sys
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from browser import address_of
from emulators.world import eventually
from helpers import cli

from testbed.monitor.server import STATE_HEADER, serving

ANY_PORT = {"monitor.port": 0}


def fetch(address, path, method="GET", **headers):
    connection = http.client.HTTPConnection(urlsplit(address).netloc, timeout=30)
    try:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


def state_where(address, condition):
    """Asks as a page in view does, until a state fits."""
    state, deadline = {"serial": ""}, time.monotonic() + 60
    while True:
        state = json.loads(fetch(address, f"/state?after={state['serial']}", **{STATE_HEADER: "1"})[1])
        if condition(state):
            return state
        assert time.monotonic() < deadline, state


def measured(state):
    return state["status"] == "measured"


def test_only_reads_from_this_computers_own_page_are_answered():
    asked, header = [], {STATE_HEADER: "1"}
    with serving("live", lambda query: asked.append(query) or {"value": float("nan")}, 0) as address:
        assert urlsplit(address).hostname == "127.0.0.1"
        for host in ("lab.example", "localhost.lab.example", "127.0.0.1.lab.example:80", ""):
            assert [fetch(address, path, Host=host, **header)[0] for path in ("/", "/state")] == [403, 403]
        for method in ("POST", "PUT", "DELETE", "PATCH", "OPTIONS"):
            assert fetch(address, "/state", method, **header)[0] == 501
        assert fetch(address, "/state")[0] == 403
        assert {fetch(address, path)[0] for path in ("/server.py", "/../config.py", "/runs.js")} == {404}
        assert not asked
        assert fetch(address, "/state", Host="localhost:9000", **header) == (200, b'{"value":null}')


@pytest.mark.long
def test_a_taken_port_a_missing_folder_and_a_missing_key_are_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "monitor.port=0" in cli("monitor", "--set", f"monitor.port={taken.getsockname()[1]}").stderr
    assert "absent is not a folder" in cli("monitor", "absent").stderr
    done = cli("monitor", "--set", "monitor.port=0", "--set", "link.listen=tcp://127.0.0.1:1")
    assert (done.returncode, "link.peers is empty" in done.stderr) == (2, True)


@pytest.mark.long
def test_a_remote_link_is_measured_as_theory_says_without_torch_and_its_loss_is_shown(serve, start):
    sim = {"preset": "awgn", "snr_db": 20, "clock_offset_ppm": -30, "taps": [1, 0, 0.5]}
    host, link = serve({"sim": sim})
    command = [sys.executable, "-X", "importtime", "-m", "testbed"]
    monitor = start("monitor", ["monitor"], link | ANY_PORT | {"link.patience_s": 2}, command=command)
    address = address_of(monitor)
    state = state_where(address, measured)
    assert (state["problems"], state["frames_found"]) == ({}, state["frames_sent"])
    assert (state["snr_db"], state["cfo_hz"]) == (pytest.approx(20, abs=1), pytest.approx(-72e3, abs=200))
    gains = np.abs(1 + 0.5 * np.exp(-2j * np.pi * 2 * np.array(state["plots"]["subcarriers"]) / 64)) ** 2
    assert state["plots"]["response_db"] == pytest.approx(10 * np.log10(gains / gains.mean()), abs=0.7)

    host.kill()
    assert "snr_db" not in state_where(address, lambda state: state["status"] == "stalled")
    assert "No radio host answered" in state_where(address, lambda state: state["status"] == "error")["message"]
    host.start()
    assert state_where(address, measured)["snr_db"] == pytest.approx(20, abs=1)
    assert not Path("runs").exists()
    assert {"numpy", "torch"} & set(monitor.log.split()) == {"numpy"}


@pytest.mark.long
def test_it_transmits_only_while_watched_follows_the_level_and_shows_a_lost_radio(start, plutos, world):
    tx, rx, radio = plutos
    radio["radio.rx"]["gain_db"] = "auto"
    address = address_of(start("monitor", ["monitor"], radio | ANY_PORT))
    eventually(lambda: rx.log)
    assert fetch(address, "/")[0] == 200
    time.sleep(1)
    assert (rx.captures, tx.highest_gain_db) == (0, -89.75)

    gain_db = state_where(address, measured)["rx_gain_db"][0]
    hear = world.hear
    world.hear = lambda *arguments: 10 * hear(*arguments)
    state = state_where(address, lambda state: measured(state) and state["rx_gain_db"][0] != gain_db)
    assert (state["rx_gain_db"][0], state["problems"]) == (pytest.approx(gain_db - 20, abs=2), {})

    rx.faults.append("stall")
    assert "Lost the Pluto" in state_where(address, lambda state: state["status"] == "error")["message"]
    state_where(address, measured)

    eventually(lambda: not tx.server.is_in_use)
    assert tx.is_silent
    assert not measured(state_where(address, lambda state: True))


@pytest.mark.long
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda ending: ending.name)
def test_the_transmitter_is_off_when_the_monitor_ends_in_mid_capture(start, plutos, world, ending):
    tx, _, radio = plutos
    monitor, hear, sent = start("monitor", ["monitor"], radio | ANY_PORT), world.hear, threading.Event()

    def hear_and_end(*arguments):
        if tx.is_radiating and not sent.is_set():
            monitor.process.send_signal(ending)
            sent.set()
        return hear(*arguments)

    world.hear = hear_and_end
    with pytest.raises((ConnectionError, http.client.HTTPException)):
        state_where(address_of(monitor), lambda state: False)
    monitor.process.wait(60)
    assert sent.is_set()
    # After SIGKILL the Pluto drops the waveform with the connection, but nothing is left to lower its gain.
    assert eventually(lambda: not tx.is_radiating, timeout_s=5) if ending == signal.SIGKILL else tx.is_silent
    assert "Traceback" not in monitor.log


@pytest.mark.long
def test_a_radio_that_fails_while_the_monitor_ends_does_not_keep_it_alive(start, plutos, world):
    tx, _, radio = plutos
    monitor, hear = start("monitor", ["monitor"], radio | ANY_PORT), world.hear

    def hear_and_end(*arguments):
        if tx.is_radiating:
            monitor.process.terminate()
            tx.server.unplug()
        return hear(*arguments)

    world.hear = hear_and_end
    with pytest.raises((ConnectionError, http.client.HTTPException)):
        state_where(address_of(monitor), lambda state: False)
    assert monitor.process.wait(60) == 1
    assert "could not be silenced" in monitor.log
