"""Running one point in its own run folder, in this process or on a cluster's worker."""

import shutil
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock
from threadpoolctl import ThreadpoolController

from testbed.campaign.plan import Point
from testbed.campaign.radios import wait_for_radios
from testbed.captures.errors import RadioError, TestbedError
from testbed.config.campaign import CampaignSettings
from testbed.experiments.runner import execute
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
    for activity in folder_of(point, campaign).glob(f"*{ACTIVITY_FILE}*"):
        activity.unlink(missing_ok=True)


def is_finished(point: Point, campaign: Path) -> bool:
    return (folder_of(point, campaign) / "results.json").exists()


@cache
def _thread_pools(may_train: bool) -> ThreadpoolController:
    """Only libraries that are loaded can be limited."""
    for name in ("scipy.linalg", "torch") if may_train and find_spec("torch") else ("scipy.linalg",):
        import_module(name)
    return ThreadpoolController()


@contextmanager
def _limited_to(threads: int, experiment: str) -> Iterator[None]:
    pools = _thread_pools(experiment not in ("capture", "check"))
    with ExitStack() as restore:
        if torch := sys.modules.get("torch"):
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        restore.enter_context(pools.limit(limits=threads))
        yield


def _attempt(point: Point, folder: Path) -> Exception | None:
    try:
        execute(point.experiment, point.config(), point.inputs, folder)
    # A full disk is no fault of the point, and would fail all the others too.
    except OSError:
        raise
    except Exception as error:
        return error
    return None


def run_point(point: Point, campaign: Path, settings: CampaignSettings) -> str | None:
    """Returns why the point failed, if it did. Raises what must stop the campaign."""
    folder = folder_of(point, campaign)
    # A worker of a campaign that was killed may still be at this point.
    turn = FileLock(campaign / "progress" / f"{point.name}.lock")
    with _one_at_a_time, turn, _limited_to(settings.threads, point.experiment):
        if is_finished(point, campaign):
            return None
        error = _attempt(point, folder)
        for tries in range(1, _MAX_TRIES):
            if not (point.needs_radio and isinstance(error, RadioError)):
                break
            # A dropout may be over by now, so even a radio that answers at once earns one more try.
            if not wait_for_radios(point.config(), settings.patience_s) and tries > 1:
                break
            say(f"Point {point.index} gets another try. {error}")
            error = _attempt(point, folder)
        if error is None:
            return None
        _set_aside(folder, campaign / "failed" / point.name)
    return str(error) if isinstance(error, TestbedError) else f"{type(error).__name__}: {error}"


def _set_aside(folder: Path, place: Path) -> None:
    """A retry starts afresh, since the captures of a dead link would fail it again."""
    if folder.exists():
        shutil.rmtree(place, ignore_errors=True)
        place.parent.mkdir(exist_ok=True)
        folder.rename(place)
