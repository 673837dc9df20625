"""The encrypted ZeroMQ link between a radio host and whoever uses it."""
