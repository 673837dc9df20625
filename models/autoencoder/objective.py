"""The losses that transmitter and receiver descend, with and without the unrolled decoder."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from testbed.models.decoding.belief_propagation import BeliefPropagation
from testbed.models.decoding.demapping import combine_priors, to_codeword_order, to_symbol_order
from testbed.models.decoding.idd import gives_likelihoods, require_shape, takes_priors
from testbed.models.decoding.placement import Placement
from testbed.radio.waveform.constellation import label_bits
from testbed.radio.waveform.grid import Grid

# Once every bit is right by this LLR, further iterations add nothing to the gradient.
_SETTLED_LLR = 4.0
_MAX_PRIOR_STD = 5.0


@dataclass(frozen=True)
class Losses:
    """Each is [word, symbol], in nats."""

    transmitter: Tensor
    receiver: Tensor
    without_priors: Tensor
    """The cross-entropy of each symbol's bits."""


def cross_entropy(llrs: Tensor, signs: Tensor) -> Tensor:
    """[word, symbol] from LLRs and the true bits' signs, both [word, bit, symbol]."""
    return nn.functional.softplus(-signs * llrs).sum(dim=1)


class Objective:
    """For any receiver."""

    def __init__(self, placement: Placement, decoder_iterations: int, device: torch.device) -> None:
        self._placement, self._layout, self._iterations = placement, placement.layout, decoder_iterations
        self._decoder = BeliefPropagation(self._layout.checks).to(device)
        self._ones = torch.tensor(label_bits(placement.bits).T, device=device)

    def bmi(self, losses: Losses) -> Tensor:
        """In bits a symbol."""
        return self._placement.bits - losses.without_priors.detach().mean() / math.log(2)

    def __call__(self, receiver: Any, grid: Grid, labels: Tensor) -> Losses:
        """`labels` is [frame, data point]."""
        placement, layout = self._placement.over(len(labels)), self._layout
        labels = placement.labels_by_block(labels)
        ones = self._ones.index_select(1, labels.flatten()).unflatten(1, labels.shape).transpose(0, 1)
        signs = 1 - 2 * ones
        if gives_likelihoods(receiver):
            scores = require_shape(receiver.label_log_likelihoods(grid), grid, 2**placement.bits, "label")
            scores = placement.to_blocks(scores).float()
            if not self._iterations:
                return self._of_likelihoods(scores, labels, ones)
            return self._through_decoder(lambda priors: combine_priors(scores, priors), signs)

        def llrs_of(**priors: Tensor) -> Tensor:
            llrs: Tensor = placement.to_blocks(require_shape(receiver(grid, **priors), grid, placement.bits, "bit"))
            return llrs.float()

        def with_priors(priors: Tensor) -> Tensor:
            return llrs_of(priors=placement.to_grid(to_codeword_order(priors, layout), len(grid)))

        if not takes_priors(receiver):
            llrs = llrs_of()
            if self._iterations:
                return self._through_decoder(lambda _: llrs, signs)
            return Losses(loss := cross_entropy(llrs, signs), loss, loss)
        if self._iterations:
            return self._through_decoder(with_priors, signs)
        loss = cross_entropy(with_priors(torch.zeros_like(signs)), signs)
        if not torch.is_grad_enabled():
            return Losses(loss, loss, loss)
        # Made-up priors teach the receiver only: a transmitter that counted on them would decode worse.
        std = _MAX_PRIOR_STD * torch.rand_like(signs[:, :1])
        priors = signs * std**2 / 2 + std * torch.randn_like(signs)
        return Losses(loss, loss + 2 * cross_entropy(with_priors(priors) + priors, signs), loss)

    def _of_likelihoods(self, scores: Tensor, labels: Tensor, ones: Tensor) -> Losses:
        probabilities = scores.softmax(dim=1)
        of_zero, of_one = (torch.cat([1 - self._ones, self._ones]) @ probabilities).chunk(2, dim=1)
        loss = -(torch.lerp(of_zero, of_one, ones) + 1e-30).log().sum(dim=1)
        # IDD needs each point's likelihood to be right, which the bits' marginals alone do not fix.
        return Losses(loss, -(probabilities.gather(1, labels[:, None])[:, 0] + 1e-30).log(), loss)

    def _through_decoder(self, demap: Callable[[Tensor], Tensor], signs: Tensor) -> Losses:
        """The loss after every iteration, since after the last alone a decoded word has no gradient."""
        layout, llrs = self._layout, demap(torch.zeros_like(signs))
        codeword_signs = to_codeword_order(signs, layout)
        beliefs, messages, total = to_codeword_order(llrs, layout), None, torch.zeros_like(codeword_signs)
        for _ in range(self._iterations):
            extrinsic, messages = self._decoder(beliefs, messages)
            beliefs = to_codeword_order(demap(to_symbol_order(extrinsic, layout)), layout) + extrinsic
            margins = codeword_signs * beliefs
            total = total + nn.functional.softplus(-margins)
            # On a GPU, asking would cost more than the iterations saved.
            if margins.is_cpu and margins.min() > _SETTLED_LLR:
                break
        loss = to_symbol_order(total, layout).sum(dim=1) / self._iterations
        return Losses(loss, loss, cross_entropy(llrs, signs))
