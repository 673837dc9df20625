"""From a capture of an uplink frame to its symbols' places and phases, and to the channel that really was."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from testbed.captures.capture import Capture
from testbed.captures.request import UplinkFrame
from testbed.captures.schema import Array
from testbed.radio.waveform.detection import without_dc
from testbed.radio.waveform.framing import headers
from testbed.radio.waveform.levels import Levels
from testbed.radio.waveform.numerology import TRAINING_SYMBOLS
from testbed.radio.waveform.signals import mean_power, phasor, power
from testbed.radio.waveform.sounding import SymbolTiming, track_phase
from testbed.radio.waveform.sounding_levels import measure_silence
from testbed.radio.waveform.synchronisation import Timing, locate
from testbed.radio.waveform.uplink_symbols import UplinkNumerology, uplink_numerology, uplink_payload

_TRACKING_ROUNDS = 3
_RAMPS = 4096


def plan_of(request: UplinkFrame) -> UplinkNumerology:
    return uplink_numerology(request.frame, request.pilot_symbols)


def sent_in(request: UplinkFrame) -> tuple[Array, Array]:
    """The information bits [user, block, k], and every symbol of the grid [user, symbol, used subcarrier]."""
    information, payload = uplink_payload(request)
    training = np.concatenate([np.tile(plan_of(request).long_training, (2, 1)), headers(request)[0]])
    return information, np.concatenate([np.broadcast_to(training, (request.users, *training.shape)), payload], axis=1)


def synchronise(samples: Array, request: UplinkFrame, known: Array) -> SymbolTiming | None:
    """From [antenna, sample] of any resolution, and the grid with 0 at the data places. None if no frame is found."""
    centred, plan = without_dc(samples), plan_of(request)
    located = locate(centred, request)
    return _track(centred, located.timing, plan, known, plan.pilot_symbols) if located else None


def _pseudo_inverse(sent: Array) -> Array:
    """[subcarrier, symbol, user] to [subcarrier, user, symbol]."""
    adjoint = sent.conj().swapaxes(1, 2)
    return np.asarray(np.linalg.inv(adjoint @ sent) @ adjoint)


def _track(centred: Array, timing: Timing, plan: UplinkNumerology, known: Array, training: slice) -> SymbolTiming:
    """Follow carrier, clock and phase at the known places, against the channel that the `training` symbols show."""
    size, times = plan.frame.fft_size, timing.times(plan.windows)[0]
    # [subcarrier, symbol, antenna] and [subcarrier, symbol, user]
    spectra = np.ascontiguousarray(timing.spectra(centred, plan.windows)[:, 0][..., plan.used].T)
    sent = np.ascontiguousarray(known.T)
    inverse, is_known = _pseudo_inverse(sent[:, training]), sent[..., 0] != 0
    # Antennas count alike, whatever their gains.
    spectra /= np.sqrt(power(spectra).mean(axis=(0, 1))) + 1e-30
    elapsed = (times - times[training].mean()) / plan.frame.symbol_length
    # Turns by which a clock that loses one sample in each symbol has moved each place.
    lever = -np.outer(plan.used, elapsed) / size
    slots, turns, drift, ramp = np.rint(elapsed - elapsed[-1]).astype(int), np.zeros(times.size), 0.0, 0.0
    # The channel explains some of the noise in the symbols that it was fitted to.
    spare = is_known.sum() - sent.shape[0] * sent.shape[2]
    for _ in range(_TRACKING_ROUNDS):
        correction = phasor(-turns - drift * lever)
        expected = sent @ (inverse @ (spectra[:, training] * correction[:, training, None]))
        products, energies = np.vecdot(expected, spectra) * correction, np.vecdot(expected, expected).real
        sums = products.sum(axis=0) * phasor(turns)
        by_slot = np.zeros(_RAMPS, complex)
        by_slot[slots] = sums
        ramp = fft.fftfreq(_RAMPS)[power(fft.fft(by_slot)).argmax()]
        misfit = np.vecdot(spectra, spectra).real[is_known].sum() + energies.sum() - 2 * np.abs(sums).sum()
        noise = max(float(misfit) / (spare * spectra.shape[2]), 1e-6)
        wander = track_phase(sums * phasor(-ramp * elapsed), energies.sum(axis=0), noise) / (2 * np.pi)
        products *= phasor(turns - (turns := ramp * elapsed + wander))
        drift += float((lever * products.imag).sum() / (2 * np.pi * (lever**2 * energies).sum() + 1e-30))
    offset, middles = ramp / plan.frame.symbol_length, times - timing.advance + (size - 1) / 2
    phases = 2 * np.pi * (turns - offset * middles)
    return SymbolTiming(times + drift * elapsed, phases, timing.offset + offset, timing.advance, size)


@dataclass(frozen=True)
class Reference:
    """What a capture shows at full resolution, before noise is added, to one who knows all that was sent."""

    timing: SymbolTiming
    channel: Array
    """[user, antenna, used subcarrier]"""
    unexplained: Array
    """[antenna]: the power of noise and distortion on a subcarrier."""
    levels: Levels
    """The signal is one user's, averaged over users and antennas."""


def reference_of(capture: Capture, sent: Array) -> Reference | None:
    """`sent` is the grid from `sent_in`. None if no frame is found."""
    request, centred = capture.request, without_dc(capture.samples)
    assert isinstance(request, UplinkFrame)
    if (located := locate(centred, request)) is None:
        return None
    plan, payload = plan_of(request), slice(TRAINING_SYMBOLS, None)
    timing = _track(centred, located.timing, plan, sent, payload)
    spectra, symbols = timing.spectra(centred)[:, payload][..., plan.used].T, sent[:, payload].T
    inverse = _pseudo_inverse(symbols)
    channel, count = inverse @ spectra, symbols.shape[1]
    unexplained = power(spectra - symbols @ channel).mean(axis=(0, 1)) * count / (count - request.users)
    error = float(unexplained.mean())
    signal = max(mean_power(channel) - error * mean_power(inverse) * count, 1e-20)
    noise = measure_silence(capture.samples, located.timing, 2.0 ** (1 - capture.settings.converter_bits)).floor
    return Reference(timing, channel.transpose(1, 2, 0), unexplained, Levels(signal, noise, max(error - noise, 0.0)))
