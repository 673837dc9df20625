"""Trainers for an amplifier at its limit: probing it from below, and learning through its twin under the limit."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from testbed.captures.errors import RadioError
from testbed.models.amplifier.drive_search import MOST_PROBES, PROBE_FRAMES, DriveSearch, Probe, needed_bmi, stride_for
from testbed.models.amplifier.twin import AmplifierTwin
from testbed.models.autoencoder.differentiable import grid_of, transmission_of
from testbed.models.autoencoder.offline import ThroughChannel, random_labels
from testbed.models.autoencoder.plan import TrainingPlan
from testbed.models.steps import Number
from testbed.models.torch_tools import DecayingAdam, require_finite, seeded
from testbed.models.trainer import Proposal
from testbed.radio.waveform.constants import constant_like
from testbed.radio.waveform.demodulation import FoundFrames
from testbed.radio.waveform.emissions import (
    MIN_OCCUPIED_SHARE,
    bands,
    emissions_of,
    hann,
    leakage_and_spill,
    spectrum_bins,
)
from testbed.radio.waveform.framing import waveform_of
from testbed.radio.waveform.receiver import equalise
from testbed.radio.waveform.sample_pairs import received_frames, sent_frames
from testbed.radio.waveform.signals import decibels, power_of

# Training captures need not touch the limit, and others with other payloads must stay within it too.
_ROOM_DB = (0.7, 2.0)
# A transmitter that the twin has passed is first sent at least this far below the drive that it was trained for,
# and this far below that of the one before.
_CAUTION_DB, _RETREAT_DB = 1.0, 0.5
# Whatever the twin fails to explain, it is left this share of the allowed leakage to work with.
_LEAST_BUDGET = 0.3
# The slope of the cross-entropy at a code's threshold. Dividing by it turns the loss into decibels of margin.
_NATS_PER_DB = 0.2
_DB_PER_BIT = 3.5
_SNR_FOLLOWING, _HIGHEST_SNR_DB = 0.2, 45.0
_FIRST_PRICE, _PRICES, _STIFFNESS = 0.05, (0.01, 2.0), 0.5
# How far a multiplier's logarithm moves over a whole training, for each decibel of excess, and the most in one step.
_MULTIPLIER_TRAVEL, _MULTIPLIER_STEP = 9.0, 0.1
# Of the spill that is allowed. It hardly changes with the drive, so no search could mend it.
_SPILL_SHARE = 0.85
_DRIVE_RATE_DB, _RISE_DB = 0.12, 0.4
_DECAY = 0.8
_LOW_MOMENTUM_BETAS = (0.8, 0.95)


class Amplifier(nn.Module):
    """What the trainers of one setup know of the amplifier, and where their optimisation stands."""

    unexplained_leakage: Tensor
    """What was measured beyond the twin's prediction, such as that of phase noise."""
    confirmed_db: Tensor
    """The drive at which the last transmitter was measured. Beyond it, the twin may promise too much."""
    multipliers: Tensor
    snr_db: Tensor

    def __init__(self, plan: TrainingPlan, twin: AmplifierTwin) -> None:
        super().__init__()
        self.twin, self._frame = twin, plan.model.design.frame
        self.drive_db = nn.Parameter(torch.tensor(plan.limit.first_drive_db if plan.limit else 0.0))
        self.register_buffer("unexplained_leakage", torch.zeros(()))
        self.register_buffer("confirmed_db", self.drive_db.detach().clone())
        self.register_buffer("multipliers", torch.full((2,), _FIRST_PRICE))
        self.register_buffer("snr_db", torch.tensor(plan.snr_db))
        self.to(plan.model.device)

    def emissions(self, frames: Tensor) -> Tensor:
        """Leakage and spill of [frame, radio sample], as `emissions_of` would measure them."""
        bins = spectrum_bins(self._frame)
        segments = frames.flatten().unfold(0, bins, bins // 3) * constant_like(hann(bins), frames)
        powers = power_of(torch.fft.fft(segments)).mean(dim=0) @ constant_like(bands(self._frame), frames)
        return torch.stack(leakage_and_spill(powers))


class Probing:
    """Raises the drive from below as far as the limit allows, and leaves the model there.

    With `amplifier`, it then fits the twin to that capture, unless it is the last stage to send. Without a limit it
    takes one capture, at the usual power.
    """

    lag = 0

    def __init__(
        self,
        plan: TrainingPlan,
        name: str,
        amplifier: Amplifier | None = None,
        is_first: bool = False,
        is_last: bool = False,
    ) -> None:
        self.name, self._plan, self._amplifier, self._is_first = name, plan, amplifier, is_first
        self._is_last = is_last
        self.gathers = MOST_PROBES if plan.limit else 3
        self.steps = self.gathers + 1
        self._captures: dict[float, FoundFrames] = {}
        self._probes: list[Probe] = []
        # A checkpoint may fall between the last step and the next stage. The search must not start again then.
        self._outcome = nn.Module()
        self._outcome.register_buffer("is_over", is_over := torch.tensor(False))
        self._is_over = is_over

    def state(self) -> list[Any]:
        return [
            self._plan.model,
            self._plan.model.drive,
            self._outcome,
            *([self._amplifier] if self._amplifier else []),
        ]

    def _search(self) -> DriveSearch:
        limit, trained_db = self._plan.limit, float(self._plan.model.drive.db)
        assert limit
        stride = stride_for(self._plan.model.shaper)
        if self._is_first:
            return DriveSearch(limit, limit.first_drive_db, _ROOM_DB, math.inf, self._probes, stride)
        expected_db = trained_db - _CAUTION_DB
        start_db = (
            min(expected_db, float(self._amplifier.confirmed_db) - _RETREAT_DB) if self._amplifier else expected_db
        )
        return DriveSearch(limit, start_db, _ROOM_DB, trained_db, self._probes, stride, expected_db=expected_db)

    def propose(self, step: int) -> Proposal | None:
        drive_db = self._search().next_drive_db() if self._plan.limit else None if self._captures else 0.0
        if drive_db is None or step >= self.gathers or self._is_over:
            return None
        return Proposal(self._plan.model.modulator().at_drive(drive_db), PROBE_FRAMES, any_transmitter=True)

    def update(self, step: int, found: FoundFrames | None) -> dict[str, float]:
        if found is not None:
            return self._note(found)
        if step < self.gathers:
            return {}
        if not self._captures:
            raise RadioError("No frames were found in any probe. Run `testbed check` to see what is wrong.")
        if self._plan.limit:
            search = self._search()
            drive_db = self._plan.model.drive.db = (search.best or search.cleanest).drive_db
            if self._amplifier:
                self._amplifier.confirmed_db.fill_(drive_db)
        found = self._captures.get(float(self._plan.model.drive.db)) or next(iter(self._captures.values()))
        self._captures.clear()
        self._is_over.fill_(True)
        return self._fit(self._amplifier, found) if self._amplifier and not self._is_last else {}

    def _note(self, found: FoundFrames) -> dict[str, float]:
        drive_db = found.request.drive_db
        self._captures[drive_db] = found
        if not self._plan.limit or not (emissions := emissions_of(found)):
            return {}
        self._probes.append(Probe.of(self._plan.limit, drive_db, emissions, waveform_of(found.request)))
        return {"drive_db": drive_db, "aclr_db": emissions.aclr_db}

    def _fit(self, amplifier: Amplifier, found: FoundFrames) -> dict[str, float]:
        reception, device = equalise(found), self._plan.model.device
        sent, received = (torch.tensor(each(reception), device=device) for each in (sent_frames, received_frames))
        error = amplifier.twin.fit(sent, received)
        require_finite(amplifier.twin.parameters(), "the amplifier's twin")
        if emissions := emissions_of(found):
            predicted = amplifier.emissions(amplifier.twin(sent))[0]
            amplifier.unexplained_leakage.copy_((emissions.leakage - predicted).clamp(min=0))
        amplifier.drive_db.data.fill_(self._plan.model.drive.db)
        return {"twin_error_db": decibels(error)}


class ThroughAmplifier(ThroughChannel):
    """Maximises the margin through the twin. Under a limit the drive is learned too.

    The noise follows the BMI, so that training stays at the code's threshold whatever it gains. The two rules of the
    limit are held by Lagrange multipliers.
    """

    def __init__(self, plan: TrainingPlan, amplifier: Amplifier, name: str, steps: int, done: float) -> None:
        """`done` is the share of the whole training that lies before this stage."""
        super().__init__(plan, amplifier.twin, name)
        self.steps, self._amplifier, self._done = steps, amplifier, done
        drive = DecayingAdam([amplifier.drive_db] if plan.limit else [], _DRIVE_RATE_DB, _LOW_MOMENTUM_BETAS)
        self.transmitter = [*plan.transmitter_optimisers(_LOW_MOMENTUM_BETAS), drive]
        self._descend = plan.step(self._amplified_descent)

    def state(self) -> list[Any]:
        return [*super().state(), self._plan.model.drive, self._amplifier]

    def update(self, step: int, found: Any) -> dict[str, float]:
        plan, figures = self._plan, ["bmi", "snr_db", "aclr_db", "drive_db"]
        with seeded(plan.seed, self.name, step):
            if step == 0 and hasattr(plan.model.shaper, "linearise"):
                self._linearise()
            if step == 0 and plan.limit:
                self._drive_to_limit(self._labels())
            values = self._descend(self._progress(step))
        return {} if step % 10 and step < self.steps - 1 else dict(zip(figures, values.tolist(), strict=False))

    def _amplified_descent(self, progress: Number) -> Tensor:
        plan, model, amplifier, labels = self._plan, self._plan.model, self._amplifier, self._labels()
        model.drive.db = amplifier.drive_db if plan.limit else 0.0
        transmission, snr_db = transmission_of(model, labels), amplifier.snr_db.clone()
        arrived = amplifier.twin(transmission.samples[:, 0])
        antennas = arrived[:, None].expand(-1, plan.antennas, -1)
        grid = grid_of(transmission, antennas, model.design.placement.plan, snr_db, False)
        losses = self._objective(plan.receiver, grid, labels)
        figures = [self._objective.bmi(losses), snr_db]
        shortfall = needed_bmi(model.design.bits, model.design.code) - figures[0]
        amplifier.snr_db.add_(_SNR_FOLLOWING * _DB_PER_BIT * shortfall).clamp_(max=_HIGHEST_SNR_DB)
        penalty: Tensor | float = 0.0
        if plan.limit:
            penalty = self._penalty(excess_db := self._excess_db(arrived))
            figures += [plan.limit.aclr_db - excess_db[0], amplifier.drive_db]
        values = torch.stack(figures).detach()
        self._move(losses, penalty * _NATS_PER_DB, [*self.transmitter, self.receiver], progress)
        if plan.limit:
            model.drive.db = amplifier.drive_db.data.clamp_(max=plan.limit.highest_drive_db)
        return values

    def _progress(self, step: int) -> float:
        """Each stage ends with small steps, so that what is sent next has settled, but begins no larger than the
        whole training's decay allows."""
        first = _DECAY * self._done
        return first + (1 - first) * step / self.steps

    @torch.no_grad()
    def _linearise(self) -> None:
        model = self._plan.model
        frames = transmission_of(model, random_labels(self._plan, 2)).unshaped
        model.shaper.linearise(self._amplifier.twin, frames)

    @torch.no_grad()
    def _drive_to_limit(self, labels: Tensor) -> None:
        """A new twin moves the limit. Far below it, the transmitter would learn that peaks cost nothing."""
        model, amplifier, limit = self._plan.model, self._amplifier, self._plan.limit
        assert limit

        def leakage_db(drive_db: float) -> float:
            model.drive.db = drive_db
            return float(self._excess_db(amplifier.twin(transmission_of(model, labels).samples[:, 0]))[0])

        drive_db = float(amplifier.drive_db)
        while drive_db + _RISE_DB < limit.highest_drive_db and leakage_db(drive_db + _RISE_DB) < 0:
            drive_db += _RISE_DB
        amplifier.drive_db.fill_(drive_db)

    def _excess_db(self, arrived: Tensor) -> Tensor:
        """Of leakage and spill, over what is allowed."""
        assert self._plan.limit
        allowed, (leakage, spill) = 10 ** (-self._plan.limit.aclr_db / 10), self._amplifier.emissions(arrived)
        leakage = leakage + self._amplifier.unexplained_leakage.clamp(max=(1 - _LEAST_BUDGET) * allowed)
        shares = torch.stack([leakage / allowed, spill.clamp(min=1e-6) / (_SPILL_SHARE * (1 - MIN_OCCUPIED_SHARE))])
        return 10 * torch.log10(shares)

    def _penalty(self, excess_db: Tensor) -> Tensor:
        """The exponential method of multipliers. Each price is in decibels of margin for one of excess."""
        multipliers, excess = self._amplifier.multipliers, excess_db.detach()
        prices = (multipliers * (_STIFFNESS * excess).exp()).clamp(max=_PRICES[1])
        rate = min(_MULTIPLIER_TRAVEL / self._plan.chosen("amplifier_steps"), _MULTIPLIER_STEP)
        multipliers.mul_((rate * excess.clamp(-2, 2)).exp()).clamp_(*_PRICES)
        return prices @ excess_db
