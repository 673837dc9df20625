"""What crosses the link, with real processes and sockets."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, TINY, frames, outcome
from hosts import Relay, free_address, link_settings
from rigs import radio_config, receiver, skip_or_fail, transmitter

import testbed
from testbed.link.keys import make_key


@pytest.mark.parametrize("host_listens", [True, False])
@pytest.mark.long
def test_a_remote_run_gives_exactly_the_local_result(start, host_listens):
    address, sides = free_address(), ("listen", "connect")[:: 1 if host_listens else -1]
    radio = {"sim.snr_db": 25.0, "sim.tap_powers_db": [0.0, -6.0]}
    # The caller must find the listener's key among several.
    host = start("host", ["serve"], radio | link_settings("host", ["other", "trainer"], **{sides[0]: address}))
    link = link_settings("trainer", ["other", "host"], **{sides[1]: address})
    settings = TINY | {"seed": 5, "compare.setups": ["qam", "rl", "wgan"], "compare.snr_db": [9.0], "capture.count": 2}
    for experiment in ("compare", "onebit", "check", "capture"):
        assert outcome(testbed.run(experiment, settings | link)) == outcome(testbed.run(experiment, settings | radio))
    everything = host.log.encode() + b"".join(path.read_bytes() for path in Path("runs").rglob("*") if path.is_file())
    assert not any(make_key(f"{name}.key").secret.encode() in everything for name in ("host", "trainer"))


def test_what_passes_is_encrypted_narrow_and_names_its_weights(serve):
    _, link = serve()
    relay, request = Relay(link["link.connect"]), frames(count=200)
    with testbed.open_station(link | {"link.connect": relay.address}) as station:
        capture = station.measure(request)
    assert capture.settings.weights_sha256 == request.weights_sha256 != frames(6).weights_sha256
    assert relay.bytes_out < 3000
    assert capture.integers.nbytes == 4 * capture.samples.size < relay.bytes_back < 1.01 * capture.integers.nbytes
    assert not any(
        plain in relay.seen for plain in (b"constellation", b"converter_bits", capture.integers.tobytes()[:32])
    )


@pytest.mark.long
def test_a_large_waveform_and_a_rejected_capture_cross_whole(serve, rng):
    request = testbed.RawWaveform(samples=0.1 * np.exp(2j * np.pi * rng.random(300_000)))
    with testbed.open_station(serve()[1]) as remote, testbed.open_station() as local:
        assert np.array_equal(remote.measure(request).integers, local.measure(request).integers)
    assert list(testbed.run("check", serve({"radio.rx.gain_db": 20}, "loud")[1])["problems"]) == ["receiver overdriven"]


@pytest.mark.long
def test_a_station_joins_a_transmitter_and_a_receiver_on_two_other_hosts(serve, plutos):
    tx, rx, _ = plutos
    shared = {"radio.center_frequency_hz": 2.4e9}
    tx_host, tx_link = serve(shared | {"link.offer": "transmitter", "radio.tx": transmitter(tx)}, "tx")
    rx_host, rx_link = serve(shared | {"link.offer": "receiver", "radio.rx": receiver(rx, gain_db="auto")}, "rx")
    remote = [{"backend": "remote", "address": link["link.connect"]} for link in (tx_link, rx_link)]
    config = radio_config(*remote) | link_settings("trainer", ["tx", "rx"])
    check = testbed.run("check", config)
    assert (check["ok"], check["cfo_hz"]) == (True, pytest.approx(120e3, abs=300))
    assert testbed.run("train", config | TINY | {"training.setup": "nn-rx"})["bmi"] > 2.1

    with testbed.open_station(config) as station:
        gain_db = station.measure(frames(count=2)).settings.receiver["gain_db"]
        for host in (tx_host, rx_host):
            host.kill()
            host.start()
        assert station.measure(frames(count=2)).settings.receiver["gain_db"] == gain_db
        assert tx.is_silent
        with pytest.raises(testbed.ConfigError, match="frequency_hz"):
            station.measure(frames(center_frequency_hz=9e8))
    with pytest.raises(testbed.ConfigError, match="offers a transmitter, not a station"):
        testbed.run("check", tx_link)


def test_the_radio_hosts_dependencies_are_all_but_torch():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert project["dependency-groups"]["radio-host"] == [
        each for each in project["project"]["dependencies"] if "torch" not in each
    ]


@pytest.mark.long
def test_a_host_serves_without_torch_installed(serve, start):
    if not (program := ROOT / ".venv-host/bin/testbed").exists():
        skip_or_fail("needs `make radio-host`")
    assert testbed.run("train", TINY | serve(command=[program])[1])["tx_updates"] > 0
    assert start("local", ["train"], {}, command=[program]).says("This needs torch")
