"""A constellation for each subcarrier, learned by reinforcement. It needs no model of the link, which may be remote.

Large steps, and a start 2 dB below the training SNR, let the points leave the local optimum beside QAM:
testbed train per-subcarrier --plugin examples/own_mapper.py --set 'training={tx_learning_rate=0.1, annealing_db=2}'
"""

import torch

import testbed


class PerSubcarrier(torch.nn.Module):
    """Starts from Gray QAM, and can move each subcarrier's points and so its power."""

    def __init__(self, bits=4, subcarriers=48):
        super().__init__()
        self.shared = torch.nn.Parameter(torch.tensor(testbed.qam(bits)))
        self.offsets = torch.nn.Parameter(torch.zeros(subcarriers, 2**bits, dtype=torch.complex64))

    def forward(self, labels):  # [frame, stream, payload symbol, data subcarrier]
        # Each subcarrier sees a 48th of the trials, so its own part moves more slowly.
        points = self.shared + 0.05 * self.offsets
        return points[torch.arange(len(points), device=labels.device), labels]


# Without a receiver of its own, a setup gets the exact demapper of its points.
testbed.register_setup("per-subcarrier", mapper=PerSubcarrier(), trained_by="rl")
