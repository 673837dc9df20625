"""A verdict on the link that is steady enough to read."""

from typing import Any

_HOLD_S = 3.0


class Verdict:
    """A problem shows at once, and goes when it has not been seen for a while. Its wording holds as long."""

    def __init__(self) -> None:
        self._remedies: dict[str, tuple[float, str]] = {}
        self._seen_at: dict[str, float] = {}
        self._lost_at = float("-inf")

    def update(self, problems: dict[str, str], has_frames: bool, now_s: float) -> dict[str, Any]:
        for name, remedy in problems.items():
            self._seen_at[name] = now_s
            if name not in self._remedies or now_s - self._remedies[name][0] >= _HOLD_S:
                self._remedies[name] = now_s, remedy
        self._lost_at = self._lost_at if has_frames else now_s
        self._remedies = {name: each for name, each in self._remedies.items() if now_s - self._seen_at[name] < _HOLD_S}
        tone = "bad" if now_s - self._lost_at < _HOLD_S else "poor" if self._remedies else "good"
        return {"problems": {name: remedy for name, (_, remedy) in self._remedies.items()}, "tone": tone}
