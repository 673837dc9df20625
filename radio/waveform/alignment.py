"""Lining a received signal up with a known one of any kind, across a delay and two radios' clocks."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, signal

from testbed.captures.schema import Array
from testbed.radio.waveform.resampling import REACH, resample
from testbed.radio.waveform.signals import phasor, power

# Short enough that the clocks drift apart by less than a sample within it.
_PROBE = 2**13
_BLOCK = 1024
_PHASE_BLOCK = 128
_SEARCH = 16
# A match must explain this many times the share of the power that it explains at wrong delays.
_SIGNIFICANCE = 4.0
# With less than this over the whole overlap, both sides had one clock.
_STILL_TURNS, _STILL_SAMPLES = 0.05, 0.5


@dataclass(frozen=True)
class Alignment:
    sent: Array
    received: Array
    """[sample], as long as `sent` and simultaneous with it."""
    lag: int
    """How much later a sample lies in the received signal, where the two were first matched."""
    offset: float = 0.0
    """The carrier offset that was removed, in cycles a sample."""
    drift: float = 0.0
    """Receiver samples for each sent one, less 1."""


def align(sent: Array, received: Array) -> Alignment | None:
    """The part that two [sample] share, or None if the received signal does not hold the sent one."""
    centred = [side - side.mean() for side in (sent, received)]
    x, y = ((side / np.abs(side).max()).astype(np.complex64) for side in centred)
    if (match := _find(x, y)) is None:
        return None
    place, lag, offset = match
    first, last = max(0, -lag), min(x.size, y.size - lag)
    unchanged = Alignment(sent[first:last], received[first + lag : last + lag], lag)

    turning = phasor(-offset * np.arange(y.size))
    drift, delay = _fit_delay(*_track_delay(x, y * turning, place, lag)) or (0.0, float(lag))
    arrivals = np.arange(x.size) * (1 + drift) + delay
    margin = REACH if drift else 0
    first, last = np.searchsorted(arrivals, [margin, y.size - margin])
    if last - first < _BLOCK:
        return unchanged
    heard = resample(centred[1] * turning, arrivals[first:last])

    # The phase that is left wanders with both oscillators, and no model could predict it.
    turns, slope = _phase(heard, x[first:last], 2 * _PHASE_BLOCK)
    if abs(drift) * heard.size < _STILL_SAMPLES and abs(offset + slope) * heard.size < _STILL_TURNS:
        return unchanged
    # Against the sent signal with its echoes, or they would pass for phase noise.
    heard *= phasor(-turns)
    heard *= phasor(-_phase(heard, _with_echoes(x[first:last], heard), _PHASE_BLOCK)[0])
    return Alignment(sent[first:last], heard, lag, float(offset + slope), drift)


def _phase(heard: Array, expected: Array, block: int) -> tuple[Array, float]:
    """[sample] in turns, smooth within a block and bridged over silences, and its mean slope."""
    starts = np.arange(0, heard.size - block // 2, block)
    products = np.add.reduceat(heard * expected.conj(), starts)
    is_loud = np.abs(products) >= 0.1 * np.percentile(np.abs(products), 95)
    middles = (starts + np.diff(starts, append=heard.size) / 2)[is_loud]
    turns = np.unwrap(np.angle(products[is_loud].astype(complex))) / (2 * np.pi)
    slope, time = float(np.polyfit(middles, turns, 1)[0]) if middles.size > 1 else 0.0, np.arange(heard.size)
    return np.interp(time, middles, turns - slope * middles) + slope * time, slope


def _with_echoes(sent: Array, heard: Array) -> Array:
    """The sent signal with the linear filter and the carrier leak that best explain what was heard."""
    rows = np.arange(0, sent.size, 1 + sent.size // 2**15)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(sent, REACH), 2 * REACH + 1)
    columns = np.pad(windows[rows], [(0, 0), (1, 0)], constant_values=1)
    leak, *taps = np.linalg.lstsq(columns, heard[rows], rcond=1e-4)[0]
    return np.asarray(signal.oaconvolve(sent, np.array(taps[::-1]), "same") + leak)


def _fit_delay(times: Array, delays: Array, weights: Array) -> tuple[float, float] | None:
    """The drift and the delay at time 0, unless the drift may be the delays' own scatter."""
    if times.size < 4:
        return None
    (drift, delay), covariance = np.polyfit(times, delays, 1, w=weights, cov=True)
    is_real = drift**2 > 16 * covariance[0, 0] and abs(drift) * np.ptp(times) > _STILL_SAMPLES / 5
    return (float(drift), float(delay)) if is_real else None


def _steps(samples: Array) -> Array:
    """A carrier offset only turns these by a constant."""
    products = samples[1:] * samples[:-1].conj()
    return np.asarray(products - products.mean())


def _find(x: Array, y: Array) -> tuple[int, int, float] | None:
    """A place in `x`, its lag in `y` and the carrier offset, from stretches of the shorter one."""
    short, long = (x, y) if x.size <= y.size else (y, x)
    size = min(_PROBE, short.size)
    starts = np.unique(np.linspace(0, short.size - size, 2 * short.size // size + 1).astype(int))
    energies = np.array([power(short[start : start + size]).sum() for start in starts])
    loud = starts[energies >= energies.max() / 2]
    for start in dict.fromkeys(loud[[loud.size // 2, 0, -1]].tolist()):
        probe, candidates = short[start : start + size], set()
        for view in (np.asarray, _steps):
            strengths = np.abs(signal.oaconvolve(view(long), view(probe)[::-1].conj()))
            shifts = np.flatnonzero(strengths >= 0.9 * strengths.max()) - (view(probe).size - 1) - start
            # Of a waveform that was sent again and again, the copy that is most complete.
            best = shifts[np.argmax(np.minimum(short.size, long.size - shifts) - np.maximum(0, -shifts))]
            nearby = shifts[np.abs(shifts - best) < size // 8]
            candidates.add(int(nearby[strengths[nearby + start + view(probe).size - 1].argmax()]))
        share, offset, shift = max((*_tone(probe, long, start + each), each) for each in candidates)
        # A tone or a short repeating pattern matches at any delay, and needs no such proof.
        chance = np.median([_tone(np.roll(probe, size * part // 13), long, start + shift)[0] for part in range(1, 6)])
        if share > min(_SIGNIFICANCE * chance, 0.5):
            return (start, shift, offset) if short is x else (max(0, start + shift), -shift, -offset)
    return None


def _tone(probe: Array, long: Array, start: int) -> tuple[float, float]:
    """The share of the power from `start` on that the probe explains at its best carrier offset, and that offset."""
    part = long[max(0, start) : max(0, start + probe.size)]
    products = part * probe[max(0, -start) :][: part.size].conj()
    spectrum = power(fft.fft(products, length := fft.next_fast_len(16 * probe.size)))
    energies = float(power(part).sum()) * float(power(probe).sum())
    return float(spectrum.max() / (energies + 1e-30)), float(fft.fftfreq(length)[spectrum.argmax()])


def _track_delay(x: Array, y: Array, place: int, lag: int) -> tuple[Array, Array, Array]:
    """Times in `x`, the delays of the strongest path there, and their weights, outwards from a known one."""
    size, fineness, rows = _BLOCK, 32, []
    anchor = min(place + _PROBE // 2, max(0, x.size - size))
    for starts in (range(anchor, x.size - size + 1, size), range(anchor - size, -1, -size)):
        delay = float(lag)
        for start in starts:
            if not 0 <= (first := start + round(delay) - _SEARCH) <= y.size - size - 2 * _SEARCH:
                continue
            sent, heard = x[start : start + size], y[first : first + size + 2 * _SEARCH]
            echoes = np.correlate(heard, sent, "valid")
            share = power(echoes).max() / (float(power(sent).sum()) * float(power(heard).sum()) + 1e-30)
            if share * size < 25:
                continue
            # Only near the last delay, so that another echo of like strength is not taken for a jump.
            near = delay + np.arange(-fineness, fineness + 1) / fineness / 2
            strengths = np.abs(resample(echoes, near - (first - start)))
            delay = float(near[strengths.argmax()])
            rows.append((start + size / 2, delay, float(strengths.max())))
    times, delays, weights = np.reshape(rows, (-1, 3)).T
    return times, delays, weights
