"""The settings by which a station or a radio host is known again. They hold no key, address or path."""

import hmac
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from testbed.config.link import Offer
from testbed.config.loading import flatten
from testbed.config.schema import Config
from testbed.radio.settings import FrontEndSettings
from testbed.run_files.fingerprints import CHANNEL_FILES, input_fingerprints

_DIGITS = 16


def settings_of(config: Config, offer: Offer = "station", secret: str | None = None) -> dict[str, Any]:
    """Those that shape what is measured through this offer, by dotted key.

    The seed is not among them, since a simulated host takes its trainer's. With a host's `secret`, each radio's
    address stands as a keyed digest; a plain one could be undone by trying all addresses.
    """
    radio = config.radio
    settings: dict[str, Any] = {"radio.sample_rate_hz": radio.sample_rate_hz}
    if offer == "station":
        settings |= {f"radio.{key}": value for key, value in radio if key not in ("tx", "rx", "retries")}
    sides: dict[str, tuple[str, Sequence[FrontEndSettings]]] = {
        "transmitter": ("radio.tx", radio.transmitters),
        "receiver": ("radio.rx", radio.receivers),
    }
    for kind, (section, devices) in sides.items():
        for index, device in enumerate(devices if offer in (kind, "station") else []):
            own = device.model_dump(mode="json", exclude_none=True, exclude={"address"})
            if secret and device.backend in ("pluto", "usrp"):
                digest = hmac.digest(secret.encode(), f"radio address {device.address}".encode(), "sha256")
                own["address"] = f"digest {digest.hex()[:_DIGITS]}"
            prefix = f"{section}[{index}]" if len(devices) > 1 else section
            settings |= {f"{prefix}.{key}": value for key, value in own.items()}
    if offer == "station" and radio.is_simulated:
        settings |= flatten(config.sim.model_dump(mode="json", exclude_none=True), "sim.")
        files = input_fingerprints(config, {})
        for key in CHANNEL_FILES:
            settings.pop(key, None)
            if key in files:
                settings[key] = f"SHA-256 {files[key].sha256[:_DIGITS]}"
    return settings


@dataclass(frozen=True)
class StationSettings:
    local: dict[str, Any]
    remote: dict[str, Any]
    """What radio hosts have said of themselves."""


Check = Callable[[StationSettings], None]
_checks: ContextVar[tuple[Check, ...]] = ContextVar("checks", default=())


@contextmanager
def checking_stations(check: Check) -> Iterator[None]:
    """Show `check` each station that is opened in this block, before it transmits. It refuses one by raising."""
    token = _checks.set((*_checks.get(), check))
    try:
        yield
    finally:
        _checks.reset(token)


def check_station(settings: StationSettings) -> None:
    for check in _checks.get():
        check(settings)
