"""The coded frames in a capture. They are searched for once, however many ask."""

from weakref import WeakKeyDictionary

from testbed.captures.capture import Capture
from testbed.captures.errors import RadioError
from testbed.captures.request import CodedFrames
from testbed.radio.waveform.demodulation import FoundFrames, frames_in

NO_FRAMES = "No frames were found in the capture. Run `testbed check` to see what is wrong with the link."

_found: WeakKeyDictionary[Capture, FoundFrames | None] = WeakKeyDictionary()


def frames_request(capture: Capture) -> CodedFrames:
    assert isinstance(capture.request, CodedFrames)
    return capture.request


def found_in(capture: Capture) -> FoundFrames | None:
    if capture not in _found:
        _found[capture] = frames_in(capture.samples, frames_request(capture))
    return _found[capture]


def all_found_in(captures: list[Capture]) -> list[FoundFrames]:
    """A fade may swallow some of the captures, but not all."""
    if not (found := [each for each in map(found_in, captures) if each]) and captures:
        raise RadioError(NO_FRAMES)
    return found
