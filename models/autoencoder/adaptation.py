"""Retraining the receiver without known payloads: a codeword that passes its parity checks is its own label."""

import copy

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
# Share by which the student's loss must be lower. Less is training noise, or the bias of seeing only blocks
# that decoded.
_MIN_IMPROVEMENT = 0.005


class SelfTraining:
    """A copy of the model learns all the time, and replaces it when it does better on blocks that neither has seen."""

    def __init__(self, model: Autoencoder) -> None:
        self._model, self._student, self._updates = model, copy.deepcopy(model), 0
        self._optimiser = DecayingAdam(self._student.demapper.parameters(), _LEARNING_RATE)

    def learn(self, reception: Reception, decoded: Decoded, layout: BlockLayout) -> bool:
        """Returns whether the model changed."""
        model, valid = self._model, decoded.valid.ravel()
        if not valid.any():
            return False
        labels = layout.labels_of(decoded.codewords.reshape(valid.size, -1)).astype(int)
        # Filler bits are not in the codeword, so a symbol that carries one has no label.
        known = (layout.bit_of_slot < layout.checks.n).reshape(layout.symbols, -1).all(axis=1)

        def batches(values: Array) -> tuple[torch.Tensor, ...]:
            return tuple(torch.from_numpy(values[np.ix_(valid, known)]).to(model.device).split(_BATCH_BLOCKS))

        in_use, student = (Objective(each, layout, decoder_iterations=0) for each in (model, self._student))
        points, lead = model.points().detach(), torch.zeros((), device=model.device)
        self._updates += 1
        with seeded("self-training", self._updates):
            for batch in zip(
                *map(batches, (layout.split(reception.symbols), layout.split(reception.noise), labels)), strict=True
            ):
                losses = student(points, *batch)
                with torch.no_grad():
                    lead += (1 - _MIN_IMPROVEMENT) * in_use(points, *batch).by_symbol.sum() - losses.by_symbol.sum()
                self._optimiser.descend(losses.receiver, progress=0)
        require_finite(self._student.parameters(), "the adapting receiver")
        if lead > 0:
            model.load_state_dict(self._student.state_dict())
        return bool(lead > 0)
