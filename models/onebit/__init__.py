"""Channel estimators for receivers that keep only the signs of their samples."""
