"""From settings to open radios, and back to silence."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from testbed.captures.errors import ConfigError, RadioError
from testbed.radio.devices import DEVICES, silence
from testbed.radio.frontend import Application, RxFrontEnd, Sending, TxFrontEnd, prepare_all
from testbed.radio.guard import await_guard, guarding
from testbed.radio.interrupts import exit_through_cleanup, uninterrupted
from testbed.radio.pluto.device import PlutoDevice
from testbed.radio.pluto.frontends import PlutoReceiver, PlutoTransmitter
from testbed.radio.settings import FrontEndSettings, RadioSettings, ReceiverSettings, TransmitterSettings
from testbed.radio.simulator.air import Air
from testbed.radio.simulator.frontends import SimReceiver, SimTransmitter
from testbed.radio.simulator.settings import SimSettings
from testbed.radio.usrp.device import UsrpDevice, share_time
from testbed.radio.usrp.receiver import UsrpReceiver
from testbed.radio.usrp.side import UsrpSide
from testbed.radio.usrp.transmitter import UsrpTransmitter

# Rates that differ by less than this look like two crystals, which the receiver follows anyway.
_RATE_TOLERANCE = 20e-6


class TransmitterGroup:
    """Several transmitters as one, with their channels in order."""

    def __init__(self, members: list[TxFrontEnd]) -> None:
        self._members = self._sending = members
        self.channels = sum(member.channels for member in members)

    @property
    def sample_rate_hz(self) -> float:
        return self._members[0].sample_rate_hz

    def start(self, sending: Sending) -> dict[str, Any]:
        self._sending, each = [], []
        prepare_all(self._members, sending.center_frequency_hz)
        for member in self._members:
            # One with nothing to send stays off.
            if sending.waveform(member.channels).any():
                self._sending.append(member)
                each.append(member.start(sending))
            sending = replace(sending, first_channel=sending.first_channel + member.channels)
        return each[0] | {"devices": each} if each else {}

    def confirm(self) -> None:
        for member in self._sending:
            member.confirm()

    def stop(self) -> None:
        with ExitStack() as steps:
            for member in self._members:
                steps.callback(member.stop)


def _to_the_end(step: Callable[[], None]) -> None:
    with uninterrupted():
        step()


class Devices:
    """Opens each device once, silent from the first moment to the last."""

    def __init__(self, sample_rate_hz: float, cleanup: ExitStack, application: Application | None) -> None:
        self._sample_rate_hz, self._cleanup, self._application = sample_rate_hz, cleanup, application
        self._open: dict[str | None, Any] = {}
        self._timed: dict[UsrpDevice, FrontEndSettings] = {}

    def get(self, settings: FrontEndSettings) -> Any:
        if settings.address not in self._open:
            await_guard(address := settings.address or "")
            device = self._open[settings.address] = DEVICES[settings.backend](address)
            if isinstance(settings, TransmitterSettings):
                self._cleanup.enter_context(guarding(settings.backend, address))
            self._cleanup.callback(device.release)
            self._cleanup.callback(_to_the_end, device.ensure_silent)
            device.ensure_silent()
            if isinstance(device, PlutoDevice):
                device.take_over()
                device.set_rate(self._sample_rate_hz)
            else:
                device.set_clock(settings)
        return self._open[settings.address]

    def _usrp_sides(
        self, group: Sequence[FrontEndSettings], side: str, opposite: Sequence[FrontEndSettings]
    ) -> list[UsrpSide]:
        devices, used = [self.get(each) for each in group], {each.address: len(each.channel_list) for each in opposite}
        # Frames are found by their content, so only devices on the same side need one time.
        is_array = sum(len(device.boards) for device in devices) > 1
        sides = []
        for device, settings in zip(devices, group, strict=True):
            if is_array or (settings.time_source and settings.shares_time):
                self._timed[device] = settings
            sides.append(UsrpSide(device, settings, side, self._sample_rate_hz, used.get(settings.address, 0)))
        return sides

    def _transmitter(self, sides: list[TransmitterSettings], receivers: Sequence[ReceiverSettings]) -> TxFrontEnd:
        if sides[0].backend == "remote" and self._application:
            return self._application.remote_transmitter(sides[0].address or "")
        if sides[0].backend == "pluto":
            return PlutoTransmitter(self.get(sides[0]), sides[0])
        return UsrpTransmitter(self._usrp_sides(sides, "tx", receivers), sides)

    def transmitter(self, sides: list[TransmitterSettings], receivers: Sequence[ReceiverSettings] = ()) -> TxFrontEnd:
        """`receivers` are those opened beside it, which may be the same devices."""
        groups = [sides] if all(side.shares_time for side in sides) else [[side] for side in sides]
        members = [self._transmitter(group, receivers) for group in groups]
        require_one_rate([member.sample_rate_hz for member in members])
        transmitter = members[0] if len(members) == 1 else TransmitterGroup(members)
        self._cleanup.callback(_to_the_end, transmitter.stop)
        return transmitter

    def receiver(self, sides: list[ReceiverSettings], transmitters: Sequence[TransmitterSettings] = ()) -> RxFrontEnd:
        """`transmitters` are those opened beside it, which may be the same devices."""
        if sides[0].backend == "remote" and self._application:
            return self._application.remote_receiver(sides[0].address or "")
        if sides[0].backend == "pluto":
            return PlutoReceiver(self.get(sides[0]), sides[0])
        return UsrpReceiver(self._usrp_sides(sides, "rx", transmitters), sides)

    def share_time(self) -> None:
        """Last of all, since a change of the master clock resets a USRP's time."""
        if sum(len(device.boards) for device in self._timed) > 1:
            for device, settings in self._timed.items():
                if settings.clock_source and not settings.time_source:
                    device.set_source("time", settings.clock_source)
            share_time(list(self._timed))


def require_one_rate(rates: list[float]) -> None:
    if max(rates) > min(rates) * (1 + _RATE_TOLERANCE):
        raise ConfigError(
            f"The radios round radio.sample_rate_hz differently, to {min(rates):.1f} and {max(rates):.1f} Hz. "
            "Choose a rate that all of them can make, such as one of these."
        )


@contextmanager
def open_devices(radio: RadioSettings, application: Application | None = None) -> Iterator[Devices]:
    with exit_through_cleanup(), ExitStack() as cleanup:
        yield Devices(radio.sample_rate_hz, cleanup, application)


def simulated_air(radio: RadioSettings, sim: SimSettings, seed: int, application: Application) -> Air:
    model = application.learned_channel(sim.model_file) if sim.model_file else None
    shape = radio.receive_channels, radio.transmit_channels
    return Air(sim, radio.center_frequency_hz, radio.sample_rate_hz, shape, seed, model)


@contextmanager
def open_rig(
    radio: RadioSettings, sim: SimSettings, seed: int, application: Application
) -> Iterator[tuple[TxFrontEnd, RxFrontEnd]]:
    if radio.is_simulated:
        gains = [gain for side in radio.receivers for gain in side.starting_gains_db]
        air = simulated_air(radio, sim, seed, application)
        simulated = SimTransmitter(air)
        yield simulated, SimReceiver(air, simulated, gains, radio.receivers[0].finds_gain)
        return
    with open_devices(radio, application) as devices:
        transmitter = devices.transmitter(radio.transmitters, radio.receivers)
        receiver = devices.receiver(radio.receivers, radio.transmitters)
        require_one_rate([transmitter.sample_rate_hz, receiver.sample_rate_hz])
        devices.share_time()
        yield transmitter, receiver


def silence_all(radio: RadioSettings) -> list[str]:
    """Silence every real device in the settings, and return their names. One that fails does not stop the rest."""
    real = {
        side.address or "": side.backend for side in (*radio.transmitters, *radio.receivers) if side.backend in DEVICES
    }
    names, failures = [], []
    for address, backend in real.items():
        try:
            await_guard(address)
            names.append(silence(backend, address))
        except RadioError as error:
            failures.append(str(error))
    if failures:
        raise RadioError("\n".join([*failures, *(f"Silenced {name}." for name in names)]))
    return names
