"""A reader who follows a page of the manual: types its commands, saves its files and runs its code."""

import re
import shlex
import subprocess
import sys
import textwrap
import urllib.request
from contextlib import ExitStack
from pathlib import Path

from emulators.usrp import UsrpArray
from emulators.world import eventually
from helpers import COMMAND, TINY, as_options
from hosts import free_address

import testbed
from testbed.commands.main import app
from testbed.commands.options import load
from testbed.link.keys import make_key

SMALL = TINY | {
    "capture.count": 2,
    "capture.frames": 4,
    "compare.blocks": 32,
    "compare.snr_db": [9.0],
    "onebit.draws": 1,
    "onebit.snr_db": [],
    "channel_model.max_samples": 20_000,
    "campaign.repeats": 1,
    "monitor.port": 0,
}
# Sizes that no setting changes.
_SMALL_CONSTANTS = {
    "testbed.experiments.checking.check._FRAMES": 16,
    "testbed.experiments.comparison.link_levels.LEVEL_CAPTURES": 4,
    "testbed.experiments.training.train.SCORING_CAPTURES": 1,
    "testbed.models.channels.distortion._MAX_SAMPLES": 2**11,
    "testbed.models.channels.scoring._MAX_SAMPLES": 2**15,
}
# Commands that go on until Ctrl-C, and what each says once it is ready.
_READY = {"serve": "Offering", "monitor": "Open http", "scheduler": "Scheduler at", "worker": "Registered to"}


def blocks(text):
    """Each fenced block's language and content."""
    fenced = re.findall(r"^ *```(\w*)\n(.*?)^ *```$", text, re.DOTALL | re.MULTILINE)
    return [(language, textwrap.dedent(content)) for language, content in fenced]


def commands(script):
    return [line for line in script.replace("\\\n", " ").splitlines() if shlex.split(line, comments=True)]


class Reader(ExitStack):
    """Works in the current folder. Addresses and keys in what it reads become those of this test's own devices."""

    def __init__(self, fixture):
        super().__init__()
        self._fixture, self._stand_ins, self._array = fixture, {}, None
        # Serving runs under another home folder, as on another computer.
        self._homes = {"TRAINER": Path("trainer").absolute(), "HOST": Path("host").absolute()}
        for side, home in self._homes.items():
            self._stand_ins[f"{side}_PUBLIC_KEY"] = make_key(home / ".config/ota-testbed/link.key").public
        for constant, value in _SMALL_CONSTANTS.items():
            fixture("monkeypatch").setattr(constant, value)
        fixture("monkeypatch").setenv("HOME", str(self._homes["TRAINER"]))

    def _stand_in(self, name):
        if name.startswith("ip:"):
            return self._fixture("new_pluto")(channels=2).address
        if name.startswith("type="):
            self._array = self._array or UsrpArray(self._fixture("world"))
            return self._fixture("new_usrp")(array=self._array if "ARRAY" in name else None).address
        return free_address()

    def localised(self, text):
        def replace(match):
            name = match["port"] or match[0]
            if name not in self._stand_ins:
                self._stand_ins[name] = self._stand_in(name)
            return self._stand_ins[name]

        return re.sub(r"ip:[\d.]+|type=b200,serial=\w+|\w+_PUBLIC_KEY|tcp://[\w.-]+(?P<port>:\d+)", replace, text)

    def save(self, content):
        """A config is saved if its first line names a file, and otherwise only checked."""
        named = re.match(r"# (\S+\.toml)\n", content)
        path = Path(named[1] if named else "unnamed.toml")
        path.write_text(re.sub(r"\w+_PUBLIC_KEY", "k" * 40, content))
        assert testbed.load_config(path).given
        path.write_text(content)

    def run_code(self, code):
        run = testbed.run
        with self._fixture("monkeypatch").context() as patch:
            patch.setattr(
                testbed, "run", lambda name, config, **rest: run(name, testbed.load_config(config, SMALL), **rest)
            )
            exec(code, {})

    def type(self, line):
        if "../shared" in line and not Path("../shared").exists():
            Path("../shared").symlink_to(self._fixture("data").parent)
        program, *words = shlex.split(self.localised(line), comments=True)
        if program == "python":
            subprocess.run([sys.executable, *words], check=True, timeout=300)
        elif program == "dask":
            port = ["--port", self.localised("tcp://scheduler:8786").rpartition(":")[2]] * (words[0] == "scheduler")
            self._start([sys.executable, "-m", "dask", *words[:-1], *port], _READY[words[0]])
        else:
            assert program == "testbed", f"teach the reader `{line}`, or list it among what cannot run"
            self._testbed(words)

    def _testbed(self, words):
        file = None
        if "-c" in words:
            place = words.index("-c") + 1
            file = Path(f"local-{Path(words[place]).name}")
            file.write_text(self.localised(Path(words[place]).read_text()))
            words[place] = str(file)
        self._require_own_devices(load(file, [words[at + 1] for at, word in enumerate(words) if word == "--set"]))
        words += as_options(SMALL)
        if words[0] not in _READY:
            assert not app(words, standalone_mode=False), "the command's exit status"
        elif address := re.search(r"http://\S+", self._start([*COMMAND, *words], _READY[words[0]])):
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address[0]) as page:
                assert b"<html" in page.read()

    def _require_own_devices(self, config):
        addresses = {side.address for side in (*config.radio.transmitters, *config.radio.receivers)}
        assert addresses | {config.link.address} <= {None, *self._stand_ins.values()}

    def _start(self, command, ready):
        with self._fixture("monkeypatch").context() as patch, Path(f"{ready}.log").open("w") as log:
            patch.setenv("HOME", str(self._homes["HOST"]))
            process = subprocess.Popen(command, stdout=log, stderr=log)
        self.callback(process.wait, 60)
        self.callback(process.terminate)
        eventually(lambda: ready in Path(log.name).read_text() or process.poll() is not None)
        assert process.poll() is None, Path(log.name).read_text()
        return Path(log.name).read_text()
