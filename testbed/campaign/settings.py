"""Settings of `testbed campaign`."""

from testbed.captures.schema import Schema


class CampaignSettings(Schema):
    pass
