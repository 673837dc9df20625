"""The real devices, by the name of their backend."""

from testbed.radio.interrupts import uninterrupted
from testbed.radio.pluto.device import PlutoDevice
from testbed.radio.usrp.device import UsrpDevice

DEVICES: dict[str, type[PlutoDevice | UsrpDevice]] = {"pluto": PlutoDevice, "usrp": UsrpDevice}


def silence(backend: str, address: str) -> str:
    """Open a device only to silence it. Returns its name."""
    device = DEVICES[backend](address)
    with uninterrupted():
        device.ensure_silent()
    device.release()
    return device.name
