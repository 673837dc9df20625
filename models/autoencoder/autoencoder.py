"""A mapper, a shaper and a receiver of any kind, as one torch module."""

from typing import Any

import torch
from torch import Tensor, nn

from testbed.models.autoencoder.bridge import copy_of, device_of, on_arrays, on_tensors
from testbed.models.autoencoder.networks import Constellation
from testbed.models.autoencoder.settings import Design
from testbed.models.decoding.idd import gives_likelihoods, takes_priors
from testbed.models.torch_tools import bytes_of, require_finite
from testbed.models.transceiver.chain import Transceiver
from testbed.models.transceiver.mapping import require_like
from testbed.models.transceiver.modulator import Modulator
from testbed.models.transceiver.parts import Parts
from testbed.models.transceiver.receivers import (
    SymbolReceiver,
    llrs_from,
    log_likelihoods_by_place,
    matched_receiver,
    points_by_place,
)
from testbed.radio.waveform.grid import Grid

# In weights.
_WORTH_A_TRIP = 50_000


class MatchedDemapper(nn.Module):
    """The receiver of a setup that names none: the exact demapper of the mapper's points, as they move."""

    def __init__(self, mapper: Any, design: Design) -> None:
        super().__init__()
        self.mapper, self._plan, self._bits = mapper, design.placement.plan, design.bits

    def label_log_likelihoods(self, grid: Grid) -> Any:
        mapper = on_tensors(self.mapper, grid.equalised.device)
        return log_likelihoods_by_place(grid, points_by_place(mapper, self._plan, self._bits, grid.equalised))

    def forward(self, grid: Grid, priors: Tensor | None = None) -> Any:
        return llrs_from(self.label_log_likelihoods(grid), priors)

    def tabulated(self) -> SymbolReceiver:
        return matched_receiver(on_arrays(self.mapper), self._plan, self._bits)


def weights_of(*parts: Any) -> list[nn.Parameter]:
    """Those that can be trained, each once."""
    modules = nn.ModuleList(part for part in parts if isinstance(part, nn.Module))
    return [each for each in modules.parameters() if each.requires_grad]


class Drive:
    """The mean power at which a setup sends while it trains, in dB above `frame.backoff_db`.

    Checkpoints hold it and weights do not, since it suits only one amplifier at one gain.
    """

    def __init__(self) -> None:
        self.db: float | Tensor = 0.0

    def state_dict(self) -> dict[str, Tensor]:
        return {"db": torch.tensor(float(self.db), dtype=torch.float64)}

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        self.db = float(tensors["db"])


class Autoencoder(nn.Module):
    """Weights that the receiver shares with the transmitter belong to the transmitter."""

    def __init__(self, name: str, parts: Parts, design: Design, parts_of: str | None = None) -> None:
        """`parts_of` names the setup that builds these parts, where that is another."""
        super().__init__()
        self.name, self.design, self.parts_of = name, design, parts_of or name
        self.mapper: Any = Constellation(design.bits).requires_grad_(False) if parts.mapper is None else parts.mapper
        self.shaper: Any = parts.shaper
        self.drive = Drive()
        self.receiver: Any = MatchedDemapper(self.mapper, design) if parts.receiver is None else parts.receiver

    @property
    def device(self) -> torch.device:
        return device_of(self)

    def transmitter_weights(self) -> list[nn.Parameter]:
        return weights_of(self.mapper, self.shaper)

    def receiver_weights(self) -> list[nn.Parameter]:
        shared = set(map(id, self.transmitter_weights()))
        return [each for each in weights_of(self.receiver) if id(each) not in shared]

    def values(self, labels: Tensor) -> Tensor:
        """The mapper's values at power 1, with their gradient."""
        values = require_like(on_tensors(self.mapper, self.device)(labels), labels, "mapper").to(torch.complex64)
        return torch.as_tensor(values * torch.view_as_real(values).square().sum(dim=-1).mean().rsqrt())

    def modulator(self) -> Modulator:
        """A copy of the transmitter as it is now."""
        require_finite([torch.zeros((), device=self.device), *self.parameters()], f"the setup {self.name}")
        parts = copy_of(self.mapper, self.shaper)
        state = nn.ModuleList(part for part in parts if isinstance(part, nn.Module)).state_dict()
        if isinstance(parts[0], Constellation):
            parts[0].cpu()
        mapper, shaper = map(on_arrays, parts)
        identity = self.name.encode() + bytes_of(state)
        return Modulator(mapper, shaper, self.design.frame, self.design.bits, identity).at_drive(float(self.drive.db))

    def transceiver(self, decoder: str) -> Transceiver:
        """A copy of all parts. With the 8-bit decoder, a receiver's `tabulated()` stands in for it, if it has one."""
        modulator, (receiver,) = self.modulator(), copy_of(self.receiver)
        sends_on_gpu = modulator.renders and self.device.type != "cpu"
        if decoder == "8-bit" and hasattr(receiver, "tabulated"):
            return Transceiver(modulator, receiver.tabulated(), sends_on_gpu)
        if not isinstance(receiver, nn.Module):
            return Transceiver(modulator, receiver, sends_on_gpu)
        # One that answers every iteration of the decoder stays beside it, unless its size outweighs those trips.
        is_small = sum(each.numel() for each in receiver.parameters()) < _WORTH_A_TRIP
        if is_small and takes_priors(receiver) and not gives_likelihoods(receiver):
            receiver.cpu()
        return Transceiver(modulator, on_arrays(receiver), sends_on_gpu or device_of(receiver).type != "cpu")
