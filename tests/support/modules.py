"""Modules as a user would write them, and a plan to train any setup by hand."""

import torch
from torch import nn

import testbed
from testbed.experiments.training.learning import new_model
from testbed.models.autoencoder.plan import TrainingPlan
from testbed.models.autoencoder.setups import SETUPS


def plan_for(settings, setup="sim", device="cpu"):
    config = testbed.load_config(settings)
    model, recipe = new_model(config, setup).to(device), SETUPS[setup].recipe(config.design)
    return TrainingPlan(model, recipe, config.training, config.channel_model, config.training_snr_db, seed=0)


class ExactDemapper(nn.Module):
    """Bayes' rule, written out."""

    def __init__(self, bits=4):
        super().__init__()
        self.register_buffer("points", torch.tensor(testbed.qam(bits)))
        self.register_buffer("ones", (torch.arange(2**bits)[:, None] >> torch.arange(bits - 1, -1, -1) & 1).float())

    def forward(self, grid, priors):
        errors = torch.view_as_real(grid.equalised[..., None] - self.points)
        scores = -errors.square().sum(dim=-1) / grid.equalised_noise[..., None] - priors @ self.ones.T
        weights = scores.double().softmax(dim=-1) + 1e-300
        return ((weights @ (1 - self.ones).double()).log() - (weights @ self.ones.double()).log()).float() - priors


class TwoLayers(nn.Module):
    def __init__(self, bits=4, width=64):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, width), nn.ReLU(), nn.Linear(width, bits))

    def forward(self, grid):
        return self.layers(torch.stack([grid.equalised.real, grid.equalised.imag, grid.equalised_noise.log()], dim=-1))


class Table(nn.Module):
    def __init__(self, bits=4, shape=()):
        super().__init__()
        self.points = nn.Parameter(torch.tensor(testbed.qam(bits)).repeat(*shape, 1))

    def forward(self, labels):
        return self.points[labels] if self.points.ndim == 1 else self.points[torch.arange(len(self.points)), labels]


class Spreading(Table):
    """DFT-spread OFDM."""

    def forward(self, labels):
        return torch.fft.fft(super().forward(labels), norm="ortho")


class Despreading(ExactDemapper):
    def forward(self, grid, priors):
        columns, symbols = grid.is_data.any(dim=0), grid.equalised.clone()
        symbols[..., columns] = torch.fft.ifft(symbols[..., columns], norm="ortho")
        noise = grid.equalised_noise.mean(dim=-1, keepdim=True).expand(symbols.shape)
        return super().forward(grid.replace(equalised=symbols, equalised_noise=noise), priors)


class Cubic(nn.Module):
    """A predistorter of one coefficient."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.zeros(()))

    def forward(self, frames):
        return frames * (1 + self.gain * (frames.real**2 + frames.imag**2))


class Calling(nn.Module):
    """Any function as a module with one weight."""

    def __init__(self, function):
        super().__init__()
        self.function, self.weight = function, nn.Parameter(torch.ones(()))

    def forward(self, given):
        return self.function(given, self.weight)
