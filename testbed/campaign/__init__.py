"""Sweeps of one experiment over any settings, unattended and resumable."""
