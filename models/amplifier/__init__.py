"""An amplifier at its limit: its twin, the search for the drive, and the parts that get the most out of it."""
