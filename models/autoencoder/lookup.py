"""A demapper network's output as a table, which is 20 times quicker to look up than the network is to run."""

from collections.abc import Callable

import numpy as np

from testbed.captures.schema import Array
from testbed.radio.waveform.compiled import compiled

_POINTS = 65
_LEVEL_STEP = 0.25


class LookupTable:
    """Linear interpolation in (I, Q, noise level). The plane of a level is filled when it is first needed."""

    def __init__(
        self, network: Callable[[Array], Array], outputs: int, reach: float, levels: tuple[float, float]
    ) -> None:
        """`network` maps [..., 3] to [..., output]. I and Q are held within `reach`."""
        planes = int((levels[1] - levels[0]) / _LEVEL_STEP) + 2
        self._network, self._values = network, np.empty((planes, _POINTS, _POINTS, outputs), np.float32)
        self._lowest = np.array([-reach, -reach, levels[0]], np.float32)
        self._steps = np.array([2 * reach / (_POINTS - 1)] * 2 + [_LEVEL_STEP], np.float32)
        self._filled = np.zeros(planes, bool)

    def at(self, features: Array) -> Array:
        """[symbol, 3] to [symbol, output]."""
        first, last = ((end(features[:, 2]) - self._lowest[2]) / _LEVEL_STEP for end in (np.min, np.max))
        for plane in range(max(int(first - 0.01), 0), min(int(last + 0.01) + 2, len(self._filled))):
            if not self._filled[plane]:
                places = np.stack(np.meshgrid(range(_POINTS), range(_POINTS), [plane], indexing="ij"), axis=-1)[:, :, 0]
                self._values[plane] = self._network((self._lowest + self._steps * places).astype(np.float32))
                self._filled[plane] = True
        return _interpolate(self._values, features, self._lowest, 1 / self._steps)


@compiled
def _place(value: np.float32, count: int) -> tuple[np.uint64, np.float32]:
    value = min(max(value, np.float32(0)), np.float32(count - 1.001))
    whole = np.uint64(value)
    return whole, value - np.float32(whole)


@compiled
def _interpolate(values: Array, features: Array, lowest: Array, scales: Array) -> Array:
    one, scores = np.uint64(1), np.zeros((len(features), values.shape[3]), np.float32)
    for symbol in range(len(scores)):
        i, along_i = _place((features[symbol, 0] - lowest[0]) * scales[0], _POINTS)
        q, along_q = _place((features[symbol, 1] - lowest[1]) * scales[1], _POINTS)
        level, along_level = _place((features[symbol, 2] - lowest[2]) * scales[2], len(values))
        for plane, share in ((level, np.float32(1) - along_level), (level + one, along_level)):
            for output in range(scores.shape[1]):
                low, high = values[plane, i, q, output], values[plane, i + one, q, output]
                low += along_q * (values[plane, i, q + one, output] - low)
                high += along_q * (values[plane, i + one, q + one, output] - high)
                scores[symbol, output] += share * (low + along_i * (high - low))
    return scores
