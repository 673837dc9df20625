"""The SNR at which a code begins to work on a Gaussian channel."""

import math
from fractions import Fraction
from functools import cache

import numpy as np

from testbed.captures.request import CodeFormat
from testbed.radio.waveform.constellation import label_bits, qam

_SEARCHED_DB = (-10.0, 30.0)
# How far above the limit the IEEE 802.11n codes lose about one block in five, as dB and as dB times sqrt(length).
_GAP_DB, _FINITE_LENGTH_DB = 0.35, 28.0


def qam_bmi(bits_per_symbol: int, snr_db: float) -> float:
    """The bit-wise mutual information of Gray QAM on AWGN, by Gauss-Hermite quadrature over I and over Q."""
    nodes, weights = np.polynomial.hermite.hermgauss(24)
    points = qam(bits_per_symbol).astype(complex).reshape(-1, 2 ** (bits_per_symbol // 2)) * 10 ** (snr_db / 20)
    bmi = float(bits_per_symbol)
    for levels in (points[:, 0].real, points[0].imag):
        likelihoods = np.exp(-((levels[:, None, None] + nodes[:, None] - levels) ** 2))
        for bit in label_bits(levels.size.bit_length() - 1).T:
            posteriors = (likelihoods * (bit[:, None, None] == bit)).sum(axis=-1) / likelihoods.sum(axis=-1)
            bmi += float((np.log2(posteriors) @ weights).mean()) / math.sqrt(math.pi)
    return bmi


@cache
def _limit_db(bits_per_symbol: int, rate: str) -> float:
    needed, (low, high) = bits_per_symbol * Fraction(rate), _SEARCHED_DB
    while high - low > 0.005:
        middle = (low + high) / 2
        low, high = (middle, high) if qam_bmi(bits_per_symbol, middle) < needed else (low, middle)
    return (low + high) / 2


def threshold_snr_db(bits_per_symbol: int, code: CodeFormat) -> float:
    """The top of the waterfall: where Gray QAM's BMI equals the bits that are sent, plus the code's gap to that."""
    return round(_limit_db(bits_per_symbol, code.rate) + _GAP_DB + _FINITE_LENGTH_DB / math.sqrt(code.length), 1)
