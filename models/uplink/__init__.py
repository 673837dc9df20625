"""Receivers for several users behind converters of a few bits."""
