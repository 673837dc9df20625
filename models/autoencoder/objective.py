"""The losses that transmitter and receiver descend, with and without the unrolled decoder."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from testbed.models.autoencoder.networks import Autoencoder
from testbed.models.decoding.belief_propagation import BeliefPropagation
from testbed.models.decoding.demapping import gaussian_log_likelihoods, to_codeword_order, to_symbol_order
from testbed.radio.waveform.constellation import label_bits
from testbed.radio.waveform.payload import BlockLayout

# Once every bit is right by this LLR, further iterations add nothing to the gradient.
_SETTLED_LLR = 4.0
_MAX_PRIOR_STD = 5.0


@dataclass(frozen=True)
class Losses:
    by_symbol: Tensor
    """[block, symbol]: the transmitter's loss."""
    receiver: Tensor
    bmi: Tensor
    """Of the demapper without priors, in bits a symbol."""


def _surprise(llrs: Tensor, signs: Tensor) -> Tensor:
    """Cross-entropy [block, symbol] of the true bits."""
    return nn.functional.softplus(-signs * llrs).sum(dim=1)


class Objective:
    def __init__(self, model: Autoencoder, layout: BlockLayout, decoder_iterations: int) -> None:
        self._model, self._layout, self._iterations = model, layout, decoder_iterations
        self._decoder = BeliefPropagation(layout.checks).to(model.device)
        self._signs = torch.from_numpy(1 - 2 * label_bits(model.bits)).to(model.device)

    def __call__(
        self, points: Tensor, symbols: Tensor, noise: Tensor, labels: Tensor, gaussian: bool = False
    ) -> Losses:
        """`points` is [label]. The others are [block, symbol], and each block is a codeword.

        With `gaussian`, the exact demapper for Gaussian noise stands in for the network, and only the points learn.
        """
        if gaussian:
            by_symbol = self._gaussian_surprise(points, symbols, noise, labels)
            return Losses(by_symbol, by_symbol.mean(), self._model.bits - by_symbol.detach().mean() / math.log(2))
        model, signs = self._model, self._signs[labels].transpose(1, 2)
        evidence = model.observe(symbols, noise, points)
        llrs = model.extrinsic(evidence, torch.zeros_like(signs))
        by_symbol = _surprise(llrs, signs)
        bmi = model.bits - by_symbol.detach().mean() / math.log(2)
        if self._iterations:
            by_symbol = self._through_decoder(evidence, llrs, signs)
            return Losses(by_symbol, by_symbol.mean(), bmi)
        if not model.prior_fed:
            # IDD needs each point's likelihood to be right, which the bits' marginals alone do not fix.
            return Losses(by_symbol, nn.functional.cross_entropy(evidence, labels), bmi)
        # Made-up priors teach the receiver only: a transmitter that counted on them would decode worse.
        std = _MAX_PRIOR_STD * torch.rand_like(signs[:, :1])
        priors = signs * std**2 / 2 + std * torch.randn_like(signs)
        with_priors = _surprise(model.extrinsic(evidence, priors) + priors, signs)
        return Losses(by_symbol, (by_symbol + 2 * with_priors).mean(), bmi)

    def _gaussian_surprise(self, points: Tensor, symbols: Tensor, noise: Tensor, labels: Tensor) -> Tensor:
        scores = gaussian_log_likelihoods(symbols.flatten(), noise.flatten(), points).T
        # [bit, symbol]: the probability of each bit's true value.
        ones = (1 - self._signs.T) / 2
        of_zero, of_one = (torch.cat([1 - ones, ones]) @ scores.softmax(dim=0)).chunk(2)
        true = torch.lerp(of_zero, of_one, ones.index_select(1, labels.flatten()))
        return -(true + 1e-30).log().sum(dim=0).view(labels.shape)

    def _through_decoder(self, evidence: Tensor, llrs: Tensor, signs: Tensor) -> Tensor:
        """The loss after every iteration, since after the last alone a decoded word has no gradient."""
        layout, codeword_signs = self._layout, to_codeword_order(signs, self._layout)
        beliefs, messages, total = to_codeword_order(llrs, layout), None, torch.zeros_like(codeword_signs)
        for _ in range(self._iterations):
            extrinsic, messages = self._decoder(beliefs, messages)
            llrs = self._model.extrinsic(evidence, to_symbol_order(extrinsic, layout))
            beliefs = to_codeword_order(llrs, layout) + extrinsic
            margins = codeword_signs * beliefs
            total = total + nn.functional.softplus(-margins)
            # On a GPU, asking would cost more than the iterations saved.
            if margins.is_cpu and margins.min() > _SETTLED_LLR:
                break
        by_symbol: Tensor = to_symbol_order(total, layout).sum(dim=1)
        return by_symbol / self._iterations
