"""A process that silences a transmitter if its owner dies without doing so, as after `kill -9` or a crash.

It loads the drivers only then, so that guarding costs next to nothing.
"""

import hashlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from testbed.captures.errors import RadioError

_LOOK_EVERY_S, _RETRY_EVERY_S = 0.02, 0.5
# A networked USRP stays claimed for some seconds after its owner has died.
_PATIENCE_S = 10.0


def _turn_at(address: str) -> FileLock:
    digest = hashlib.sha256(address.encode()).hexdigest()[:16]
    return FileLock(Path(tempfile.gettempdir(), f"testbed-{os.getuid()}-{digest}.lock"))


def await_guard(address: str) -> None:
    """Before opening a device. The guard of a killed program would otherwise silence its successor in mid-capture."""
    if Path((turn := _turn_at(address)).lock_file).exists():
        with turn:
            pass


@contextmanager
def guarding(backend: str, address: str) -> Iterator[None]:
    command = [sys.executable, "-P", "-m", __name__, str(os.getpid()), backend, address]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    # In a session of its own, it outlives a signal to the whole process group.
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment, start_new_session=True) as guard:
        try:
            yield
        finally:
            guard.kill()


def _guard(owner: int, backend: str, address: str) -> str:
    """Returns what it has done."""
    while os.getppid() == owner:
        time.sleep(_LOOK_EVERY_S)
    with _turn_at(address):
        from testbed.radio.devices import silence

        deadline = time.monotonic() + _PATIENCE_S
        while True:
            try:
                return f"Silenced {silence(backend, address)}."
            except RadioError as error:
                if time.monotonic() > deadline:
                    return f"{error} It may still be transmitting: run `testbed off`, or unplug it."
                time.sleep(_RETRY_EVERY_S)


if __name__ == "__main__":
    outcome = _guard(int(sys.argv[1]), *sys.argv[2:])
    print(f"The testbed ended without closing its transmitter. {outcome}", file=sys.stderr)
