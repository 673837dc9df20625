"""Filters and least squares on [frame, sample] tensors."""

import torch
from scipy.fft import next_fast_len
from torch import Tensor, nn

_CHUNK_SAMPLES = 2**16


def delayed(samples: Tensor, reach: int) -> Tensor:
    """[..., sample] to [..., sample, tap]: a view, whose taps run from a delay of `reach` to an advance of `reach`."""
    return nn.functional.pad(samples, (reach, reach)).unfold(-1, 2 * reach + 1, 1)


def filtered(samples: Tensor, taps: Tensor) -> Tensor:
    """[..., sample] through [..., tap], in the order of `delayed`."""
    length, reach = samples.shape[-1], taps.shape[-1] // 2
    size = next_fast_len(length + 2 * reach)
    product = torch.fft.fft(samples, size) * torch.fft.fft(taps.flip(-1), size)
    return torch.as_tensor(torch.fft.ifft(product))[..., reach : reach + length]


def interior(length: int, reach: int) -> slice:
    """The samples that do not depend on what came before or after a frame, unless the frame is too short to
    spare any."""
    return slice(reach, length - reach) if length >= 8 * reach else slice(0, length)


def tap_equations(sent: Tensor, received: Tensor, reach: int) -> tuple[Tensor, Tensor]:
    """Each frame's normal equations for its taps: [frame, tap, tap] and [frame, tap], in double precision."""
    length, grams, targets = sent.shape[1], [], []
    kept, size, frames = interior(length, reach), next_fast_len(length + 2 * reach), max(1, _CHUNK_SAMPLES // length)
    lags = torch.arange(-reach, reach + 1, device=sent.device)
    for some_sent, some_received in zip(sent.split(frames), received.split(frames), strict=True):
        # Over all samples the matrix is the autocorrelation's. The few that are not kept are then taken out.
        padded = nn.functional.pad(some_sent.to(torch.complex128), (reach, reach))
        rows, spectra = delayed(padded, reach), torch.fft.fft(padded, size)
        ends = torch.cat([rows[:, : reach + kept.start], rows[:, reach + kept.stop :]], dim=1)
        grams.append(torch.fft.ifft(spectra * spectra.conj())[:, lags - lags[:, None]] - ends.mH @ ends)
        wanted = nn.functional.pad(some_received[:, kept].to(torch.complex128), (reach + kept.start, 0))
        targets.append(torch.fft.ifft(torch.fft.fft(wanted, size) * spectra.conj())[:, -lags])
    return torch.cat(grams), torch.cat(targets)


def ridge_solve(gram: Tensor, target: Tensor, ridge: float) -> Tensor:
    """`ridge` is relative to the mean of the diagonal."""
    level = gram.diagonal(dim1=-2, dim2=-1).real.mean(dim=-1)[..., None, None]
    identity = torch.eye(gram.shape[-1], device=gram.device)
    return torch.as_tensor(torch.linalg.solve(gram + (ridge * level + 1e-12) * identity, target))
