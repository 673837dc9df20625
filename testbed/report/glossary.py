"""The setups, methods and abbreviations that a report explains where they first appear."""

import re

TERMS = {
    "qam": "Gray QAM, with a receiver that assumes one noise level for all subcarriers",
    "qam-csi": "Gray QAM, with a receiver that knows each subcarrier's noise; the baseline to beat",
    "nn-rx": "Gray QAM, with a neural receiver that is trained on captures",
    "deep-rx": "a convolutional receiver over the whole frame; without pilots, its points are learned too",
    "sim": "points learned on simulated multipath, which never saw this link",
    "rl": "points learned over the link by reinforcement",
    "wgan": "a channel model that is a Wasserstein GAN, or the points learned through it",
    "twin": "a channel model built like a radio link, or the points learned through it",
    "polynomial": "a memory polynomial, the baseline among the channel models",
    "qam-dpd": "Gray QAM behind clipping, filtering and digital predistortion",
    "waveform": "points, peak reduction, predistortion and receiver, learned together through the amplifier's twin",
    "waveform-sim": "the same parts as waveform, trained on a generic amplifier",
    "ep": "expectation propagation on the exact likelihood of the converters' output",
    "full-ep": "expectation propagation that is told the channel's statistics; a yardstick",
    "near-ml": "the near-maximum-likelihood estimator of Choi, Mo and Heath",
    "gamp": "generalised approximate message passing",
    "blmmse": "the best linear estimator, by Bussgang's theorem",
    "bussgang-ls": "least squares on each subcarrier",
    "stage-one": "a small network for each user and antenna, trained on the least-squares labels",
    "two-stage": "stage-one, denoised by an untrained network",
    "unquantised": "no contender, but a yardstick that gets the samples at full resolution",
    "bound": "the Bayesian Cramér-Rao bound: the least error that signs allow for a Gaussian channel like this one",
    "reference": "no contender, but the channel as it was measured at full resolution",
    "lmmse": "a linear detector, in Bussgang's model of the converters",
    "joint": "detection, decoding and channel estimation in turn",
    "true-channel": "no contender, but a yardstick that is told the channel",
    "ACLR": "adjacent-channel leakage ratio: the power in the channel over that in the worse neighbouring one",
    "BMI": "bit-wise mutual information: the most bits a symbol that a code could carry with this receiver",
    "dBFS": "decibels relative to the converter's full scale",
    "Es/N0": "the signal-to-noise ratio on one subcarrier",
    "EVM": "error vector magnitude: the power of the symbols' errors over that of the symbols",
    "IDD": "iterative demapping and decoding",
    "MRC": "maximum-ratio combining of the antennas",
    "NMSE": "normalised mean squared error of a channel estimate; lower is better",
    "PAPR": "peak-to-average power ratio",
    "SNR": "signal-to-noise ratio",
    "ZF": "zero forcing, which separates the users by inverting the channel",
}


def explain(names: list[str], text: str, explained: set[str]) -> dict[str, str]:
    """The `names` and the abbreviations in `text` that are not `explained` yet, and which then are."""
    abbreviations = [word for word in re.findall(r"[\w/]+", text) if not word.islower()]
    new = {term: TERMS[term] for term in (*names, *abbreviations) if term in TERMS and term not in explained}
    explained.update(new)
    return new
