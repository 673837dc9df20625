"""The link through cuts, kills and stalls."""

import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from emulators.world import eventually
from helpers import TINY, frames
from hosts import Relay

import testbed
from testbed.link import messages
from testbed.link.client import connected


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
@pytest.mark.long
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


@pytest.mark.long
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


@pytest.mark.long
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


@pytest.mark.long
def test_ctrl_z_waits_until_the_transmitter_is_off(start, plutos, world):
    tx, _, radio = plutos
    # Only a process group with a parent outside it can be suspended.
    command = [sys.executable, "-c", "import os; os.setpgrp(); from testbed.commands.main import main; main()"]
    process, hear = start("local", ["capture"], radio, command=command).process, world.hear
    world.hear = lambda *arguments: (tx.is_radiating and process.send_signal(signal.SIGTSTP), hear(*arguments))[-1]
    eventually(lambda: "(stopped)" in Path(f"/proc/{process.pid}/status").read_text())
    assert tx.is_silent
