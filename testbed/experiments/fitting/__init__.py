"""Fitting channel models, and scoring them."""
