"""Leaving out what would tell a stranger about the lab's computers: addresses, keys, host names and folders."""

import re
import socket
from collections.abc import Iterator
from pathlib import PureWindowsPath
from typing import Any

LEFT_OUT = "[left out]"

# Settings by their last word, so that a campaign's "radio.tx.address" is one too.
_PRIVATE = {"address", "listen", "connect", "peers", "key_file", "scheduler", "host", "hostname", "serial", "uri"}
# Read from the devices and the installation. A version such as 4.6.0.0 looks like an address.
_PUBLIC = {"backend", "model", "firmware", "driver", "versions", "preset"}
_PATHS = {"inputs", "response_file", "model_file", "constellation_files"}

_ROOT = r"(?:~\w*[/\\]|\.\.[/\\]|[A-Za-z]:[/\\]|\\\\|/(?=[^\s/]))"
_PATH = re.compile(rf"(?<![\w./\\~\]]){_ROOT}[^\s'\"`,;()]*")
_ADDRESS = re.compile(
    r"\b[a-z][a-z0-9+]{1,9}://[^\s'\"`,;()]+"
    r"|\b(?:ip|usb|serial):[^\s'\"`,;()]+"
    r"|\b(?:\w{0,9}addr\d?|serial|resource|name)\s?=\s?[^\s'\"`,;()]+"
    r"|\b\d{1,3}(?:\.\d{1,3}){3}\b(?::\d+)?"
    r"|(?<![\w:])(?:[0-9a-f]{1,4}(?::[0-9a-f]{1,4}){5,7}|[0-9a-f:]{0,35}::[0-9a-f:]{1,35})(?:%\w+)?(?![\w:])"
    r"|(?<![\w.-])[\w.-]{1,200}\.(?:local|lan|internal)\b",
    re.IGNORECASE,
)
_HOST = re.compile(r"(?:://|^ip:|(?:addr\d?|serial|resource|name)\s*=\s*)\[?([\w.-]+)", re.IGNORECASE)


def is_private(key: str) -> bool:
    return key.rpartition(".")[2] in _PRIVATE or key.startswith(("link.", "monitor.", "settings.link."))


def _texts(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Each string, with the key that says most about it."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        for name, each in value.items():
            yield from _texts(each, key if is_private(key) or key in _PATHS else name)
    elif isinstance(value, list):
        for each in value:
            yield from _texts(each, key)


def _is_path(key: str, text: str) -> bool:
    return key.rpartition(".")[2] in _PATHS or bool(re.match(_ROOT, text))


class Redactor:
    """Private settings are dropped. Where notes and error messages repeat them, they are struck out."""

    def __init__(self, documents: list[Any]) -> None:
        host = socket.gethostname()
        self._known = dict.fromkeys((host, host.partition(".")[0]), LEFT_OUT)
        for key, text in _texts(documents):
            if key.rpartition(".")[2] in _PRIVATE:
                self._known |= dict.fromkeys((text, *_HOST.findall(text)), LEFT_OUT)
            elif _is_path(key, text):
                self._known[text] = PureWindowsPath(text).name
        words = sorted((re.escape(each) for each in self._known if len(each) > 1), key=len, reverse=True)
        self._pattern = re.compile(rf"(?<![\w-])(?:{'|'.join(words) or '(?!)'})(?![\w-])")

    def text(self, text: str) -> str:
        # Radios are often named after their kind, which is no secret where a report says "pluto to usrp".
        text = self._pattern.sub(lambda m: m[0] if m[0] in ("pluto", "usrp", "sim") else self._known[m[0]], text)
        return _PATH.sub(lambda match: PureWindowsPath(match[0]).name, _ADDRESS.sub(LEFT_OUT, text))

    def value(self, value: Any, key: str = "") -> Any:
        """A copy of JSON or TOML content."""
        if key in _PUBLIC and not (isinstance(value, str) and _is_path(key, value)):
            return value
        if isinstance(value, str):
            return self.text(PureWindowsPath(value).name if _is_path(key, value) else value)
        if isinstance(value, dict):
            kept = {name: each for name, each in value.items() if not is_private(name)}
            return {name: self.value(each, key if key in _PATHS else name) for name, each in kept.items()}
        return [self.value(each, key) for each in value] if isinstance(value, list) else value
