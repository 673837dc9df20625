"""Waiting between passes and for the user. No radio is open meanwhile."""

import os
import sys
import time

from testbed.captures.errors import TestbedError
from testbed.config.campaign import Position
from testbed.run_files.progress import Task, say, showing


def ask_for_position(position: Position) -> str:
    """Returns what the user typed before Enter."""
    if sys.stdin and sys.stdin.isatty() and os.name == "posix":
        import termios

        # An Enter that was pressed during the last points does not say that the antenna has moved.
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
    say(f"The transmitter is off. Set up the position {position!r}, type a note if you like, and press Enter.")
    try:
        with showing(Task(f"Waiting for someone to set up the position {position!r}", state="waiting")):
            return input().strip()
    except (EOFError, RuntimeError, UnicodeError):
        raise TestbedError(f"Nobody confirmed the position {position!r}. Run the campaign in a terminal.") from None


def rest(interval_s: float, since: float) -> None:
    """Until `interval_s` after the clock time `since`, which may be from before a restart."""
    if (left_s := min(interval_s, since + interval_s - time.time())) > 0:
        say(f"The transmitter is off. The next pass starts in {left_s:.0f} s.")
        with showing(Task("Resting until the next pass", state="resting", lasts_s=left_s)):
            time.sleep(left_s)
