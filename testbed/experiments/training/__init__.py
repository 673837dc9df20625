"""Training a setup on live or stored captures, and using the result."""
