"""Retraining the receiver without known payloads: a codeword that passes its parity checks is its own label."""

import numpy as np
import torch

from testbed.captures.schema import Array
from testbed.models.autoencoder.networks import Autoencoder
from testbed.models.autoencoder.objective import Objective
from testbed.models.decoding.frames import Decoded
from testbed.models.torch_tools import DecayingAdam, require_finite, seeded
from testbed.radio.waveform.payload import BlockLayout
from testbed.radio.waveform.receiver import Reception

_LEARNING_RATE = 3e-4
_BATCH_BLOCKS = 32


class SelfTraining:
    """Changes the model's demapper in place."""

    def __init__(self, model: Autoencoder) -> None:
        self._model, self._updates = model, 0
        self._optimiser = DecayingAdam(model.demapper.parameters(), _LEARNING_RATE)

    def learn(self, reception: Reception, decoded: Decoded, layout: BlockLayout) -> None:
        model, valid = self._model, decoded.valid.ravel()
        if not valid.any():
            return
        labels = layout.labels_of(decoded.codewords.reshape(valid.size, -1)).astype(int)
        # Filler bits are not in the codeword, so a symbol that carries one has no label.
        known = (layout.bit_of_slot < layout.checks.n).reshape(layout.symbols, -1).all(axis=1)

        def batches(values: Array) -> tuple[torch.Tensor, ...]:
            return tuple(torch.from_numpy(values[np.ix_(valid, known)]).to(model.device).split(_BATCH_BLOCKS))

        objective, points = Objective(model, layout, decoder_iterations=0), model.points().detach()
        self._updates += 1
        with seeded("self-training", self._updates):
            for batch in zip(
                *map(batches, (layout.split(reception.symbols), layout.split(reception.noise), labels)), strict=True
            ):
                self._optimiser.descend(objective(points, *batch).receiver, progress=0)
        require_finite(model.parameters(), "the adapting receiver")
