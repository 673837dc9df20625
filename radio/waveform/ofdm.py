"""The linear OFDM stage, for NumPy arrays and torch tensors alike. FFTs are unitary, in NumPy's order."""

from typing import Any, TypeVar, cast

from array_api_compat import array_namespace

Tensor = TypeVar("Tensor")


def modulate(grid: Tensor, prefix: int) -> Tensor:
    """[..., symbol, subcarrier] to [..., sample], with cyclic prefixes."""
    xp = array_namespace(grid)
    bodies = xp.fft.ifft(grid, norm="ortho")
    symbols = xp.concat([bodies[..., -prefix:], bodies], axis=-1)
    return cast(Tensor, xp.reshape(symbols, (*symbols.shape[:-2], -1)))


def demodulate(samples: Tensor, fft_size: int, prefix: int, advance: int = 0) -> Tensor:
    """[..., sample] to [..., symbol, subcarrier], with each window `advance` samples into the prefix."""
    xp = array_namespace(samples)
    symbols = xp.reshape(samples, (*cast(Any, samples).shape[:-1], -1, fft_size + prefix))
    windows = symbols[..., prefix - advance : prefix - advance + fft_size]
    return cast(Tensor, xp.fft.fft(xp.roll(windows, -advance, axis=-1), norm="ortho"))


def in_time(values: Any, size: int) -> Any:
    """[..., used subcarrier] to so many samples of each symbol's body, with the same power."""
    xp, half = array_namespace(values), values.shape[-1] // 2
    empty = xp.zeros_like(values[..., :1])
    guard = xp.broadcast_to(empty, (*values.shape[:-1], size - 2 * half - 1))
    spectra = xp.concat([empty, values[..., half:], guard, values[..., :half]], axis=-1)
    return xp.fft.ifft(spectra, norm="forward") * (2 * half) ** -0.5


def on_subcarriers(samples: Any, used: int) -> Any:
    """The way back."""
    xp = array_namespace(samples)
    spectra = xp.fft.fft(samples, norm="forward") * used**0.5
    return xp.concat([spectra[..., -used // 2 :], spectra[..., 1 : used // 2 + 1]], axis=-1)
