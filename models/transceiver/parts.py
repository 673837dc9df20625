"""The three replaceable parts."""

import sys
from dataclasses import dataclass
from typing import Any

from testbed.captures.request import FrameFormat
from testbed.models.transceiver.chain import Transceiver
from testbed.models.transceiver.modulator import Modulator
from testbed.models.transceiver.receivers import matched_receiver
from testbed.radio.waveform.numerology import numerology


def is_module(part: Any) -> bool:
    """Without loading torch: whoever has a module has loaded it."""
    return "torch" in sys.modules and isinstance(part, sys.modules["torch"].nn.Module)


@dataclass(frozen=True)
class Parts:
    """Each is a torch module, or a function of NumPy arrays. By default: Gray QAM, no shaper, the exact demapper."""

    mapper: Any = None
    shaper: Any = None
    receiver: Any = None

    @property
    def has_modules(self) -> bool:
        return any(map(is_module, (self.mapper, self.shaper, self.receiver)))

    def transceiver(self, frame: FrameFormat, bits: int, identity: bytes) -> Transceiver:
        """Of parts that are all functions."""
        modulator = Modulator(self.mapper, self.shaper, frame, bits, identity)
        return Transceiver(modulator, self.receiver or matched_receiver(modulator.mapper, numerology(frame), bits))
