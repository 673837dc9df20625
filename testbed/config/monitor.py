"""Settings of `testbed monitor`."""

from pydantic import Field

from testbed.captures.schema import Schema


class MonitorSettings(Schema):
    port: int = Field(8765, ge=0, lt=2**16)
    """The page's port on 127.0.0.1. With 0, any free one."""
    updates_per_s: float = Field(10.0, ge=1, le=60)
    """The most measurements a second."""
