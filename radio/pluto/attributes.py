"""A group of a Pluto's IIO attributes, each read back after it is written."""

import errno
from dataclasses import dataclass
from typing import Any

from testbed.captures.errors import ConfigError, RadioError
from testbed.radio.frontend import require_taken, require_within
from testbed.radio.journal import note

# A device answers with these. Any other number is the connection's.
REFUSALS = (errno.EINVAL, errno.ERANGE, errno.EOPNOTSUPP, errno.EPERM, errno.EACCES)


def name_of(address: str) -> str:
    return f"the Pluto at {address}"


@dataclass(frozen=True)
class Attributes:
    """They go through libiio, which refuses a misspelt name; pyadi-iio would accept it."""

    address: str
    label: str
    attributes: Any

    def text(self, name: str) -> str:
        return str(self.attributes[name].value)

    def number(self, name: str) -> float:
        return float(self.text(name).split()[0])

    def limits(self, name: str) -> tuple[float, float, float]:
        """Lowest value, step and highest value."""
        low, step, high = map(float, self.text(f"{name}_available").strip("[] \n").split())
        return low, step, high

    def write(self, name: str, value: str) -> str:
        """Returns what the attribute then reads."""
        read = None
        try:
            self.attributes[name].value = value
            read = self.text(name)
            return read
        finally:
            note(self.address, f"{self.label} {name}", written=value, read=read)

    def _set(self, name: str, value: str, setting: str) -> str:
        try:
            return self.write(name, value)
        except OSError as error:
            if error.errno not in REFUSALS:
                raise
        raise ConfigError(
            f"{name_of(self.address)} refuses {setting} = {value}, although it lists it, and stays at "
            f"{self.text(name)}. Its firmware may lock that choice; choose another, or remove the setting."
        )

    def set_number(self, name: str, value: float, setting: str, tolerance: float) -> float:
        low, _, high = self.limits(name)
        require_within(value, low, high, setting, name_of(self.address))
        # The kernel parses these as integers.
        read = float(self._set(name, str(round(value)), setting).split()[0])
        require_taken(value, read, tolerance, setting, name_of(self.address))
        return read

    def set_choice(self, name: str, value: str, setting: str) -> None:
        device = name_of(self.address)
        if value not in (choices := self.text(f"{name}_available").split()):
            raise ConfigError(f"{setting} = {value!r} is not among those of {device}: {', '.join(choices)}.")
        # calib_mode reads with a number after the word.
        if (read := self._set(name, value, setting).split()[0]) != value:
            raise RadioError(f"{device} kept {name} = {read} when set to {value}. Power it off and on again.")
