"""From the figures that `check` measured to what the user should change."""

from collections.abc import Iterator
from typing import Any

from testbed.config.schema import Config

OVERDRIVEN, TOO_LOW = "receiver overdriven", "level too low"

_MAX_COMPRESSION_DB = -22.0
_MAX_INTERFERENCE_DB = -20.0
_MAX_BEYOND_PREFIX = 0.02
_MAX_BLOCK_ERROR_RATE = 0.02
_MIN_ABOVE_ROUNDING_DB = 20.0
_DEAD_CHANNEL_DB = 30.0
# Below this, few frames are found, and their noise passes for compression or echoes.
_MIN_SNR_TO_JUDGE_DB = 3.0


def advise_on_levels(figures: dict[str, Any]) -> dict[str, str]:
    """Those problems that any capture shows, whatever it carries."""
    # Clipping spoils every other figure.
    if figures["clipped_share"] > figures["max_clipped_share"]:
        return {
            OVERDRIVEN: f"{figures['clipped_share']:.2%} of the values are at full "
            "scale. Lower radio.rx.gain_db "
            'or set it to "auto". If it is at its lowest, lower radio.tx.gain_db or add an attenuator.'
        }
    # So does rounding, which passes for compression.
    headroom_db = figures["level_dbfs"][0] - figures["rounding_dbfs"]
    if figures["evm_db"] is not None and max(-figures["evm_db"], headroom_db) < _MIN_ABOVE_ROUNDING_DB:
        return {
            TOO_LOW: f"At {figures['level_dbfs'][0]:.0f} dBFS, the signal spans only a few of the converter's steps, "
            f"and their rounding is noise at {figures['rounding_dbfs']:.0f} dBFS. "
            'Raise radio.rx.gain_db or set it to "auto". If it then clips, the converter has too few bits.'
        }
    return dict(_interference(figures))


def advise(figures: dict[str, Any], config: Config, sample_rate_hz: float) -> dict[str, str]:
    """Each problem's name and remedy. A good link has none."""
    problems = advise_on_levels(figures)
    if problems.keys() & {OVERDRIVEN, TOO_LOW}:
        return problems
    problems |= dict(
        _faults(figures, config)
        if figures["frames_found"]
        else _absence(figures, sample_rate_hz, config.frame.oversampling, bool(problems))
    )
    if not problems and figures["block_error_rate"] > _MAX_BLOCK_ERROR_RATE:
        if figures["doppler_hz"]:
            remedy = (
                f"The channel moves, with a Doppler shift of about {figures['doppler_hz']:.0f} Hz. Shorten the frames "
                "with frame.payload_symbols, raise the sample rate, or raise radio.tx.gain_db to get through the fades."
            )
        elif figures["evm_db"] > 3 - figures["snr_db"]:
            remedy = (
                "The errors are well above the noise, as from phase noise: use a better clock, or a higher sample rate."
            )
        else:
            remedy = "Raise radio.tx.gain_db, move or aim the antennas, or lower autoencoder.bits_per_symbol."
        problems["poor signal"] = (
            f"{figures['block_error_rate']:.0%} of the blocks fail at {figures['snr_db']:.1f} dB SNR. {remedy}"
        )
    return problems


def _interference(figures: dict[str, Any]) -> Iterator[tuple[str, str]]:
    level = figures["interference_db"]
    if level is not None and level > _MAX_INTERFERENCE_DB:
        if "interference_offset_hz" not in figures:
            what = "A signal arrives"
        elif (offset := figures["interference_offset_hz"]) is None:
            what = "Bursts arrive"
        else:
            what = f"A signal arrives {offset / 1e3:+.0f} kHz from the centre"
        yield (
            "interferer",
            f"{what} while the transmitter is off, at {level:+.0f} dB against ours. "
            "The SNR leaves it out. Change radio.center_frequency_hz, or use a cable with an attenuator.",
        )


def _absence(
    figures: dict[str, Any], sample_rate_hz: float, oversampling: int, explained: bool
) -> Iterator[tuple[str, str]]:
    if figures["mirrored"]:
        yield (
            "IQ swapped",
            "The frames arrive with a mirrored spectrum. Swap I and Q back, or take the mixer's other sideband.",
        )
    elif figures["cfo_hz"] is not None:
        yield (
            "offset out of range",
            f"The carriers differ by {figures['cfo_hz'] / 1e3:+.0f} kHz, and the receiver "
            f"searches ±{0.15 * sample_rate_hz / oversampling / 1e3:.0f} kHz. "
            f"Raise radio.sample_rate_hz to {oversampling * abs(figures['cfo_hz']) / 0.08:.2g}, "
            "lower the frequency, or share a reference clock.",
        )
    elif figures["rise_db"] > 3:
        yield (
            "signal without frames",
            f"The level rises by {figures['rise_db']:.0f} dB when the transmitter is "
            "on, but no frame is recognised. The carriers "
            "may be too far apart, or the echoes too long: raise "
            "radio.sample_rate_hz for the one, lower it for the other.",
        )
    elif not explained:
        yield (
            "no signal",
            "The receiver hears nothing of the transmitter. Check the antennas or "
            "the cable, the ports (radio.tx.antenna, "
            "radio.rx.antenna) and the addresses. Then raise radio.tx.gain_db in steps of 10 dB.",
        )


def _faults(figures: dict[str, Any], config: Config) -> Iterator[tuple[str, str]]:
    is_clear = figures["snr_db"] > _MIN_SNR_TO_JUDGE_DB
    if is_clear and figures["compression_db"] > _MAX_COMPRESSION_DB:
        yield (
            "transmitter compressing",
            f"Third-order distortion is at {figures['compression_db']:.0f} dB. Lower "
            "radio.tx.gain_db by 5 dB or more, or raise "
            "frame.backoff_db. If that does not help, it is the receiver's amplifier: lower radio.rx.gain_db.",
        )
    limit_db = config.compare.aclr_db
    if limit_db and figures["aclr_limited_by"] != "noise" and (figures["aclr_db"] or limit_db) < limit_db:
        yield (
            "emissions above the limit",
            f"Plain frames have an ACLR of {figures['aclr_db']:.1f} dB, and compare.aclr_db is {limit_db:g}. Only "
            "`compare` and `train` choose their own drive. For all else, raise frame.backoff_db.",
        )
    if is_clear and figures["echoes_beyond_prefix"] > _MAX_BEYOND_PREFIX:
        yield (
            "echoes longer than the prefix",
            f"Echoes span {figures['echo_span_samples']} samples, and frame.prefix is {config.frame.prefix}. "
            "Raise it, with frame.fft_size if need be, or lower radio.sample_rate_hz.",
        )
    for key, side in (("snr_db_by_user", "transmit"), ("snr_db_by_antenna", "receive")):
        levels = figures.get(key, [])
        if dead := [index for index, level in enumerate(levels) if level < max(max(levels) - _DEAD_CHANNEL_DB, -10)]:
            yield (
                f"dead {side} channel",
                f"Almost nothing passes the {side} channels {dead}, counted from 0. "
                "Check their cables, ports and gains.",
            )
