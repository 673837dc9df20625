"""Measuring the link again and again, for as long as a page is looking."""

import itertools
import math
import time
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from testbed.captures.capture import Capture
from testbed.captures.errors import ConfigError, TestbedError
from testbed.captures.request import Request
from testbed.captures.schema import Array
from testbed.config.loading import load_config
from testbed.config.schema import Config
from testbed.experiments.checking.advice import OVERDRIVEN, TOO_LOW, advise
from testbed.experiments.checking.check import clipped_capture, link_figures, silence
from testbed.experiments.frames import qam_frames
from testbed.link.stations import open_station
from testbed.monitor.feed import Feed
from testbed.monitor.verdict import Verdict
from testbed.radio.interrupts import exit_through_cleanup
from testbed.radio.station import RejectedCapture, Station, StationInfo
from testbed.radio.waveform.signals import power
from testbed.radio.waveform.streams import derive_seed
from testbed.run_files.progress import say_seldom

_SAMPLES = 2**15
_MIN_FRAMES = 4
_PLOTTED_SYMBOLS = 1500
# On a real radio each capture has a large fixed cost, so the noise is measured less often than the frames.
_IDLE_INTERVAL_S = 1.0
_PATIENCE_S = 5.0
_RETRY_S = 1.0
# After this long without a viewer, the station is free for a trainer.
_HOLD_S = 5.0
_GAIN_HELD_S = 3.0
# These gain Gray QAM little, and would halve the rate of updates on a poor link, where aiming begins.
_PLAIN_DECODING = {"autoencoder.idd": False, "autoencoder.refine": False}


def watch(config: Config, feed: Feed) -> NoReturn:
    """Only settings that never opened a station end it. Other faults are shown, and tried again."""
    config = load_config(config, _PLAIN_DECODING | {"link.patience_s": min(config.link.patience_s, _PATIENCE_S)})
    seeds, has_opened = (derive_seed(config.seed, "monitor", index) for index in itertools.count()), False
    with exit_through_cleanup():
        while True:
            try:
                with open_station(config) as station:
                    has_opened = True
                    _measure_while_watched(station, config, feed, seeds)
            except TestbedError as error:
                if _ends_the_program(error) or (isinstance(error, ConfigError) and not has_opened):
                    raise
                _show_error(feed, error)
                time.sleep(_RETRY_S)
            feed.wait_for_viewer()


def _ends_the_program(error: BaseException | None) -> bool:
    """A radio that fails while Ctrl-C closes it must not make the monitor start again."""
    return error is not None and (not isinstance(error, Exception) or _ends_the_program(error.__context__))


def _show_error(feed: Feed, error: TestbedError) -> None:
    say_seldom(f"Error: {error}")
    feed.publish({"status": "error", "message": str(error)})


def _measure(station: Station, request: Request) -> Capture:
    try:
        return station.measure(request)
    except RejectedCapture as error:
        return clipped_capture(error)


def _measure_while_watched(station: Station, config: Config, feed: Feed, seeds: Iterator[int]) -> None:
    """Also returns when an automatic receive gain has stopped fitting, since a fresh station finds it anew."""
    count = max(_MIN_FRAMES, _SAMPLES // config.frame.radio_length)
    may_find_gain = config.link.address or config.radio.receivers[0].finds_gain
    opened_at, idle_at, misfits = time.monotonic(), -math.inf, set()
    verdict = Verdict()
    while feed.wait_for_viewer(_HOLD_S):
        now = time.monotonic()
        try:
            if now - idle_at > _IDLE_INTERVAL_S:
                idle, idle_at = _measure(station, silence(_SAMPLES, next(seeds), config.frame)).samples[0], now
            request = qam_frames(config, count, next(seeds))
            state = _describe(_measure(station, request), idle, config, station.info)
        except RejectedCapture as error:
            _show_error(feed, error)
        else:
            feed.publish(state | {"verdict": verdict.update(state["problems"], state["frames_found"] > 0, now)})
            misfits.add(misfit := frozenset(state["problems"].keys() & {OVERDRIVEN, TOO_LOW}))
            # A gain that has never fitted is the best that the search could find.
            if misfit and len(misfits) > 1 and may_find_gain and now - opened_at > _GAIN_HELD_S:
                return
        time.sleep(max(0, now + 1 / config.monitor.updates_per_s - time.monotonic()))


def _describe(capture: Capture, idle: Array, config: Config, station: StationInfo) -> dict[str, Any]:
    figures, reception = link_figures(capture, idle, config, station.max_clipped_share)
    settings, plots = capture.settings, figures["plots"]
    if reception:
        gains = power(reception.estimate.response).mean(axis=(0, 1))
        plots["symbols"] = plots["symbols"][:_PLOTTED_SYMBOLS]
        plots["subcarriers"] = reception.timing.plan.used.tolist()
        plots["response_db"] = (10 * np.log10(gains / gains.mean() + 1e-20)).tolist()
    return figures | {
        "status": "measured",
        "problems": advise(figures, config, settings.sample_rate_hz),
        "backend": settings.receiver["backend"],
        "center_frequency_hz": settings.center_frequency_hz - settings.retune_hz,
        "sample_rate_hz": settings.sample_rate_hz,
        "tx_gain_db": settings.transmitters[0]["gain_db"],
    }
