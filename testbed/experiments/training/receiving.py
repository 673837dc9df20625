"""A trained receiver for use outside the experiments."""

from os import PathLike
from pathlib import Path

from testbed.captures.capture import Capture
from testbed.captures.errors import DataError
from testbed.captures.request import CodedFrames
from testbed.models.autoencoder.adaptation import SelfTraining
from testbed.models.decoding.frames import Decoded, decode_frames
from testbed.radio.waveform.payload import block_layout
from testbed.radio.waveform.receiver import receive
from testbed.run_files.weights import load_autoencoder, save_model


class Receiver:
    """The receiver in a weights file. With `adapt`, it goes on learning from the blocks that it decodes.

    It assumes its own constellation, whatever was really sent, and never looks at the payload.
    """

    def __init__(self, weights: str | PathLike[str], adapt: bool = False) -> None:
        self._model, self._summary = load_autoencoder(Path(weights))
        self._training = SelfTraining(self._model) if adapt else None
        self._transceiver = self._model.transceiver(self._model.settings.decoder)
        self.constellation = self._transceiver.constellation

    def decode(self, capture: Capture) -> Decoded:
        request = capture.request
        if not isinstance(request, CodedFrames) or request.bits_per_symbol != self._model.bits:
            raise DataError(f"This receiver takes captures of coded frames with {self._model.bits} bits a symbol.")
        reception, layout = receive(capture.samples, request), block_layout(request.code, request.bits_per_symbol)
        decoded = decode_frames(reception, layout, self._transceiver, self._model.settings)
        if self._training and reception and self._training.learn(reception, decoded, layout):
            self._transceiver = self._model.transceiver(self._model.settings.decoder)
        return decoded

    def save(self, path: str | PathLike[str]) -> None:
        save_model(Path(path), self._model, self._summary)
