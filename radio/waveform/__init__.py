"""Codes, OFDM frames and their receiver: arrays in, arrays out."""
