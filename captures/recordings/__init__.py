"""Recordings written by other tools."""
