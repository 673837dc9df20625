"""`testbed campaign`: the loop over the points, and what is left behind however it ends."""

import itertools
import shutil
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from rich.filesize import decimal

from testbed.campaign import pauses
from testbed.campaign.cluster import Cluster
from testbed.campaign.outcomes import Outcomes
from testbed.campaign.plan import Plan, Point, make_plan
from testbed.campaign.point import folder_of, is_finished, run_point
from testbed.campaign.radios import check_stations, on_the_same_hosts
from testbed.captures.errors import DataError, TestbedError
from testbed.config.schema import Config
from testbed.report.campaign_tables import describe_point
from testbed.report.page import write_report
from testbed.run_files.folder import RunFolder, read_results
from testbed.run_files.progress import Task, note_failure, reporting_to, say, showing

# A report takes seconds to draw, so one that grows overnight is redrawn only this often.
_REPORT_EVERY_S = 300.0


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))


def _free_bytes(folder: Path) -> int:
    return shutil.disk_usage(next(each for each in (folder, *folder.absolute().parents) if each.exists())).free


def _costs(points: list[Point], folder: Path) -> str:
    needed, free = sum(point.cost.disk_bytes for point in points), _free_bytes(folder)
    airtime = _duration(sum(point.cost.airtime_s for point in points))
    warning = " The campaign will stop when the disk is full, and can then be resumed." * (needed > free)
    return f"Airtime: about {airtime}. Disk space: about {decimal(needed)}, with {decimal(free)} free.{warning}"


def dry_run(config: Config, inputs: dict[str, Path], out: Path | None) -> list[str]:
    """Lines that list the points and their cost. Opens no radio and writes nothing."""
    campaign, points = config.campaign, make_plan(config, inputs).points
    check_stations(point for point in points if not point.needs_radio)
    lines = [f"{point.index}: {describe_point(vars(point), campaign.repeats)}" for point in points]
    lines += [f"{len(points)} points of {campaign.experiment}, all valid.", _costs(points, out or Path("runs"))]
    if campaign.experiment in ("compare", "uplink"):
        lines.append("Counting ends early where errors are plentiful, so it may take less.")
    if rests := (campaign.repeats - 1) * (len(campaign.positions) or 1) * campaign.interval_s:
        lines.append(f"Silence between the passes: {_duration(rests)}.")
    return lines


def run_campaign(config: Config, inputs: dict[str, Path], out: Path | None) -> dict[str, Any]:
    plan = make_plan(config, inputs)
    check_stations(point for point in plan.points if not point.needs_radio)
    described = {name: str(path) for name, path in plan.points[0].inputs.items()}
    with ExitStack() as resources:
        folder = RunFolder("campaign", config, described, out, resources, plan.description, plan.fingerprints)
        resources.enter_context(reporting_to(folder.path))
        results = _Campaign(config, plan, folder, resources).run()
    return results | {"folder": str(folder.path)}


class _Campaign:
    def __init__(self, config: Config, plan: Plan, folder: RunFolder, resources: ExitStack) -> None:
        self._settings, self._points, self._resources = config.campaign, plan.points, resources
        self._folder, self._path, self._outcomes = folder, folder.path, Outcomes(folder.path, config)
        self._cluster: Cluster | None = None
        self._reported_at, self._busy_s, self._ended = time.monotonic(), 0.0, 0

    def run(self) -> dict[str, Any]:
        outcomes, results_file = self._outcomes, self._path / "results.json"
        if (results := self._earlier_results()) and not results["failed"]:
            say("All its points are finished.")
            shutil.rmtree(self._folder.progress, ignore_errors=True)
        else:
            for point in self._points:
                if is_finished(point, self._path):
                    outcomes.add(point)
            waiting = [point for point in self._points if point.index not in outcomes.finished]
            # Only now, with the folder's lock: opening a radio would silence another process's measurement.
            check_stations((point for point in waiting if point.needs_radio), self._folder)
            if waiting and self._settings.scheduler:
                self._cluster = Cluster(self._settings, self._resources)
            # It says that the campaign has ended, and holds nothing that the points' folders do not.
            results_file.unlink(missing_ok=True)
            done = len(outcomes.finished)
            with showing(Task("Points", done, len(self._points), done)) as self._task:
                results = self._run_to_the_end(waiting)
        if failed := results["failed"]:
            note_failure(self._path, f"{len(failed)} of {len(self._points)} points failed. {failed[0]['error']}")
        write_report(self._path, results)
        return results

    def _earlier_results(self) -> dict[str, Any] | None:
        """None also if they are damaged, since the points' folders hold all that they do."""
        with suppress(DataError):
            results = read_results(self._path)
            if results.keys() >= {"points", "failed"}:
                return results
        return None

    def _run_to_the_end(self, waiting: list[Point]) -> dict[str, Any]:
        say(f"Running {len(waiting)} of {len(self._points)} points in {self._path}. {_costs(waiting, self._path)}")
        try:
            self._outcomes.note(self._settings.notes)
            for position, here in itertools.groupby(waiting, lambda point: point.position):
                if position is not None:
                    self._outcomes.note(pauses.ask_for_position(position), position)
                self._run_passes(here, len(waiting))
            return self._folder.finish(self._outcomes.results())
        except (KeyboardInterrupt, SystemExit, OSError, TestbedError) as error:
            say(
                f"Stopped with {len(self._outcomes.finished)} of {len(self._points)} points finished. "
                f"The same command with --out {self._path} resumes."
            )
            # After a full disk there may be no room even for this.
            with suppress(OSError):
                self._report_so_far()
            if isinstance(error, OSError):
                error.strerror = error.strerror and f"{error.strerror} (free some space or mend the disk, and resume)"
            raise

    def _run_passes(self, points: Iterable[Point], total: int) -> None:
        settings = self._settings
        # Without an interval, a cluster need not wait for the end of each pass.
        for repeat, batch in itertools.groupby(points, lambda point: point.repeat if settings.interval_s else 0):
            batch_points = list(batch)
            if repeat:
                if settings.interval_s >= _REPORT_EVERY_S:
                    self._report_so_far()
                pauses.rest(settings.interval_s, self._end_of_pass_before(batch_points[0]))
            cluster = self._cluster
            self._record(cluster.run(batch_points, self._path) if cluster else map(self._run_here, batch_points), total)

    def _run_here(self, point: Point) -> tuple[Point, str | None]:
        with on_the_same_hosts(point, self._folder):
            return point, run_point(point, self._path, self._settings)

    def _record(self, ends: Iterable[tuple[Point, str | None]], total: int) -> None:
        since = time.monotonic()
        for point, failure in ends:
            self._outcomes.add(point, failure)
            self._ended += 1
            self._task.done += 1
            self._busy_s += time.monotonic() - since
            since = time.monotonic()
            left = timedelta(seconds=round(self._busy_s / self._ended * (total - self._ended)))
            verdict = f"is done; work left: {left}" if failure is None else f"failed: {failure}"
            label = describe_point(vars(point), self._settings.repeats)
            say(f"[{self._ended}/{total}] Point {point.index} ({label}) {verdict}")
            if since > self._reported_at + _REPORT_EVERY_S:
                self._report_so_far()

    def _end_of_pass_before(self, point: Point) -> float:
        size = len(self._points) // (self._settings.repeats * (len(self._settings.positions) or 1))
        start = point.index - point.index % size
        earlier = self._points[start - size : start]
        if any(each.index in self._outcomes.failed for each in earlier):
            return time.time()
        return max((folder_of(each, self._path) / "results.json").stat().st_mtime for each in earlier)

    def _report_so_far(self) -> None:
        if self._outcomes.finished or self._outcomes.failed:
            write_report(self._path, self._folder.described(self._outcomes.results()))
        self._reported_at = time.monotonic()
