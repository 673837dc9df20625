"""The link, with real processes and sockets."""

import contextlib
import signal
import stat
import struct
import threading
import time
import tomllib
from pathlib import Path

import msgpack
import numpy as np
import pytest
import zmq
from emulators.world import eventually
from helpers import ROOT, TINY, cli, frames
from hosts import Process, Relay, free_address, link_settings, public_key
from hypothesis import given
from hypothesis import strategies as st
from rigs import radio_config, receiver, skip_or_fail, transmitter

import testbed
from testbed.link import messages
from testbed.link.client import connected
from testbed.link.keys import make_key


@pytest.fixture
def start():
    started = []

    def start(*arguments, **options):
        started.append(Process(*arguments, **options))
        return started[-1]

    yield start
    for each in started:
        each.kill()


@pytest.fixture
def serve(start):
    """Starts a listening host, and returns it with the settings of a trainer that it lets in."""

    def serve(settings=None, name="host", **options):
        address = free_address()
        host = start(name, ["serve"], link_settings(name, ["trainer"], listen=address) | (settings or {}), **options)
        assert host.says("Offering")
        return host, link_settings("trainer", [name], connect=address)

    return serve


def outcome(results):
    return {key: value for key, value in results.items() if key not in ("started_utc", "folder", "seconds")}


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


@pytest.mark.parametrize("host_listens", [True, False])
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


def test_a_large_waveform_and_a_rejected_capture_cross_whole(serve, rng):
    request = testbed.RawWaveform(samples=0.1 * np.exp(2j * np.pi * rng.random(300_000)))
    with testbed.open_station(serve()[1]) as remote, testbed.open_station() as local:
        assert np.array_equal(remote.measure(request).integers, local.measure(request).integers)
    assert list(testbed.run("check", serve({"radio.rx.gain_db": 20}, "loud")[1])["problems"]) == ["receiver overdriven"]


def test_a_strangers_key_is_refused_with_a_message_on_both_sides(serve):
    host, link = serve()
    with pytest.raises(testbed.RadioError, match="refused this host's key") as refusal:
        testbed.run("check", link_settings("stranger", ["host"], connect=link["link.connect"]))
    assert public_key("stranger") in str(refusal.value)
    assert host.says(f"Refused the key {public_key('stranger')}")
    assert "holds" not in host.log


def test_a_host_with_an_unknown_key_is_refused_with_a_message_on_both_sides(serve):
    host, link = serve()
    with pytest.raises(testbed.RadioError, match=r"not in link\.peers here"):
        testbed.run("check", link | {"link.peers": [public_key("other")]})
    assert host.says("failed the handshake")


def test_a_listening_trainer_lets_no_stranger_be_its_radio(start, capsys):
    address = free_address()
    host = start("host", ["serve"], link_settings("host", ["trainer"], connect=address))
    assert host.says("Offering")
    with pytest.raises(testbed.RadioError, match="No radio host answered"):
        testbed.run("check", link_settings("trainer", ["other"], listen=address, patience_s=3))
    assert host.says("refused this host's key")
    assert "Refused the key" in capsys.readouterr().err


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
    monkeypatch.setattr(messages, "VERSION", 2)
    with pytest.raises(testbed.RadioError, match="link protocols 2 and 1"):
        testbed.run("check", link)
    assert host.says("link protocols 1 and 2")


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


def test_malformed_messages_are_refused_and_the_host_goes_on(serve):
    _, link = serve()

    def measure(**changes):
        return {"version": 1, "type": "measure", "id": 1, "request": frames(count=1).model_dump() | changes}

    def frame(body, blob_bytes=0):
        return b"H" + struct.pack("<Q", blob_bytes) + msgpack.packb(body)

    not_finite = {"shape": [4], "cf32_le": np.full(4, np.nan, "<c8").tobytes()}
    bad = [b"", b"H", b"Hxxxxxxxxxxxx", frame([1]), frame({"version": 1, "type": "exec"}), frame(measure(), 2**40)]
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


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 2**63) | st.floats() | st.text(max_size=4) | st.binary(max_size=16),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["shape", "cf32_le", "kind"]), inner),
    max_leaves=5,
)


@given(st.sampled_from([*testbed.CodedFrames.model_fields, "samples"]), VALUES, st.binary(max_size=30))
def test_any_message_is_understood_or_refused_by_name(field, value, noise):
    body = {"version": 1, "type": "measure", "request": frames().model_dump() | {field: value}}
    for header in (msgpack.packb(body), noise):
        with contextlib.suppress(messages.MalformedMessage):
            assert np.isfinite(messages.decode(header, np.empty(0, np.uint8)).request.constellation).all()


def test_one_trainer_at_a_time_holds_the_station(serve):
    _, link = serve()
    with testbed.open_station(link) as first:
        with pytest.raises(testbed.RadioError, match="Another trainer holds"):
            testbed.run("check", link)
        assert first.measure(frames(count=1)).samples.any()
    assert testbed.run("check", link)["ok"]


@pytest.fixture
def plutos(new_pluto):
    tx, rx = new_pluto(), new_pluto()
    return tx, rx, radio_config(transmitter(tx), receiver(rx), **{"radio.retune": False})


def test_a_call_sent_twice_is_carried_out_once(serve, plutos):
    _, rx, radio = plutos
    link = testbed.load_config(serve(radio)[1]).link
    with connected(link, link.connect, False, wants="station") as client:
        client.welcome()
        _, first = client.ask(messages.Measure(request=frames(count=2)))
        client._last_id -= 1
        _, again = client.ask(messages.Measure(request=frames(count=2)))
    assert np.array_equal(first, again)
    assert rx.captures == 1


@pytest.mark.parametrize("world", [{"clock_offset_ppm": 5.0}], indirect=True)
@pytest.mark.parametrize("loss", ["kill", "partition", "freeze"])
def test_the_transmitter_falls_silent_in_mid_capture_when_the_trainer_is_lost(serve, start, plutos, world, loss):
    tx, _, radio = plutos
    host, link = serve(radio | {"radio.sample_rate_hz": 6e5})
    relay, recording, silenced, hear = Relay(link["link.connect"]), threading.Event(), threading.Event(), world.hear
    world.hear = lambda *arguments: (recording.set(), silenced.wait(30), hear(*arguments))[-1]
    # A capture this long gives the driver a timeout of 15 s, so only the link can end the transmission sooner.
    trainer = start("trainer", ["capture"], link | {"link.connect": relay.address, "capture.frames": 1400})
    assert recording.wait(60)
    assert tx.is_radiating
    {
        "kill": trainer.kill,
        "partition": relay.passing.clear,
        "freeze": lambda: trainer.process.send_signal(signal.SIGSTOP),
    }[loss]()
    assert eventually(lambda: tx.is_silent, timeout_s=5)
    silenced.set()
    assert host.says("was lost")
    relay.server.unplug()
    assert testbed.run("capture", link | {"capture.count": 1, "capture.frames": 2})["frames_found"] == 2


def test_a_terminated_host_leaves_its_radio_silent(serve, start, plutos, world):
    tx, _, radio = plutos
    (host, link), hear = serve(radio), world.hear
    world.hear = lambda *arguments: (host.process.terminate(), hear(*arguments))[-1]
    start("trainer", ["capture"], link)
    assert host.process.wait(60) == 128 + signal.SIGTERM
    assert tx.is_silent


def test_the_host_reopens_a_radio_that_stalled(serve, plutos):
    _, rx, radio = plutos
    rx.faults.append("stall")
    with testbed.open_station(serve(radio)[1]) as station:
        with pytest.raises(testbed.RadioError, match="Lost the Pluto"):
            station.measure(frames(count=1))
        assert station.measure(frames(count=1)).samples.any()


def test_training_survives_a_cut_and_a_restart_of_either_side(serve, start):
    host, link = serve()
    relay = Relay(link["link.connect"], delay_s=0.02)
    settings = TINY | {"training.tx_updates": 80, "training.lag": 1, "output.checkpoint_s": 0.2}
    trainer = start("trainer", ["train", "rl", "--out", "run"], settings | link | {"link.connect": relay.address})

    def partition():
        relay.passing.clear()
        time.sleep(4)
        relay.passing.set()

    faults = [
        relay.server.drop_connections,
        partition,
        lambda: (host.kill(), host.start()),
        lambda: (trainer.kill(), trainer.start()),
    ]
    for index, fault in enumerate(faults, start=1):
        eventually(Path(f"run/captures/rl/rl-{12 * index:05d}.sigmf-meta").exists)
        fault()
    assert trainer.process.wait(120) == 0, trainer.log
    assert "Resuming" in trainer.log
    assert (
        Path("run/weights/rl.safetensors").read_bytes()
        == Path(testbed.run("train", settings)["folder"], "weights/rl.safetensors").read_bytes()
    )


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


def test_a_host_serves_without_torch_installed(serve, start):
    if not (program := ROOT / ".venv-host/bin/testbed").exists():
        skip_or_fail("needs `make radio-host`")
    assert testbed.run("train", TINY | serve(command=[program])[1])["tx_updates"] > 0
    assert start("local", ["train"], {}, command=[program]).says("This needs torch")
