"""The simulator's settings and presets."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from testbed.captures.schema import AnyCase, Schema

Off = Annotated[Literal["off"], AnyCase]
Tap = float | Annotated[list[float], Field(min_length=2, max_length=2)]
Taps = Annotated[list[Tap], Field(min_length=1, max_length=1024)]

_PLUTO_PAIR: dict[str, Any] = {
    "clock_offset_ppm": 50.0,
    "fractional_delay": True,
    "random_phase": True,
    "phase_noise_hz": 50.0,
    "iq_image_db": -35.0,
    "dc_db": -25.0,
    "amplifier_saturation_db": 8.0,
    "converter_bits": 12,
}
_OFFICE = _PLUTO_PAIR | {"channel": "taps", "taps": [1.0, [0.35, -0.2], [0.0, 0.2], -0.08]}
PRESETS: dict[str, dict[str, Any]] = {
    "awgn": {},
    "pluto-pair": _PLUTO_PAIR,
    "office": _OFFICE,
    "cheap-radio": _OFFICE | {"iq_image_db": -17.0, "phase_noise_hz": 200.0, "amplifier_saturation_db": 3.0},
    "amplifier": _PLUTO_PAIR
    | {
        "snr_db": 55.0,
        "amplifier_saturation_db": 6.0,
        "amplifier_phase_rad": 0.25,
        "amplifier_memory": [1.0, [0.1, 0.05], -0.04],
    },
    "mobile": {"channel": "eva", "doppler_hz": 200.0, "redraw": "capture"},
    "random-taps": {
        "amplifier_saturation_db": 8.0,
        "channel": "fading",
        "tap_powers_db": [0.0] * 5,
        "redraw": "frame",
    },
    "epa": {"channel": "epa", "redraw": "capture"},
}
_CHANNEL_OF_KEY = {"taps": "taps", "tap_powers_db": "fading", "response_file": "measured", "model_file": "model"}


class ArrayNames(Schema):
    """What the arrays are called in sim.response_file, or in the file given to `onebit`."""

    response: str | None = None
    """The measured frequency response, if not H. Two names with a comma between are its real and imaginary part."""
    frequency: str | None = None
    """Its frequencies in hertz, if not frequency_hz."""
    spacing: str | None = None
    """Its subcarrier spacing in hertz, if not subcarrier_spacing_hz."""
    subcarrier: str | None = None
    """Its subcarriers' numbers, if not subcarrier."""
    samples: str | None = None
    """Raw samples, if not rx."""
    starts: str | None = None
    """Where each user's long training symbols begin in them, if not lts_start."""


class SimSettings(Schema):
    """The simulated link. Levels refer to frames at the default 12 dB of back-off."""

    preset: Annotated[
        Literal["awgn", "pluto-pair", "office", "cheap-radio", "mobile", "amplifier", "random-taps", "epa"], AnyCase
    ] = "office"
    """Sets the defaults of the other keys."""
    snr_db: float = Field(30.0, ge=-60, le=120)
    """Es/N0 per data subcarrier and transmitter, at the configured transmit gain."""
    level_dbfs: float = Field(-22.0, ge=-120, le=40)
    """Signal and noise at the converter when the receive gain is 0 dB."""
    converter_bits: int = Field(16, ge=2, le=16)
    """Width of the receiver's converter."""
    clock_offset_ppm: float = Field(0.0, ge=-300, le=300)
    """How much faster the transmitter's clock runs. It moves both carrier and sampling."""
    user_clocks_ppm: Annotated[list[Annotated[float, Field(ge=-150, le=150)]], Field(min_length=1)] | None = None
    """Gives each transmit channel a free-running clock, faster by so much more, and a delay and phase of its own."""
    carrier_offset_hz: float = 0.0
    """A further offset of the carrier alone."""
    fractional_delay: bool = False
    """The unknown delay is not a whole number of samples."""
    random_phase: bool = False
    """The carrier's phase differs in each capture."""
    phase_noise_hz: float = Field(0.0, ge=0, le=1e9)
    """Linewidth (full width at half height) of the two oscillators together."""
    iq_image_db: Annotated[float, Field(le=0)] | Off = "off"
    """Mirror image from IQ imbalance, in each radio."""
    dc_db: Annotated[float, Field(le=20)] | Off = "off"
    """Carrier leak of the transmitter, and DC of the receiver, relative to the signal."""
    amplifier_saturation_db: Annotated[float, Field(ge=-40, le=100)] | Off = "off"
    """Saturation of a Rapp amplifier above the mean level."""
    amplifier_smoothness: float = Field(2.0, ge=0.5, le=6)
    """The exponent p of Rapp's curve. A larger one saturates more abruptly."""
    amplifier_phase_rad: float = Field(0.0, ge=-3.2, le=3.2)
    """The amplifier turns the phase by this times P / (1 + P), where P is its input's power over saturation."""
    amplifier_memory: Taps | None = None
    """A filter in front of the amplifier's nonlinearity, one radio sample apart; each tap is a number or [re, im]."""
    swap_iq: bool = False
    """A wiring fault: the receiver's I and Q are exchanged."""
    interferer_db: Annotated[float, Field(le=60)] | Off = "off"
    """A foreign tone, relative to the signal."""
    interferer_offset_hz: float = 300e3
    """The tone's distance from the transmitter's configured centre."""
    interferer_duty: float = Field(1.0, gt=0, le=1)
    """The share of each 10 ms for which the tone is on."""
    channel: Annotated[Literal["flat", "taps", "fading", "epa", "eva", "etu", "measured", "model"], AnyCase] = "flat"
    """The multipath. Setting taps, tap_powers_db, response_file or model_file chooses it too."""
    taps: Taps | None = None
    """Fixed taps, one radio sample apart; each is a number or [re, im]."""
    tap_powers_db: (
        Annotated[list[Annotated[float, Field(ge=-200, le=200)]], Field(min_length=1, max_length=1024)] | None
    ) = None
    """Mean powers of fading taps, one radio sample apart."""
    rician_k_db: Annotated[float, Field(ge=-100, le=100)] | Off = "off"
    """Steady over fading power in the first path. Off is Rayleigh."""
    doppler_hz: float = Field(0.0, ge=0, le=1e5)
    """Largest Doppler shift of a fading channel (Jakes spectrum)."""
    redraw: Annotated[Literal["never", "capture", "frame"], AnyCase] = "never"
    """How often a fading channel, or a measured one's snapshot, is drawn anew."""
    response_file: str | None = None
    """An .npz file with a measured frequency response."""
    model_file: str | None = None
    """A channel model from `fit`, for one antenna on each side. It makes "awgn" the default preset, and needs torch."""
    arrays: ArrayNames = ArrayNames()

    @model_validator(mode="before")
    @classmethod
    def _start_from_preset(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        given = {"preset": "awgn"} | given if given.get("model_file") else given
        preset = dict(PRESETS.get(str(given.get("preset", "office")).lower(), {}))
        implied = [channel for key, channel in _CHANNEL_OF_KEY.items() if given.get(key) is not None]
        channel = str(given.get("channel", implied[0] if implied else preset.get("channel", "flat"))).lower()
        # A channel of the user's choice replaces the preset's whole.
        if channel != preset.get("channel"):
            preset = {key: value for key, value in preset.items() if key not in _CHANNEL_OF_KEY}
        return preset | {"channel": channel} | given

    @model_validator(mode="after")
    def _describes_one_channel(self) -> Self:
        for key, channel in _CHANNEL_OF_KEY.items():
            if getattr(self, key) is None and self.channel == channel:
                raise ValueError(f'sim.channel = "{channel}" needs sim.{key}')
            if getattr(self, key) is not None and self.channel != channel:
                raise ValueError(f'sim.{key} belongs to sim.channel = "{channel}", not "{self.channel}"; remove one')
        if not self.fades and (self.doppler_hz or self.rician_k_db != "off"):
            raise ValueError(
                "sim.doppler_hz and sim.rician_k_db need a fading channel; "
                'set sim.channel to "epa", "eva" or "etu", or give sim.tap_powers_db'
            )
        for key in ("taps", "amplifier_memory"):
            if (taps := getattr(self, key)) and not any(complex_taps(taps)):
                raise ValueError(f"sim.{key} are all zero")
        return self

    @property
    def fades(self) -> bool:
        return self.channel in ("fading", "epa", "eva", "etu")


def complex_taps(taps: list[Tap]) -> list[complex]:
    return [complex(*tap) if isinstance(tap, list) else complex(tap) for tap in taps]
