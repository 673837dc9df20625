"""Train a small convolutional receiver on captures, and measure it against the classical one."""

import torch
from torch import nn

import testbed


class ConvReceiver(nn.Module):
    def __init__(self, bits=4, width=16):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, width, 1), nn.ReLU(), nn.Conv2d(width, width, 1), nn.ReLU(), nn.Conv2d(width, bits, 3, 1, 1)
        )

    def forward(self, grid):
        symbols, noise = grid.equalised, grid.equalised_noise  # [frame, stream, symbol, subcarrier]
        features = torch.cat([symbols.real / (1 + noise), symbols.imag / (1 + noise), noise / (1 + noise)], dim=1)
        return self.layers(features).movedim(1, -1)[:, None] / noise[..., None]  # LLRs, with the bits last


torch.manual_seed(0)
testbed.register_setup("conv", receiver=ConvReceiver())
results = testbed.run("compare", {"compare.setups": ["qam-csi", "conv"], "compare.blocks": 1000})
for name, setup in results["setups"].items():
    print(f"{name}: {setup['required_snr_db']:.2f} dB")
