"""A transmitter and a receiver that behave like the real ones."""
