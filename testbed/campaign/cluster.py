"""Points on a Dask cluster. Workers write into the campaign's folder, so only settings and messages travel."""

import itertools
import logging
from collections.abc import Iterator
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import Any

from testbed.campaign.plan import Point
from testbed.campaign.point import run_point
from testbed.captures.errors import ConfigError, TestbedError
from testbed.config.campaign import CampaignSettings
from testbed.run_files.progress import say

_CONNECT_TIMEOUT_S = 10
# Above any lab's number of workers. More would only make the scheduler hold the whole campaign.
_MAX_SUBMITTED = 4096


def _work(point: Point, campaign: Path, settings: CampaignSettings, release: str) -> str | None:
    if version("ota-testbed") != release:
        raise ConfigError(f"A worker has ota-testbed {version('ota-testbed')}, not {release}. Install the same on all.")
    for path in (campaign / "run.json", *point.inputs.values(), *point.plugins):
        if not path.exists():
            raise ConfigError(f"A worker cannot see {path}. Use a file system that the workers share.")
    return run_point(point, campaign, settings)


def _has_no_traceback(record: logging.LogRecord) -> bool:
    """Dask logs pages of them on losing its scheduler, for which the campaign has its own message."""
    return not record.exc_info


class Cluster:
    def __init__(self, settings: CampaignSettings, resources: ExitStack) -> None:
        try:
            import distributed
        except ImportError:
            raise ConfigError("campaign.scheduler needs Dask. Run `pip install 'ota-testbed[cluster]'`.") from None
        self._dask: Any = distributed
        self._settings = settings
        try:
            client = self._dask.Client(settings.scheduler, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            raise ConfigError(
                f"Cannot reach a Dask scheduler at {settings.scheduler}: {error}. "
                'Start `dask scheduler`, and give its address like "tcp://head-node:8786".'
            ) from None
        log = logging.getLogger("distributed.client")
        log.addFilter(_has_no_traceback)
        resources.callback(log.removeFilter, _has_no_traceback)
        resources.callback(client.close)
        self._client = client
        if not client.nthreads():
            say(f"The scheduler at {settings.scheduler} has no workers yet. The points wait for them.")

    def run(self, points: list[Point], campaign: Path) -> Iterator[tuple[Point, str | None]]:
        """Each point as it ends, with why it failed. Dask gives a lost worker's points to another."""
        waiting, submitted = iter(points), dict[Any, Point]()
        arguments = (campaign.resolve(), self._settings, version("ota-testbed"))
        ended = self._dask.as_completed(loop=self._client.loop)

        def submit(count: int) -> None:
            for point in itertools.islice(waiting, count):
                submitted[future := self._client.submit(_work, point, *arguments, pure=False)] = point
                ended.add(future)

        try:
            submit(_MAX_SUBMITTED)
            for future in ended:
                yield submitted.pop(future), self._outcome(future)
                submit(1)
        except (TestbedError, OSError):
            raise
        except Exception as error:
            raise TestbedError(
                f"The cluster at {self._settings.scheduler} failed ({type(error).__name__}: {error}). "
                "Check that the scheduler is running, and that the workers have this release of ota-testbed."
            ) from error

    def _outcome(self, future: Any) -> str | None:
        try:
            failure: str | None = future.result()
        except self._dask.KilledWorker:
            return "Every worker that took this point died. Give the workers more memory or time."
        return failure
