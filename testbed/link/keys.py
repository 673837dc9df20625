"""This host's CURVE key pair."""

import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import zmq

from testbed.captures.errors import ConfigError
from testbed.config.link import LinkSettings


@dataclass(frozen=True)
class Keys:
    public: str
    secret: str = field(repr=False)
    peers: tuple[str, ...] = ()


def make_key(key_file: str) -> Keys:
    """The key in that file, which is made if it does not exist."""
    path = Path(key_file).expanduser()
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        # The temporary file is private from its first byte, and linking never replaces another's key.
        with tempfile.NamedTemporaryFile(dir=path.parent) as file, suppress(FileExistsError):
            file.write(zmq.curve_keypair()[1] + b"\n")
            file.flush()
            os.fsync(file.fileno())
            os.link(file.name, path)
    return _read_key(path)


def _read_key(path: Path) -> Keys:
    if not path.is_file():
        raise ConfigError(f"link.key_file {path} does not exist. Make it with `testbed keys`.")
    if os.name == "posix" and path.stat().st_mode & 0o077:
        raise ConfigError(f"Others can read the secret key {path}. Run `chmod 600` on it, or replace it.")
    try:
        secret = path.read_text("utf-8-sig").strip()
        return Keys(zmq.curve_public(secret.encode()).decode(), secret)
    except (ValueError, zmq.ZMQError):
        raise ConfigError(f"{path} holds no key. Move it away and run `testbed keys`.") from None


def load_keys(link: LinkSettings) -> Keys:
    if not link.peers:
        raise ConfigError(
            "link.peers is empty, so nobody would be let in. Add what `testbed keys` prints on the other side."
        )
    own = _read_key(Path(link.key_file).expanduser())
    if own.secret in link.peers:
        raise ConfigError(
            "link.peers holds this host's secret key. List only what `testbed keys` prints on the other side."
        )
    return Keys(own.public, own.secret, tuple(link.peers))
