"""The errors a user can act on. Each message names a cause and a remedy."""


class TestbedError(Exception):
    """Base of every error that the command line shows without a traceback."""

    __test__ = False  # The name would make pytest collect it.


class ConfigError(TestbedError, ValueError):
    """A setting or argument is unknown, of the wrong type or impossible."""


class DataError(TestbedError, ValueError):
    """A file or array cannot be used."""


class RadioError(TestbedError):
    """A measurement could not be made, or holds nothing usable."""


class TrainingError(TestbedError):
    """Training diverged."""
