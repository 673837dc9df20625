"""The file that `check` leaves when a real device fails, for whoever is to mend the driver."""

import json
import platform
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from testbed.captures.files import write_whole
from testbed.config.schema import Config
from testbed.radio.journal import Entry, keeping_journal
from testbed.run_files.folder import RunFolder
from testbed.run_files.progress import say
from testbed.run_files.redaction import Redactor

FILE_NAME = "bug-report.json"


def run_with_bug_report(check: Callable[[], dict[str, Any]], config: Config, folder: RunFolder) -> dict[str, Any]:
    """Leaves the report if `check` raises or names a problem, and a device on this computer was involved."""
    (folder.path / FILE_NAME).unlink(missing_ok=True)
    with keeping_journal() as journal:
        try:
            results = check()
        except Exception as error:
            _write({"errors": _chain_of(error)}, journal, config, folder)
            raise
    if not results["ok"]:
        _write({"results": {key: value for key, value in results.items() if key != "plots"}}, journal, config, folder)
    return results


def _chain_of(error: BaseException | None) -> list[dict[str, Any]]:
    """The error and those behind it, among which is the driver's own."""
    if error is None:
        return []
    calls = [f"{Path(call.filename).name}, line {call.lineno}" for call in traceback.extract_tb(error.__traceback__)]
    own = {"type": type(error).__name__, "message": str(error), "calls": calls}
    return [own, *_chain_of(error.__cause__ or error.__context__)]


def _roles(config: Config) -> dict[str | None, str]:
    """What stands for each address, such as "tx 0 and rx 0"."""
    roles: dict[str | None, list[str]] = {}
    for side, devices in (("tx", config.radio.transmitters), ("rx", config.radio.receivers)):
        for index, device in enumerate(devices):
            roles.setdefault(device.address, []).append(f"{side} {index}")
    return {address: " and ".join(each) for address, each in roles.items()} | {None: "station"}


def _write(failure: dict[str, Any], journal: list[Entry], config: Config, folder: RunFolder) -> None:
    if not any(entry["device"] for entry in journal):
        return
    settings, roles = config.model_dump(mode="json", exclude_none=True), _roles(config)
    report = folder.described(failure) | {
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "settings": {key: settings[key] for key in ("radio", "frame")},
        "journal": [entry | {"device": roles[entry["device"]]} for entry in journal if entry["device"] in roles],
    }
    path = folder.path / FILE_NAME
    write_whole(path, json.dumps(Redactor([settings]).value(report), indent=1) + "\n")
    say(f"If the fault is not in your rig, attach {path} to a bug report. It holds no keys or addresses.")
