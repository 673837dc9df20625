"""Between the measuring loop and the pages: the newest state one way, and whether anyone looks the other."""

import math
import threading
import time
from typing import Any

# A page in view asks again at once, and no answer takes longer than _ANSWER_WITHIN_S.
_WATCHED_FOR_S = 1.0
_ANSWER_WITHIN_S = 0.5
_FRESH_FOR_S = 1.5
_STARTING = {"status": "waiting", "message": "Opening the station."}


class Feed:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._state: dict[str, Any] = _STARTING
        self._serial, self._published_at, self._asked_at = 0, 0.0, -math.inf

    def publish(self, state: dict[str, Any]) -> None:
        with self._changed:
            self._state, self._serial, self._published_at = state, self._serial + 1, time.monotonic()
            self._changed.notify_all()

    def _is_watched(self) -> bool:
        return time.monotonic() - self._asked_at < _WATCHED_FOR_S

    def wait_for_viewer(self, timeout_s: float | None = None) -> bool:
        with self._changed:
            if not self._is_watched():
                self.publish(_STARTING)
            return self._changed.wait_for(self._is_watched, timeout_s)

    def state(self, query: dict[str, str]) -> dict[str, Any]:
        """Waits a moment for one newer than the serial `after`. Old figures are never given out."""
        with self._changed:
            self._asked_at = time.monotonic()
            self._changed.notify_all()
            self._changed.wait_for(lambda: str(self._serial) != query.get("after"), _ANSWER_WITHIN_S)
            state, age_s = self._state, time.monotonic() - self._published_at
            if state["status"] == "measured" and age_s > _FRESH_FOR_S:
                state = {"status": "stalled", "message": f"The station has not answered for {age_s:.0f} s."}
            return state | {"serial": self._serial}
