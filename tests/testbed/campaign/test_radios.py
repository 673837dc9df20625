"""Campaigns on emulated radios, through their vendors' libraries, and on a radio host."""

from pathlib import Path

import pytest
from campaigns import cheap, finished
from emulators.world import eventually
from hosts import Process, free_address, link_settings

import testbed
from testbed.campaign import pauses, radios
from testbed.radio.pluto.device import PlutoDevice

pytestmark = pytest.mark.usefixtures("no_figures")


def test_gain_reaches_the_radio_which_is_silent_and_free_in_every_pause(pair, monkeypatch):
    tx, _, config = pair
    gains, waits = [config["radio.tx"]["gain_db"] - 6, config["radio.tx"]["gain_db"]], []

    def pause(*_):
        waits.append(eventually(lambda: tx.is_silent and not tx.server.is_in_use, timeout_s=10))
        return ""

    monkeypatch.setattr(pauses, "ask_for_position", pause)
    monkeypatch.setattr(pauses, "rest", pause)
    settings = config | cheap({"radio.tx.gain_db": gains}, positions=["near"], repeats=2, interval_s=1)
    points = testbed.run("campaign", settings, out="run")["points"]
    captures = [testbed.read_capture(Path("run", point["folder"], "captures/00000")) for point in points]
    assert [capture.settings.transmitters[0]["gain_db"][0] for capture in captures] == gains * 2
    assert len(waits) == 2 and all(point["started_utc"] for point in points)
    assert eventually(lambda: tx.is_silent)


@pytest.mark.parametrize(
    "sweep",
    [{"radio.tx.gain_db": [-30, 20]}, {"radio.rx.gain_db": [30, 150]}, {"radio.center_frequency_hz": [2.4e9, 24e9]}],
    ids=lambda sweep: next(iter(sweep)),
)
def test_a_value_beyond_the_device_is_refused_before_the_first_transmission(plutos, sweep):
    tx, rx, config = plutos
    with pytest.raises(testbed.ConfigError, match=f"The point with {next(iter(sweep))}"):
        testbed.run("campaign", config | cheap(sweep), out="run")
    assert rx.captures == 0 and tx.highest_gain_db < -80
    assert len(testbed.run("campaign", config | cheap({}), out="run")["points"]) == 1


def test_a_radio_that_stays_gone_stops_the_campaign_and_fails_no_point(plutos, world):
    _, rx, config = plutos
    hear = world.hear

    def unplug_in_the_second_point(*arguments):
        if finished():
            rx.server.unplug()
        return hear(*arguments)

    world.hear = unplug_in_the_second_point
    with pytest.raises(testbed.RadioError, match=r"gone for 0\.1 s"):
        testbed.run("campaign", config | cheap({"seed": [1, 2, 3]}, patience_s=0.1), out="run")
    assert list(finished()) == ["00000"]
    assert not Path("run/failed").exists() and not Path("run/results.json").exists()


def test_a_radio_that_comes_back_costs_no_point(plutos, world, monkeypatch):
    _, rx, config = plutos
    hear, connect, refusals = world.hear, PlutoDevice.__init__, []

    def drop_once(*arguments):
        if finished():
            world.hear = hear
            refusals.extend([testbed.RadioError("Cannot connect.")] * 3)
            rx.server.drop_connections()
        return hear(*arguments)

    def connect_later(*arguments):
        if refusals:
            raise refusals.pop()
        connect(*arguments)

    world.hear = drop_once
    monkeypatch.setattr(PlutoDevice, "__init__", connect_later)
    monkeypatch.setattr(radios, "_LOOK_EVERY_S", 0.01)
    results = testbed.run("campaign", config | cheap({"seed": [1, 2, 3]}), out="run")
    assert world.hear is hear and not refusals
    assert (len(results["points"]), results["failed"]) == (3, [])


def test_a_point_that_fails_on_a_radio_that_answers_is_tried_twice_and_the_rest_go_on(plutos, capsys):
    settings = plutos[2] | cheap({"radio.rx.gain_db": [70, 30]}) | {"radio.retries": 0}
    results = testbed.run("campaign", settings, out="run")
    assert [point["index"] for point in results["points"]] == [1]
    assert "clipping" in results["failed"][0]["error"]
    assert capsys.readouterr().err.count("another try") == 1


def test_a_campaign_on_a_radio_host_equals_a_local_one():
    address, settings = free_address(), cheap({"autoencoder.bits_per_symbol": [2, 4]})
    host = Process("host", ["serve"], link_settings("host", ["lab"], listen=address) | {"radio.retune": False})
    try:
        testbed.run("campaign", settings | link_settings("lab", ["host"], connect=address), out="remote")
    finally:
        host.kill()
    testbed.run("campaign", settings, out="local")
    remote, local = ([path.read_bytes() for path in sorted(Path(out).rglob("*-data"))] for out in ("remote", "local"))
    assert len(remote) == 4 and remote == local
