"""`testbed uplink`."""
