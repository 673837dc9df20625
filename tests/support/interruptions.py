"""Stopping a run in this process at a chosen call, as a kill would."""

import pytest

import testbed
from testbed.run_files.folder import RunFolder


class Killed(BaseException):
    pass


def at_call(patch, owner, name, number, action):
    """Do `action` just before that call of the method."""
    original, calls = getattr(owner, name), []

    def counted(*arguments):
        calls.append(None)
        if len(calls) == number:
            action()
        return original(*arguments)

    patch.setattr(owner, name, counted)


def interrupt(experiment, settings, at=(RunFolder, "finish", 1), **inputs):
    """Leaves the unfinished folder `run`. By default, all but its results are there."""

    def kill():
        raise Killed

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        at_call(patch, *at, kill)
        testbed.run(experiment, settings, out="run", **inputs)
