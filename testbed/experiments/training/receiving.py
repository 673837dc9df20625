"""A trained setup, for use outside the experiments."""

from os import PathLike
from pathlib import Path
from typing import Any

from torch import nn

from testbed.captures.capture import Capture
from testbed.captures.errors import DataError
from testbed.captures.request import CodedFrames
from testbed.models.autoencoder.adaptation import SelfTraining
from testbed.models.threads import limited_threads
from testbed.models.torch_tools import choose_device
from testbed.models.transceiver.chain import Decoded, Transceiver
from testbed.radio.waveform.receiver import Reception, receive
from testbed.run_files.weights import load_autoencoder, save_setup


class TrainedSetup:
    """The setup in a weights file. `mapper`, `shaper` and `receiver` are its torch modules, on `device`.

    Whatever is done to their weights counts from the next call on.
    """

    def __init__(self, weights: str | PathLike[str], device: str = "cpu") -> None:
        model, self._summary = load_autoencoder(weights)
        self._model = model.to(choose_device(device))
        self.name, self.mapper, self.receiver = model.name, model.mapper, model.receiver
        self.shaper = nn.Identity() if model.shaper is None else model.shaper

    def request(self, **options: Any) -> CodedFrames:
        """What makes a station send with this transmitter. The options are those of `CodedFrames`, such as `data`."""
        design = self._model.design
        return self._model.modulator().request(**{"frame": design.frame, "code": design.code} | options)

    @limited_threads()
    def decode(self, capture: Capture) -> Decoded:
        """It assumes its own transmitter, whatever was really sent, and never looks at the payload."""
        return self._decode(capture, self._model.transceiver(self._model.design.settings.decoder))[0]

    def save(self, path: str | PathLike[str]) -> None:
        save_setup(Path(path), self._model, self._summary)

    def _decode(self, capture: Capture, transceiver: Transceiver) -> tuple[Decoded, Reception | None]:
        request, design = capture.request, self._model.design
        if not isinstance(request, CodedFrames) or request.bits_per_symbol != design.bits:
            raise DataError(f"This receiver takes captures of coded frames with {design.bits} bits a symbol.")
        reception = receive(capture.samples, request)
        return transceiver.decode(reception, request, design.settings), reception


def load_setup(weights: str | PathLike[str], device: str = "cpu") -> TrainedSetup:
    """Open a file in a run's `weights` folder. A setup of your own must be registered first."""
    return TrainedSetup(weights, device)


class Receiver(TrainedSetup):
    """A trained setup that is kept ready for many captures. With `adapt`, it learns from the blocks that it decodes."""

    def __init__(self, weights: str | PathLike[str], adapt: bool = False, device: str = "auto") -> None:
        super().__init__(weights, device)
        self._training = SelfTraining(self._model) if adapt else None
        self._transceiver = self._model.transceiver(self._model.design.settings.decoder)
        self.constellation = self._transceiver.modulator.constellation

    @limited_threads()
    def decode(self, capture: Capture) -> Decoded:
        decoded, reception = self._decode(capture, self._transceiver)
        if self._training and reception and self._training.learn(reception, decoded):
            self._transceiver = self._model.transceiver(self._model.design.settings.decoder)
        return decoded
