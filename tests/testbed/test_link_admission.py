"""Whom a radio host lets in, and what it lets them do."""

import stat
import struct
from pathlib import Path

import msgpack
import numpy as np
import pytest
import zmq
from helpers import cli, frames
from hosts import free_address, link_settings, public_key

import testbed
from testbed.link import messages
from testbed.link.keys import make_key


def test_keys_prints_the_public_key_alone_and_keeps_the_secret_private():
    first, again = (cli("keys", "--set", "link.key_file=keys/own.key") for _ in range(2))
    secret = Path("keys/own.key").read_text().strip()
    assert first.stdout == again.stdout == zmq.curve_public(secret.encode()).decode() + "\n"
    assert stat.S_IMODE(Path("keys/own.key").stat().st_mode) == 0o600
    Path("keys/own.key").chmod(0o644)
    assert "chmod 600" in cli("keys", "--set", "link.key_file=keys/own.key").stderr


def test_without_peers_or_a_key_nothing_starts():
    address = free_address()
    assert "link.peers is empty" in cli("serve", "--set", f"link.listen={address}").stderr
    with pytest.raises(testbed.ConfigError, match="testbed keys"):
        testbed.run("check", {"link": {"connect": address, "peers": [public_key("host")], "key_file": "absent"}})
    with pytest.raises(testbed.ConfigError, match="secret key"):
        testbed.run(
            "check", link_settings("own", ["host"], connect=address) | {"link.peers": [make_key("own.key").secret]}
        )
    assert not Path("runs").exists()


def test_a_strangers_key_is_refused_with_a_message_on_both_sides(serve):
    host, link = serve()
    with pytest.raises(testbed.RadioError, match="refused this host's key") as refusal:
        testbed.run("check", link_settings("stranger", ["host"], connect=link["link.connect"]))
    assert public_key("stranger") in str(refusal.value)
    assert host.says(f"Refused the key {public_key('stranger')}")
    assert "holds" not in host.log


@pytest.mark.long
def test_a_host_with_an_unknown_key_is_refused_with_a_message_on_both_sides(serve):
    host, link = serve()
    with pytest.raises(testbed.RadioError, match=r"not in link\.peers here"):
        testbed.run("check", link | {"link.peers": [public_key("other")]})
    assert host.says("failed the handshake")


@pytest.mark.long
def test_a_listening_trainer_lets_no_stranger_be_its_radio(start, capsys):
    address = free_address()
    host = start("host", ["serve"], link_settings("host", ["trainer"], connect=address))
    assert host.says("Offering")
    with pytest.raises(testbed.RadioError, match="No radio host answered"):
        testbed.run("check", link_settings("trainer", ["other"], listen=address, patience_s=3))
    assert host.says("refused this host's key")
    assert "Refused the key" in capsys.readouterr().err


@pytest.mark.long
def test_a_caller_without_encryption_gets_nothing(serve):
    host, link = serve()
    with zmq.Context() as context, context.socket(zmq.DEALER) as plain:
        plain.linger = 0
        plain.connect(link["link.connect"])
        plain.send(b"B")
        assert not plain.poll(1000)
    assert "holds" not in host.log


def test_another_protocol_version_is_named_on_both_sides(serve, monkeypatch):
    host, link = serve()
    monkeypatch.setattr(messages, "VERSION", 1)
    with pytest.raises(testbed.RadioError, match="link protocols 1 and 3"):
        testbed.run("check", link)
    assert host.says("link protocols 3 and 1")


@pytest.mark.long
def test_the_host_enforces_its_limits_and_goes_on(serve):
    limits = {
        "link.limits.frequency_hz": [2.4e9, 2.45e9],
        "link.limits.max_peak": 0.9,
        "link.limits.max_capture_s": 0.1,
    }
    with testbed.open_station(serve(limits)[1] | {"sim.snr_db": 3}) as station:
        for request, key in [
            (frames(center_frequency_hz=1.57542e9), "frequency_hz"),
            (frames(count=100), "max_capture_s"),
            (testbed.RawWaveform(samples=[0.95, 0]), "max_peak"),
        ]:
            with pytest.raises(testbed.ConfigError, match=f"link.limits.{key}"):
                station.measure(request)
        assert station.measure(frames(count=2, center_frequency_hz=2.42e9)).settings.receiver["sim"]["snr_db"] == 30
    with (
        testbed.open_station(serve(name="strict")[1]) as station,
        pytest.raises(testbed.ConfigError, match="frequency_hz"),
    ):
        station.measure(frames(center_frequency_hz=2.42e9))


@pytest.mark.long
def test_malformed_messages_are_refused_and_the_host_goes_on(serve):
    _, link = serve()

    def measure(**changes):
        return {"version": 2, "type": "measure", "id": 1, "request": frames(count=1).model_dump() | changes}

    def frame(body, blob_bytes=0):
        return b"H" + struct.pack("<Q", blob_bytes) + msgpack.packb(body)

    not_finite = {"shape": [4], "cf32_le": np.full(4, np.nan, "<c8").tobytes()}
    bad = [b"", b"H", b"Hxxxxxxxxxxxx", frame([1]), frame({"version": 2, "type": "exec"}), frame(measure(), 2**40)]
    bad += [
        frame(measure(constellation=not_finite)),
        frame(measure(gain_backoff_db=-20.0)),
        frame(measure(count=10**9)),
    ]
    own = make_key("trainer.key")
    with zmq.Context() as context, context.socket(zmq.DEALER) as raw:
        raw.linger, raw.rcvtimeo, raw.curve_serverkey = 0, 30000, public_key("host").encode()
        raw.curve_publickey, raw.curve_secretkey = own.public.encode(), own.secret.encode()
        raw.connect(link["link.connect"])
        for each in bad:
            raw.send(each)
            replies = (msgpack.unpackb(reply[9:]) for reply in iter(raw.recv, None) if reply.startswith(b"H"))
            assert next(reply for reply in replies if reply["type"] == "reply")["problem"]["kind"] == "protocol"
    assert testbed.run("check", link)["ok"]


@pytest.mark.long
def test_one_trainer_at_a_time_holds_the_station(serve):
    _, link = serve()
    with testbed.open_station(link) as first:
        with pytest.raises(testbed.RadioError, match="Another trainer holds"):
            testbed.run("check", link)
        assert first.measure(frames(count=1)).samples.any()
    assert testbed.run("check", link)["ok"]
