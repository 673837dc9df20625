"""Running one point in its own run folder, in this process or on a cluster's worker."""

import shutil
import threading
from pathlib import Path

from filelock import FileLock

from testbed.campaign.plan import Point
from testbed.campaign.radios import wait_for_radios
from testbed.captures.errors import RadioError, TestbedError
from testbed.config.campaign import CampaignSettings
from testbed.config.plugins import load_plugins
from testbed.experiments.runner import execute
from testbed.models.threads import limited_threads
from testbed.run_files.changes import ChangedExperiment
from testbed.run_files.fingerprints import LISTING_FILE, changed_inputs, input_fingerprints
from testbed.run_files.progress import ACTIVITY_FILE, say

_MAX_TRIES = 10
# torch's random state and the thread limits belong to the whole process, and a worker may have several threads.
_one_at_a_time = threading.Lock()


def folder_of(point: Point, campaign: Path) -> Path:
    return campaign / "points" / point.name


def tidy_up(point: Point, campaign: Path) -> None:
    """Remove a finished point's failed try, and what a kill just after its results leaves."""
    for leftover in (campaign / "failed" / point.name, folder_of(point, campaign) / "progress"):
        shutil.rmtree(leftover, ignore_errors=True)
    for name in (ACTIVITY_FILE, LISTING_FILE):
        for leftover in folder_of(point, campaign).glob(f"*{name}*"):
            leftover.unlink(missing_ok=True)


def is_finished(point: Point, campaign: Path) -> bool:
    return (folder_of(point, campaign) / "results.json").exists()


def _attempt(point: Point, campaign: Path) -> Exception | None:
    try:
        config = point.config()
        if changes := changed_inputs(point.fingerprints, input_fingerprints(config, point.inputs), campaign):
            raise ChangedExperiment(f"The campaign began with other inputs: {'; '.join(changes)}. Restore them.")
        execute(point.experiment, config, point.inputs, folder_of(point, campaign))
    # A full disk or a changed experiment is no fault of the point, and would fail all the others too.
    except (OSError, ChangedExperiment):
        raise
    except Exception as error:
        return error
    return None


def run_point(point: Point, campaign: Path, settings: CampaignSettings) -> str | None:
    """Returns why the point failed, if it did. Raises what must stop the campaign."""
    # A worker of a campaign that was killed may still be at this point.
    turn = FileLock(campaign / "progress" / f"{point.name}.lock")
    with _one_at_a_time, turn, limited_threads(settings.threads):
        if is_finished(point, campaign):
            return None
        load_plugins(point.plugins)
        error = _attempt(point, campaign)
        for tries in range(1, _MAX_TRIES):
            if not (point.needs_radio and isinstance(error, RadioError)):
                break
            # A dropout may be over by now, so even a radio that answers at once earns one more try.
            if not wait_for_radios(point.config(), settings.patience_s) and tries > 1:
                break
            say(f"Point {point.index} gets another try. {error}")
            error = _attempt(point, campaign)
        if error is None:
            return None
        _set_aside(folder_of(point, campaign), campaign / "failed" / point.name)
    return str(error) if isinstance(error, TestbedError) else f"{type(error).__name__}: {error}"


def _set_aside(folder: Path, place: Path) -> None:
    """A retry starts afresh, since the captures of a dead link would fail it again."""
    if folder.exists():
        shutil.rmtree(place, ignore_errors=True)
        place.parent.mkdir(exist_ok=True)
        folder.rename(place)
