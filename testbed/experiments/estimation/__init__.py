"""Sounding an array's channel, and comparing estimators of it."""
