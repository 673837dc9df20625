"""The tables that the terminal, the page and the monitor all show."""

from testbed.report.campaign_tables import campaign_tables
from testbed.report.onebit_tables import onebit_tables
from testbed.report.results import Results, Table, is_campaign
from testbed.report.tables import run_tables
from testbed.report.uplink_tables import uplink_table


def summary_tables(results: Results, limit: int) -> list[Table]:
    """A campaign's are cut to `limit` rows."""
    tables = campaign_tables(results, limit) if is_campaign(results) else run_tables(results)
    if "onebit" in results:
        tables += onebit_tables(results)
    if "uplink" in results:
        tables.append(uplink_table(results))
    if discarded := [[cause, str(count)] for cause, count in results["discarded_captures"].items()]:
        tables.append(Table("Captures thrown away", ["Cause", "Count"], discarded))
    return tables
