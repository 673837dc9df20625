"""The learned transmitter and receiver, and the ways to train them."""
