"""Train between two network namespaces through 20 faults, and compare with an undisturbed run.

Needs root, iproute2 and nftables: `make faults`.
"""

import json
import os
import random
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from emulators.world import eventually
from helpers import COMMAND
from hosts import Process, link_settings

import testbed

FAULTS = 20
UPDATES_BETWEEN_FAULTS = 15
HOST, TRAINER = f"testbed-host-{os.getpid()}", f"testbed-trainer-{os.getpid()}"
ADDRESS = "tcp://10.203.0.1:5555"
SETTINGS = {"training.tx_updates": (FAULTS + 2) * UPDATES_BETWEEN_FAULTS, "training.frames_per_update": 10}
SETTINGS |= {"output.checkpoint_s": 0.3, "training.device": "cpu"}


def inside(namespace, *command):
    return ["ip", "netns", "exec", namespace, *command]


def run(*command):
    subprocess.run(command, check=True)


def connect_namespaces(cleanup):
    for namespace in (HOST, TRAINER):
        run("ip", "netns", "add", namespace)
        cleanup.callback(run, "ip", "netns", "delete", namespace)
    run("ip", "link", "add", "wire", "netns", HOST, "type", "veth", "peer", "name", "wire", "netns", TRAINER)
    for number, namespace in enumerate((HOST, TRAINER), start=1):
        run("ip", "-n", namespace, "address", "add", f"10.203.0.{number}/24", "dev", "wire")
        # One segment a packet, so that the loss is of single packets, as on a real wire.
        run("ip", "-n", namespace, "link", "set", "wire", "gso_max_segs", "1", "up")
        run("ip", "-n", namespace, "link", "set", "lo", "up")


def drop_packets(percent, until):
    rule = f"iif wire numgen random mod 100 <= {percent - 1} drop"
    rules = f"table inet faults {{ chain in {{ type filter hook input priority 0; {rule}; }}; }}"
    for namespace in (HOST, TRAINER):
        run(*inside(namespace, "nft", rules))
    until()
    for namespace in (HOST, TRAINER):
        run(*inside(namespace, "nft", "delete table inet faults"))


def updates_done():
    return len(list(Path("run/captures/rl").glob("rl-*.sigmf-meta")))


def disturbed_run(cleanup):
    host = Process("host", ["serve"], link_settings("host", ["trainer"], listen=ADDRESS), inside(HOST, *COMMAND))
    cleanup.callback(host.kill)
    settings = SETTINGS | link_settings("trainer", ["host"], connect=ADDRESS)
    trainer = Process("trainer", ["train", "rl", "--out", "run"], settings, inside(TRAINER, *COMMAND))
    cleanup.callback(trainer.kill)
    rng = random.Random(0)

    def progress(updates):
        goal = updates_done() + updates
        eventually(lambda: updates_done() >= goal or trainer.process.poll() is not None, timeout_s=120)
        assert trainer.process.poll() is None, trainer.log

    faults = {
        "partition": lambda: drop_packets(100, lambda: time.sleep(rng.uniform(2, 8))),
        "5% loss": lambda: drop_packets(5, lambda: progress(4)),
        "kill -9 of the host": lambda: (host.kill(), host.start()),
        "kill -9 of the trainer": lambda: (trainer.kill(), trainer.start()),
    }
    for number, name in enumerate(rng.sample(list(faults) * (FAULTS // len(faults)), FAULTS), start=1):
        progress(rng.randint(5, 11))
        print(f"Fault {number}, after {updates_done()} updates: {name}", flush=True)
        faults[name]()
    assert trainer.process.wait(600) == 0, trainer.log


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        os.chdir(folder)
        connect_namespaces(cleanup)
        disturbed_run(cleanup)
        expected = testbed.run("train", SETTINGS | {"training.setup": "rl"}, out="calm")
        assert json.loads(Path("run/results.json").read_text())["setups"] == expected["setups"]
        assert Path("run/weights/rl.safetensors").read_bytes() == Path("calm/weights/rl.safetensors").read_bytes()
        print(f"After {FAULTS} faults, results and weights equal those of an undisturbed local run.")
