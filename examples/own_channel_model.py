"""Fit a channel model of your own, and score it beside the memory polynomial."""

import torch

import testbed


class Filter(torch.nn.Module):
    """Complex [sequence, sample] to the same."""

    def __init__(self):
        super().__init__()
        self.taps = torch.nn.Parameter(torch.zeros(15, dtype=torch.complex64))

    def forward(self, sent):
        return torch.nn.functional.pad(sent, (7, 7)).unfold(1, 15, 1) @ self.taps


# This also adds a setup "filter", which trains the autoencoder through the fitted model.
testbed.register_channel_model("filter", Filter)

settings = {"channel_model": {"kinds": ["filter", "polynomial"], "captures": 1, "held_out_captures": 1, "steps": 400}}
for kind, scores in testbed.run("fit", settings)["channel_models"].items():
    print(f"{kind}: {scores['mean_error_db']:.1f} dB")
