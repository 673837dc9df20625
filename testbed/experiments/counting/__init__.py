"""Decoding captures and counting their errors, for every experiment that does."""
