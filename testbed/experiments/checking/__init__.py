"""Measuring a link's health, and saying what to change."""
