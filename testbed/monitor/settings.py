"""Settings of `testbed monitor`."""

from testbed.captures.schema import Schema


class MonitorSettings(Schema):
    pass
