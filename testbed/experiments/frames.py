"""Coded frames: the plain ones that measure a link, and those in a capture, which are searched for once."""

from dataclasses import replace
from weakref import WeakKeyDictionary

from testbed.captures.capture import Capture
from testbed.captures.errors import RadioError
from testbed.captures.request import CodedFrames
from testbed.config.schema import Config
from testbed.radio.waveform.constellation import qam
from testbed.radio.waveform.demodulation import FoundFrames, frames_in
from testbed.radio.waveform.levels import levels_of

NO_FRAMES = "No frames were found in the capture. Run `testbed check` to see what is wrong with the link."

_found: WeakKeyDictionary[Capture, FoundFrames | None] = WeakKeyDictionary()


def qam_frames(config: Config, count: int, seed: int = 0, gain_backoff_db: float = 0.0) -> CodedFrames:
    """The plain frames with which a link is measured."""
    return CodedFrames(
        constellation=qam(config.autoencoder.bits_per_symbol),
        count=count,
        seed=seed,
        frame=config.frame,
        code=config.code,
        gain_backoff_db=gain_backoff_db,
    )


def frames_request(capture: Capture) -> CodedFrames:
    assert isinstance(capture.request, CodedFrames)
    return capture.request


def found_in(capture: Capture) -> FoundFrames | None:
    if capture not in _found:
        found = frames_in(capture.samples, frames_request(capture))
        _found[capture] = found and replace(found, recorded=levels_of(capture, found))
    return _found[capture]


def all_found_in(captures: list[Capture]) -> list[FoundFrames]:
    """A fade may swallow some of the captures, but not all."""
    if not (found := [each for each in map(found_in, captures) if each]) and captures:
        raise RadioError(NO_FRAMES)
    return found
