"""Retraining a receiver without known payloads: a codeword that passes its parity checks is its own label."""

import numpy as np
import torch

from testbed.captures.errors import DataError
from testbed.models.autoencoder.autoencoder import Autoencoder
from testbed.models.autoencoder.bridge import copy_of
from testbed.models.autoencoder.objective import Objective
from testbed.models.decoding.placement import placement_of
from testbed.models.torch_tools import DecayingAdam, require_finite, seeded
from testbed.models.transceiver.chain import Decoded
from testbed.radio.waveform.receiver import Reception

_LEARNING_RATE = 3e-4
_BATCH_BLOCKS = 32
# Share by which the student's loss must be lower. Less is training noise, or the bias of seeing only blocks
# that decoded.
_MIN_IMPROVEMENT = 0.005


class SelfTraining:
    """A copy of the model learns all the time, and replaces it when it does better on blocks that neither has seen."""

    def __init__(self, model: Autoencoder) -> None:
        self._model, self._student, self._updates = model, copy_of(model)[0].train(), 0
        self._optimiser = DecayingAdam(self._student.receiver_weights(), _LEARNING_RATE)

    def learn(self, reception: Reception, decoded: Decoded) -> bool:
        """Returns whether the model changed."""
        model, placement, frames = self._model, placement_of(reception.found.request), len(decoded.valid)
        if placement.plan.frame.pilots == "none":
            raise DataError("A receiver adapts only to frames that have pilots. Leave out adapt=True.")
        if not (decoded.valid.any() and self._optimiser.parameters):
            return False
        layout, device = placement.layout, model.device
        labels = layout.labels_of(decoded.codewords.reshape(decoded.valid.size, -1)).reshape(frames, -1)
        # Filler bits are not in the codeword, so a symbol that carries one has no label.
        is_known = decoded.valid[..., None] & (layout.bit_of_slot < layout.checks.n).reshape(layout.symbols, -1).all(
            axis=1
        )

        objective, lead = Objective(placement, 0, device), torch.zeros((), device=device)
        usable = np.flatnonzero(decoded.valid.any(axis=1))
        self._updates += 1
        with seeded("self-training", self._updates):
            for batch in np.array_split(usable, min(usable.size, -(-int(decoded.valid.sum()) // _BATCH_BLOCKS))):
                given = reception.grid[batch].to(device), torch.tensor(labels[batch], device=device).long()
                known = torch.tensor(is_known[batch], device=device).flatten(0, 1)
                losses = objective(self._student.receiver, *given)
                with torch.no_grad():
                    in_use = objective(model.receiver, *given)
                    lead += ((1 - _MIN_IMPROVEMENT) * in_use.transmitter - losses.transmitter)[known].sum()
                self._optimiser.descend(losses.receiver[known].mean(), progress=0)
        require_finite(self._student.parameters(), "the adapting receiver")
        if lead > 0:
            model.load_state_dict(self._student.state_dict())
        return bool(lead > 0)
